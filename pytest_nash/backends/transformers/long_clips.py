"""Transcribing a clip that is longer than a model's window, in parts that end at pauses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_nash.core.audio import RATE, Audio, hashed, wav_file
from pytest_nash.core.model import Input, Output
from pytest_nash.metrics.text import WITHOUT_SPACES

CORRECTION = "a clip that is longer than Whisper's window is now transcribed whole"
PAUSE_S = 0.3  # the length of the quiet stretch in which a clip is cut
SEARCHED_SHARE = 1 / 3  # the share of a window, at its end, that is searched for a pause
# The last part lasts at least this share of a window, because Whisper invents words for a very short clip.
MIN_LAST_PART_SHARE = 0.1


def any_long(inputs: Sequence[Input], window: float | None) -> bool:
    """Return whether any input has a clip of over `window` seconds. For a text model, `window` is None."""
    if window is None:
        return False
    return any(entry.audio and entry.audio.seconds > window for entry in inputs)


def transcribe_in_parts(
    write: Callable[[Sequence[Input]], list[Output]], inputs: Sequence[Input], window: float | None
) -> list[Output]:
    """Split the clips that last over `window` seconds, transcribe the parts with `write`, and join their outputs.

    Return one output for each input. `write` never gets more than `len(inputs)` clips at once.
    """
    if window is None or not any_long(inputs, window):
        return write(inputs)
    parts_by_input = [_parts(entry, window) for entry in inputs]
    all_parts = [part for parts in parts_by_input for part in parts]
    batch_size = len(inputs)
    part_outputs = []
    for start in range(0, len(all_parts), batch_size):
        part_outputs += write(all_parts[start : start + batch_size])

    outputs = []
    start = 0
    for parts in parts_by_input:
        end = start + len(parts)
        outputs.append(_join_outputs(part_outputs[start:end]))
        start = end
    return outputs


def _parts(entry: Input, window: float) -> list[Input]:
    """Split an input into inputs whose clips last no more than `window` seconds."""
    clip = entry.audio
    if clip is None or clip.seconds <= window:
        return [entry]
    samples = clip.samples()
    cuts = _cuts(samples, int(window * RATE))
    return [replace(entry, audio=_as_clip(part, clip)) for part in np.split(samples, cuts)]


def _cuts(samples: Any, window: int) -> list[int]:
    """Return the sample indices at which to cut a clip into parts of at most `window` samples.

    Each cut is in the middle of the quietest stretch near the end of a window.
    """
    pause = int(min(PAUSE_S * RATE, MIN_LAST_PART_SHARE * window))
    latest_cut = len(samples) - int(MIN_LAST_PART_SHARE * window)
    cuts = []
    start = 0
    while len(samples) - start > window:
        search_start = start + int((1 - SEARCHED_SHARE) * window)
        search_end = min(start + window, latest_cut)
        cumulative_energy = np.cumsum(np.square(samples[search_start:search_end], dtype=np.float64))
        # The energy of each stretch of `pause` samples, by its start.
        stretch_energy = cumulative_energy[pause:] - cumulative_energy[:-pause]
        pause_start = search_start + int(np.argmin(stretch_energy))
        start = pause_start + pause // 2
        cuts.append(start)
    return cuts


def _as_clip(samples: Any, source: Audio) -> Audio:
    """Return the samples as a clip of 16-bit WAV, with the name and the place of the clip that they came from."""
    integers = np.rint(samples * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)
    content = wav_file(integers[:, None], RATE)
    return Audio(content, hashed(content), source.name, source.place)


def _join_outputs(parts: Sequence[Output]) -> Output:
    """Join the outputs of a clip's parts. A space goes between them, unless the script is written without spaces."""
    text = ""
    for part in parts:
        space = "" if WITHOUT_SPACES.match(part.text) else " "
        text = f"{text}{space}{part.text}".strip()
    tokens = sum(part.tokens or 0 for part in parts)
    cut_off = any(part.cut_off for part in parts)
    return Output(text, tokens, cut_off)
