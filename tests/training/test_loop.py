import copy

import pytest
import torch

from pytest_nash.backends.transformers.runtime import pad
from pytest_nash.core.errors import NashError
from pytest_nash.pruning import cofi
from pytest_nash.training import loop
from pytest_nash.training.dataset import TextPairs, TokenPairs
from pytest_nash.training.finetune import finetune
from tests import tiny

STAGES = {"masks": {"steps": 6, "batch_size": 4}, "final": {"steps": 4, "batch_size": 4}}


def tuned(dense, folder, stage, **settings):
    model, training_run = copy.deepcopy(dense.model), tiny.training_run(dense, folder, finetune=stage, **settings)
    finetune(model, training_run, training_run.settings.finetune)
    return model


def stock_loss(model, pairs):
    labels = torch.nn.utils.rnn.pad_sequence([pair.target for pair in pairs], batch_first=True, padding_value=-100)
    return model(**pad(model, [pair.input for pair in pairs]), labels=labels).loss


@pytest.fixture
def last_state(monkeypatch):
    monkeypatch.setattr(loop.BestWeights, "restore", lambda self: None)


@pytest.mark.shallow
def test_fine_tuning_is_adamw_on_transformers_own_loss(dense, tmp_path, last_state):
    stage = {"steps": 3, "batch_size": 56, "learning_rate": 1e-3, "weight_decay": 0.1}
    ours, model = tuned(dense, tmp_path, stage, dropout=0), copy.deepcopy(dense.model).requires_grad_(True)
    pairs = list(tiny.training_run(dense, tmp_path).pairs)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 3)
    for _ in range(3):
        stock_loss(model, pairs).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    assert float(stock_loss(ours, pairs)) == pytest.approx(stock_loss(model, pairs).item(), abs=1e-4)
    assert stock_loss(ours, pairs) < stock_loss(dense.model, pairs) - 0.1


@pytest.mark.shallow
def test_accumulating_changes_nothing_even_with_dropout(dense, tmp_path, last_state):
    whole, parts = (
        cofi.prune(tiny.training_run(dense, tmp_path / str(size), micro_batch_size=size, **STAGES), 0.3)
        for size in (4, 3)
    )
    assert whole.shape == parts.shape
    pairs = tiny.pairs(dense, 8)
    assert float(stock_loss(whole.model, pairs)) == pytest.approx(float(stock_loss(parts.model, pairs)), abs=1e-3)


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.shallow
def test_a_run_that_stops_at_any_stage_resumes_to_the_same_weights(dense, tmp_path, monkeypatch):
    unbroken, update, steps = cofi.prune(tiny.training_run(dense, tmp_path / "a", **STAGES), 0.3), loop._update, []

    def fragile(*args):
        steps.append(args[-1])
        if len(steps) % 4 == 0:
            raise KeyboardInterrupt
        update(*args)

    monkeypatch.setattr(loop, "_update", fragile)
    training_run = tiny.training_run(dense, tmp_path / "b", save_every_seconds=0, **STAGES)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            cofi.prune(training_run, 0.3)
    assert cofi.prune(training_run, 0.3).fingerprint() == unbroken.fingerprint()
    assert steps == [0, 1, 2, 3, 3, 4, 5, 0, 0, 1, 2, 3, 3]


@pytest.mark.parametrize("family", ["t5"])
class TestFaults:
    def test_a_damaged_checkpoint_starts_the_run_again(self, dense, tmp_path, capsys):
        first = tuned(dense, tmp_path, {"steps": 2})
        [file] = tmp_path.iterdir()
        file.write_bytes(file.read_bytes()[:-100])
        torch.testing.assert_close(tuned(dense, tmp_path, {"steps": 2}).state_dict(), first.state_dict())
        assert "is damaged" in capsys.readouterr().err

    def test_a_checkpoint_that_cannot_be_written_does_not_stop_the_run(self, dense, tmp_path, capsys):
        (tmp_path / "file").touch()
        tuned(dense, tmp_path / "file/below", {"steps": 2})
        assert "no checkpoint was saved" in capsys.readouterr().err

    def test_training_that_does_harm_is_undone(self, dense, tmp_path, capsys):
        model = tuned(dense, tmp_path, {"steps": 2, "learning_rate": 30})
        torch.testing.assert_close(model.state_dict(), dense.model.state_dict())
        assert "no checkpoint beat the starting weights" in capsys.readouterr().err

    def test_divergence_names_the_remedy(self, dense, tmp_path):
        with pytest.raises(NashError, match=r"diverged at step \d.*learning_rate"):
            tuned(dense, tmp_path, {"steps": 5, "learning_rate": 1e30})


def test_every_task_gives_held_out_rows_that_are_not_trained_on():
    rows = tiny.rows(100)
    split = TextPairs.of([rows[:96], rows[96:]], 5)
    assert split.held_out == [*rows[:5], rows[96]]
    assert split.training == [*rows[5:96], *rows[97:]]


def test_a_long_reference_is_cut_with_no_end_token(dense):
    [row] = tiny.rows(1)
    long, short = TokenPairs(dense, [row._replace(reference="bal " * 9), row])
    assert (len(long.target), long.target[-1] == 1) == (6, False)
    assert (len(short.target), short.target[-1] == 1) == (3, True)
