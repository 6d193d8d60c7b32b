"""The `native` runtime: a small decoding loop over the model's own weights."""
