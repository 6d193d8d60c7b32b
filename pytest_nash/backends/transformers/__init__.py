"""Models that run under the transformers library."""
