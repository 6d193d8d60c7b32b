"""A lean decoding loop, which gives the tokens of `generate` in less time."""
