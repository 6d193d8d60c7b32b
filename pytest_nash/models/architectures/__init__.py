"""A module for each way that transformers lays a model out. `operations.Architecture` lists what each provides."""
