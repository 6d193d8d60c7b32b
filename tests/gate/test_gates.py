import pytest

from pytest_nash.core.results import Estimate
from pytest_nash.gate.quality import DEFECTS, Losses, Quality, Scores, baseline_checks, floor_checks
from pytest_nash.gate.rules import against_baseline, against_floor
from pytest_nash.suite.schema import Limits

ROWS = 100


def scores(values=(0.3, 0.5), tokens=20, outputs="text", **defects):
    flags = {name: [int(i < defects.get(name, 0)) for i in range(ROWS)] for name in DEFECTS}
    return Scores(list(values) * (ROWS // len(values)), [tokens] * ROWS, flags, outputs)


def run(pruned, dense=None, metric="rougeL", loss=2.0):
    losses = Losses([loss] * ROWS, [loss / 2] * ROWS)
    return Quality(metric, [str(i) for i in range(ROWS)], dense or scores(outputs="dense"), pruned, losses)


def unpassed(checks):
    return {check.gate: check.verdict for check in checks if check.verdict != "pass"}


@pytest.mark.parametrize(
    ("harm", "verdict"),
    [
        ((0.005, 0.002, 0.01), "pass"),
        ((-0.2, -0.3, -0.1), "pass"),
        ((0.02, 0.001, 0.04), "fail"),
        ((0.02, -0.001, 0.04), "inconclusive"),
        ((0.008, 0.001, 0.02), "inconclusive"),
    ],
)
def test_verdicts_against_a_baseline(harm, verdict):
    assert against_baseline(Estimate(*harm), 0.01) == verdict


@pytest.mark.parametrize(
    ("measured", "lenient", "strict"),
    [
        ((0.95, 0.9, 1), "pass", "pass"),
        ((0.92, 0.85, 1), "inconclusive", "inconclusive"),
        ((0.88, 0.85, 0.91), "inconclusive", "fail"),
        ((0.8, 0.7, 0.89), "fail", "fail"),
    ],
)
def test_verdicts_against_a_floor(measured, lenient, strict):
    assert [against_floor(Estimate(*measured), 0.9, mode) for mode in (False, True)] == [lenient, strict]


def test_identical_outputs_pass_even_on_accuracy():
    same = run(scores((0, 1)), metric="accuracy")
    assert unpassed(baseline_checks(same, same, Limits())) == {}


@pytest.mark.parametrize(
    ("change", "gate"),
    [({"looping": 15}, "looping"), ({"empty": 15}, "empty"), ({"cut_off": 15}, "cut_off"), ({"tokens": 30}, "length")],
)
def test_broken_or_rambling_text_fails_at_an_unchanged_score(change, gate):
    assert unpassed(baseline_checks(run(scores(outputs="new", **change)), run(scores()), Limits())) == {gate: "fail"}


def test_an_undecided_gate_says_what_would_decide_it():
    [check, *_] = baseline_checks(run(scores((0.5, 0.3), outputs="new")), run(scores()), Limits())
    assert check.verdict == "inconclusive"
    assert "100 examples can detect a change of 0.04" in check.message
    assert "more examples would decide" in check.message


def test_looping_far_more_than_dense_fails_min_retention():
    limits = Limits(min_retention=0.5)
    assert unpassed(floor_checks(run(scores(looping=5)), limits, None, strict=False)) == {}
    assert unpassed(floor_checks(run(scores(looping=40)), limits, None, strict=False)) == {"min_retention": "fail"}


@pytest.mark.parametrize(
    ("values", "metric", "majority"), [((0,), "rougeL", None), ((0.01,), "rougeL", None), ((0, 1), "accuracy", 0.5)]
)
def test_a_weak_dense_model_cannot_pass_a_floor(values, metric, majority):
    [check] = floor_checks(run(scores(values), scores(values), metric), Limits(min_retention=0.5), majority, False)
    assert check.verdict == "inconclusive"
    assert "retention proves nothing" in check.message
