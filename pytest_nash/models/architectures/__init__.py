"""A module for each way that transformers lays a model out. `operations.Architecture` says what one provides."""
