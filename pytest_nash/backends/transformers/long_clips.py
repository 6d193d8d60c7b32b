"""Transcribing a clip that is longer than a model's window, in parts that end at pauses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from pytest_nash.core.audio import RATE, Audio, hashed, wav_file
from pytest_nash.core.model import Input, Output
from pytest_nash.metrics.text import WITHOUT_SPACES

CORRECTION = "a clip that is longer than Whisper's window is now transcribed whole"
PAUSE_S = 0.3
SEARCHED_SHARE = 1 / 3  # of a window, at its end
LEAST_LAST_SHARE = 0.1  # of a window, as Whisper invents words for a scrap of sound


def any_long(inputs: Sequence[Input], window: float | None) -> bool:
    return window is not None and any(entry.audio and entry.audio.seconds > window for entry in inputs)


def whole(
    write: Callable[[Sequence[Input]], list[Output]], inputs: Sequence[Input], window: float | None
) -> list[Output]:
    """Return an output for each input, from `write`, which gets no larger batch and no clip longer than `window`."""
    if window is None or not any_long(inputs, window):
        return write(inputs)
    parts = [_parts(entry, window) for entry in inputs]
    flat = [part for some in parts for part in some]
    written = (output for start in range(0, len(flat), len(inputs)) for output in write(flat[start:][: len(inputs)]))
    return [_joined(list(islice(written, len(some)))) for some in parts]


def _parts(entry: Input, window: float) -> list[Input]:
    clip = entry.audio
    if clip is None or clip.seconds <= window:
        return [entry]
    samples = clip.samples()
    return [
        replace(entry, audio=_as_clip(part, clip)) for part in np.split(samples, _cuts(samples, int(window * RATE)))
    ]


def _cuts(samples: Any, window: int) -> list[int]:
    """Return the middle of the quietest stretch near the end of each window."""
    pause = int(min(PAUSE_S * RATE, LEAST_LAST_SHARE * window))
    cuts = [0]
    while len(samples) - cuts[-1] > window:
        first = cuts[-1] + int((1 - SEARCHED_SHARE) * window)
        last = min(cuts[-1] + window, len(samples) - int(LEAST_LAST_SHARE * window))
        energy = np.cumsum(np.square(samples[first:last], dtype=np.float64))
        cuts.append(first + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2)
    return cuts[1:]


def _as_clip(samples: Any, source: Audio) -> Audio:
    whole_numbers = np.rint(samples * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    content = wav_file(whole_numbers[:, None], RATE)
    return Audio(content, hashed(content), source.name, source.place)


def _joined(parts: Sequence[Output]) -> Output:
    text = ""
    for part in parts:
        space = "" if WITHOUT_SPACES.match(part.text) else " "
        text = f"{text}{space}{part.text}".strip()
    return Output(text, sum(part.tokens or 0 for part in parts), any(part.cut_off for part in parts))
