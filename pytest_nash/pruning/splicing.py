"""Calibration recordings out of a few clips, for the dense model to transcribe.

Whisper's encoder reads a whole window, however short the clip, so one that is filled with speech teaches several times
as much for that cost. Many neurons fire on a few words only, so every clip is heard once before any is heard again.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from pytest_nash.core.audio import Audio

ALONE_EVERY = 8  # of the recordings that are fitted, one is a single clip, as the model will meet it
SPEEDS = (0.9, 0.95, 1, 1.05, 1.1)  # which change the pitch too, as another voice would


def recordings(clips: Sequence[Audio], rows: int, held_out: Collection[int], rate: int, window: int) -> Iterator[Any]:
    """Each row's samples. A held-out row is a clip as it is, which no other row has if there are others."""
    apart = dict(zip(held_out, clips, strict=False))
    stream = _shuffled([clip for clip in clips if clip not in apart.values()] or clips, rate)
    following = next(stream)
    for row in range(rows):
        if row in apart:
            yield apart[row].samples(rate)
            continue
        pieces, following = [following], next(stream)
        while row % ALONE_EVERY != ALONE_EVERY // 2 and sum(map(len, pieces)) + len(following) <= window:
            pieces.append(following)
            following = next(stream)
        yield np.concatenate(pieces)


def _shuffled(clips: Sequence[Audio], rate: int) -> Iterator[Any]:
    draw = random.Random(0)
    while True:
        for clip in draw.sample(clips, len(clips)):
            yield clip.samples(round(rate / draw.choice(SPEEDS)))
