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
from pytest_nash.core.model import Input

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


def rows(features: Any, audio: Sequence[Audio]) -> list[Tensor]:
    """By that extractor, which pads or cuts each clip to its window."""
    rate = features.sampling_rate
    spectra = (
        features(clip.samples(rate), sampling_rate=rate, return_tensors="pt").input_features[0] for clip in audio
    )
    return [spectrum.T.contiguous().unflatten(0, (-1, FRAMES_A_POSITION)) for spectrum in spectra]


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
