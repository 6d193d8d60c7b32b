"""Joining a few clips into calibration recordings, for the dense model to transcribe.

Whisper's encoder reads a whole window, however short the clip. A window full of speech therefore teaches several times
as much at the same cost. Many neurons fire on a few words only, so every clip is used once before any is used again.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from pytest_nash.core.audio import Audio

SINGLE_CLIP_EVERY = 8  # one fitted recording in this many is a single clip, like the model's real inputs
SPEEDS = (0.9, 0.95, 1, 1.05, 1.1)  # a change of speed also changes the pitch, as another voice would


def recordings(clips: Sequence[Audio], rows: int, held_out: Collection[int], rate: int, window: int) -> Iterator[Any]:
    """Yield the samples of `rows` recordings, each of as many whole clips as fit in `window` samples.

    `rate` is in samples per second. `held_out` has the numbers of the held-out rows, each of which is one unchanged
    clip. No other row uses that clip, unless there are no other clips.
    """
    held_out_clips = dict(zip(held_out, clips, strict=False))
    other_clips = [clip for clip in clips if clip not in held_out_clips.values()]
    if other_clips:
        clips = other_clips
    stream = _endless_samples(clips, rate)
    next_piece = next(stream)
    for row in range(rows):
        if row in held_out_clips:
            yield held_out_clips[row].samples(rate)
            continue
        pieces = [next_piece]
        length = len(next_piece)
        next_piece = next(stream)
        is_single_clip = row % SINGLE_CLIP_EVERY == SINGLE_CLIP_EVERY // 2
        while not is_single_clip and length + len(next_piece) <= window:
            pieces.append(next_piece)
            length += len(next_piece)
            next_piece = next(stream)
        yield np.concatenate(pieces)


def _endless_samples(clips: Sequence[Audio], rate: int) -> Iterator[Any]:
    """Yield the clips' samples without end, each at a random speed, and in a new order on each pass."""
    rng = random.Random(0)
    while True:
        for clip in rng.sample(clips, len(clips)):
            speed = rng.choice(SPEEDS)
            yield clip.samples(round(rate / speed))
