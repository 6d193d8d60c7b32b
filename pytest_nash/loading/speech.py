"""From clips to what Whisper's encoder reads.

A row is [positions, frames a position, mel bins], so that its length is that of the encoder's output, as a text's is.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu
from transformers import WhisperFeatureExtractor

from pytest_nash.core.audio import Audio
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input, TextOrClip

FRAMES_A_POSITION, POSITIONS_A_SECOND = 2, 50


@cache
def extractor(mel_bins: int, positions: int) -> Any:
    return WhisperFeatureExtractor(feature_size=mel_bins, chunk_length=positions // POSITIONS_A_SECOND)


def extractor_of(config: Any) -> Any:
    return extractor(config.num_mel_bins, config.max_source_positions)


def clips(inputs: Sequence[Input]) -> list[Audio]:
    if any(entry.text for entry in inputs) or not all(entry.audio for entry in inputs):
        raise NashError("Whisper takes audio and no prompt. Give the suite `audio: COLUMN`, and no `prompt`.")
    return [entry.audio for entry in inputs if entry.audio]


def as_clips(inputs: Sequence[TextOrClip]) -> list[Audio]:
    return clips([Input(each) if isinstance(each, str) else Input("", each) for each in inputs])


def rows(features: Any, audio: Sequence[Audio]) -> list[Tensor]:
    return [row(features, clip.samples(features.sampling_rate)) for clip in audio]


def row(features: Any, samples: Any) -> Tensor:
    """By that extractor, which pads or cuts the samples to its window."""
    spectrum = features(samples, sampling_rate=features.sampling_rate, return_tensors="pt").input_features[0]
    return torch.unflatten(spectrum.T.contiguous(), 0, (-1, FRAMES_A_POSITION))


def is_speech(row: Tensor) -> bool:
    return row.ndim == 3


def spectrograms(batch: Sequence[Tensor]) -> Tensor:
    """[rows, mel bins, frames]"""
    return torch.stack([row.flatten(0, 1).T for row in batch])


def front_end(convolutions: Sequence[Any], batch: Sequence[Tensor]) -> Tensor:
    """[rows, positions, width]"""
    states = spectrograms(batch).to(convolutions[0].weight.dtype)
    for convolution in convolutions:
        states = gelu(convolution(states))
    return states.mT
