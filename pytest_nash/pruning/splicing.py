"""New recordings out of a few clips, for the dense model to transcribe.

Whisper's encoder reads a whole window, however short the clip. One that is filled with speech teaches several times as
much for that cost, and one that is spliced has sentences that the pruned decoder cannot have learned by heart.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_nash.core.audio import Audio

PIECE_SHARES = (0.07, 0.3)  # of the window
FILL_SHARES = (0.3, 1.5)  # of the window, which cuts off the rest: so many are full, and some end in silence
SPEEDS = (0.9, 0.95, 1, 1.05, 1.1)  # which change the pitch too, as another voice would


def spliced(clips: Sequence[Audio], rate: int, window: int, seed: int) -> Any:
    """At most `window` samples."""
    draw, pieces = random.Random(seed), list[Any]()
    length = min(window, round(window * draw.uniform(*FILL_SHARES)))
    while sum(map(len, pieces)) < length:
        samples = draw.choice(clips).samples(round(rate / draw.choice(SPEEDS)))
        size = min(len(samples), round(window * draw.uniform(*PIECE_SHARES)))
        start = draw.randint(0, len(samples) - size)
        pieces.append(samples[start : start + size])
    return np.concatenate(pieces)[:length]
