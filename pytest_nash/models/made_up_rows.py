"""Inputs and outputs that are drawn from a seed, for measuring a model where there is no data."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pytest_nash.core.families import takes_audio
from pytest_nash.loading import speech
from pytest_nash.models.operations import architecture

TEXT_ROWS = 16
AUDIO_ROWS = 2
INPUT_TOKENS = 64
OUTPUT_TOKENS = 32
SYLLABLES_PER_SECOND = 4
VOICE_HZ = (90, 250)
HARMONICS = 24


class Row(NamedTuple):
    """A made-up input, with the start of an output."""

    source: Tensor  # what the encoder reads
    prefix: Tensor  # what the decoder reads


def draw(model: Any) -> list[Row]:
    """Draw random rows, the same on every machine. An output repeats part of its input, as real outputs do."""
    rng = np.random.RandomState(0)  # numpy keeps this generator's stream the same in every release
    eos_ids = model.generation_config.eos_token_id
    end_token = eos_ids[0] if isinstance(eos_ids, list) else eos_ids
    start_token = model.generation_config.decoder_start_token_id
    max_positions = architecture(model.config).max_positions(model.config) or INPUT_TOKENS
    token_count = min(INPUT_TOKENS, max_positions) - 1  # leaves room for the end token
    reads_audio = takes_audio(model.config)
    row_count = AUDIO_ROWS if reads_audio else TEXT_ROWS
    rows = []
    for _ in range(row_count):
        tokens = _tokens(rng, model.config.vocab_size, token_count)
        source = _sound(rng, model.config) if reads_audio else torch.tensor([*tokens, end_token])
        prefix = torch.tensor([start_token, *tokens[:OUTPUT_TOKENS]])
        rows.append(Row(source.to(model.device), prefix.to(model.device)))
    return rows


def texts(vocabulary: int) -> Tensor:
    """Draw a batch of token ids for a decoder-only model."""
    rng = np.random.RandomState(0)
    return torch.tensor([_tokens(rng, vocabulary, OUTPUT_TOKENS) for _ in range(TEXT_ROWS)])


def _tokens(rng: np.random.RandomState, vocabulary: int, count: int) -> list[int]:
    """Draw token ids by Zipf's law, as tokenizers number their frequent tokens first."""
    return [int(vocabulary**power) for power in rng.uniform(size=count)]


def _sound(rng: np.random.RandomState, config: Any) -> Tensor:
    """Return the spectrogram of a made-up clip: voiced syllables for half of the model's window, then silence."""
    extractor = speech.extractor_of(config)
    samples = extractor.sampling_rate // SYLLABLES_PER_SECOND  # in one syllable
    times = np.arange(samples) / extractor.sampling_rate
    harmonics = np.arange(1, HARMONICS + 1)
    syllable_count = max(1, SYLLABLES_PER_SECOND * extractor.chunk_length // 2)
    syllables = []
    for _ in range(syllable_count):
        pitch = rng.uniform(*VOICE_HZ)
        waves = np.sin(2 * np.pi * pitch * np.outer(times, harmonics))  # [samples, harmonics]
        amplitudes = rng.uniform(size=HARMONICS) ** 3 / harmonics
        voice = 0.2 * (waves @ amplitudes) * np.hanning(samples)
        noise = 0.002 * rng.normal(size=samples)
        syllables.append(voice + noise)
    waveform = np.concatenate(syllables).astype(np.float32)
    return speech.row(extractor, waveform)
