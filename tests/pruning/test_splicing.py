from collections import Counter

import numpy as np
import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.loading import speech
from pytest_nash.models import checkpoint
from pytest_nash.pruning.calibration import hold_out, select_inputs
from pytest_nash.pruning.splicing import recordings
from tests import tiny_families
from tests.tiny_families import clip, wav

RATE = 16_000


def steady(level, samples=RATE // 4):
    """A clip that any piece of it gives away."""
    return clip(wav(np.full(samples, level / 20)))


def levels(samples):
    found, counts = np.unique((samples * 20).round(), return_counts=True)
    return set(found[counts > 200])  # resampling rings at a clip's ends


def test_recordings_fill_the_window_with_whole_clips_and_use_each_once_before_any_twice():
    clips = [steady(level) for level in range(1, 17)]
    made = list(recordings(clips, 5, [], RATE, RATE))
    assert all(0.7 * RATE < len(recording) <= RATE for recording in made[:4]) and len(levels(made[4])) == 1
    heard = Counter(level for recording in made[:4] for level in levels(recording))
    assert len(heard) >= 12 and set(heard.values()) == {1}
    assert all(map(np.array_equal, made, recordings(clips, 5, [], RATE, RATE)))


@pytest.mark.parametrize("held_out", [[], [0]])
def test_one_clip_that_is_longer_than_the_window_fills_every_row(held_out):
    assert list(map(levels, recordings([steady(3, 3 * RATE)], 2, held_out, RATE, RATE))) == [{3}, {3}]


def test_held_out_rows_are_whole_clips_that_no_other_row_has_heard(tmp_path, monkeypatch):
    dense = checkpoint.load(tiny_families.save("whisper", tmp_path / "model", tmp_path))
    clips, heard, row = [steady(level) for level in range(1, 11)], [], speech.row
    whole = tokenize(dense, clips[:2], 99)
    monkeypatch.setattr(speech, "row", lambda features, samples: heard.append(samples) or row(features, samples))
    fitted, held_out = hold_out(select_inputs(dense, clips, Decoding(), EFFORTS["quick"]))
    assert len(fitted) == 8 and torch.equal(torch.stack(held_out), torch.stack(whole))
    assert set().union(*map(levels, hold_out(heard)[0])) == set(range(3, 11))
