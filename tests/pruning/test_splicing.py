import numpy as np
import pytest
import torch

from pytest_nash.backends.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.models import checkpoint, speech
from pytest_nash.pruning.calibration import hold_out, select_inputs
from pytest_nash.pruning.splicing import spliced
from tests import tiny_families
from tests.tiny_families import clip, wav

RATE = 16_000


def steady(level, samples=RATE // 2):
    """A clip that any piece of it gives away."""
    return clip(wav(np.full(samples, level / 10)))


def levels(samples):
    found, counts = np.unique((samples * 10).round(), return_counts=True)
    return set(found[counts > 200])  # resampling rings at a clip's ends


@pytest.mark.parametrize("samples", [300, 3 * RATE])
def test_recordings_mix_the_clips_fit_the_window_and_repeat(samples):
    clips = [steady(level, samples) for level in (1, 5)]
    recordings = [spliced(clips, RATE, RATE, seed) for seed in range(8)]
    assert min(map(len, recordings)) < max(map(len, recordings)) == RATE
    assert any(levels(recording) == {1, 5} for recording in recordings)
    assert np.array_equal(recordings[3], spliced(clips, RATE, RATE, 3))


def test_held_out_rows_are_whole_clips_that_no_other_row_has_heard(tmp_path, monkeypatch):
    dense = checkpoint.load(tiny_families.save("whisper", tmp_path / "model", tmp_path))
    clips, heard, row = [steady(level) for level in range(1, 7)], [], speech.row
    whole = tokenize(dense, clips[::2], 99)
    monkeypatch.setattr(speech, "row", lambda features, samples: heard.append(samples) or row(features, samples))
    fitted, held_out = hold_out(select_inputs(dense, clips, Decoding(), EFFORTS["quick"]))
    assert len(fitted) == 21 and torch.equal(torch.stack(held_out), torch.stack(whole))
    assert set().union(*map(levels, hold_out(heard)[0])) == {2, 4, 6}
