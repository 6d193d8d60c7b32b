"""Turning clips into the rows that Whisper's encoder reads.

A row is one clip's spectrogram: [positions, frames per position, mel bins]. So `len(row)` is the length of the
encoder's output, as it is for a row of token ids.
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

FRAMES_PER_POSITION = 2
POSITIONS_PER_SECOND = 50


@cache
def extractor(mel_bins: int, positions: int) -> Any:
    """Return the feature extractor for an encoder with so many mel bins and positions."""
    return WhisperFeatureExtractor(feature_size=mel_bins, chunk_length=positions // POSITIONS_PER_SECOND)


def extractor_of(config: Any) -> Any:
    """Return the feature extractor for a Whisper config."""
    return extractor(config.num_mel_bins, config.max_source_positions)


def clips(inputs: Sequence[Input]) -> list[Audio]:
    """Return each input's clip. Raise if an input has text, or has no clip."""
    if any(entry.text for entry in inputs) or not all(entry.audio for entry in inputs):
        raise NashError("Whisper takes audio and no prompt. Give the suite `audio: COLUMN`, and no `prompt`.")
    return [entry.audio for entry in inputs if entry.audio]


def as_clips(inputs: Sequence[TextOrClip]) -> list[Audio]:
    """Return the inputs as clips. Raise if any of them is a text."""
    entries = [Input(entry) if isinstance(entry, str) else Input("", entry) for entry in inputs]
    return clips(entries)


def rows(feature_extractor: Any, audio: Sequence[Audio]) -> list[Tensor]:
    """Return each clip's spectrogram as a row."""
    return [row(feature_extractor, clip.samples(feature_extractor.sampling_rate)) for clip in audio]


def row(feature_extractor: Any, samples: Any) -> Tensor:
    """Return the spectrogram of a clip's samples as a row, padded or cut to the extractor's window."""
    extracted = feature_extractor(samples, sampling_rate=feature_extractor.sampling_rate, return_tensors="pt")
    frames = extracted.input_features[0].T.contiguous()  # [frames, mel bins]
    return torch.unflatten(frames, 0, (-1, FRAMES_PER_POSITION))


def is_speech(row: Tensor) -> bool:
    """Return whether a row is a spectrogram, rather than token ids or the encoder's output."""
    return row.ndim == 3


def spectrograms(batch: Sequence[Tensor]) -> Tensor:
    """Stack rows in the layout that transformers takes: [rows, mel bins, frames]."""
    return torch.stack([row.flatten(0, 1).T for row in batch])


def front_end(convolutions: Sequence[Any], batch: Sequence[Tensor]) -> Tensor:
    """Run the convolutions that come before the encoder's layers, and return [rows, positions, width]."""
    states = spectrograms(batch).to(convolutions[0].weight.dtype)
    for convolution in convolutions:
        states = gelu(convolution(states))
    return states.mT
