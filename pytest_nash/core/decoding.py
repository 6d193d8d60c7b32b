"""Decoding settings. All are explicit, as checkpoints carry defaults of their own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decoding:
    max_input_tokens: int = 512
    max_new_tokens: int = 128
    num_beams: int = 1
    length_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
