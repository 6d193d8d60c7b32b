import pytest

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.measurement import DEFECTS, Losses, Measurement, MetricRows, Scores
from pytest_nash.gate.quality_baseline import QualityContext, compare
from pytest_nash.gate.quality_floor import floor_checks
from pytest_nash.gate.rules import against_baseline, against_floor
from pytest_nash.suite.schema.limits import Limits

ROWS = 100


def scores(values=(0.3, 0.5), tokens=20, outputs="text", **defects):
    flags = {name: [int(i < defects.get(name, 0)) for i in range(ROWS)] for name in DEFECTS}
    return Scores({"any": MetricRows(list(values) * (ROWS // len(values)))}, [tokens] * ROWS, flags, [outputs] * ROWS)


def run(pruned, dense=None, metric="rougeL", loss=2.0):
    losses = Losses([loss] * ROWS, [loss / 2] * ROWS)
    return Measurement(
        (MetricScale("any", title="ROUGE-L" if metric == "rougeL" else metric),),
        [str(i) for i in range(ROWS)],
        pruned,
        dense or scores(outputs="dense"),
        losses,
    )


def baseline_checks(new, old, limits, **context):
    return compare(new, old, QualityContext(limits, **context))[0]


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
    [({"looping": 40}, "looping"), ({"empty": 40}, "empty"), ({"cut_off": 40}, "cut_off"), ({"tokens": 30}, "length")],
)
def test_broken_or_rambling_text_fails_at_an_unchanged_score(change, gate):
    assert unpassed(baseline_checks(run(scores(outputs="new", **change)), run(scores()), Limits())) == {gate: "fail"}


def test_rambling_in_tokens_that_leave_no_text_fails():
    assert unpassed(baseline_checks(run(scores(tokens=60)), run(scores()), Limits())) == {"length": "fail"}


def test_an_undecided_gate_says_how_many_rows_would_decide_it():
    new, old = run(scores((0.5, 0.26), outputs="new")), run(scores())
    [check, *_] = baseline_checks(new, old, Limits())
    assert check.verdict == "inconclusive"
    assert check.needs == pytest.approx(ROWS * (3.09 * 0.0226 / 0.02) ** 2, rel=0.05)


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


def noisy(drop, loss=2.0):
    """Rows that move by 0.2 either way, so that the mean's standard error is 0.02."""
    return run(scores((0.5 - drop, 0.3 - drop), outputs="new"), loss=loss)


def test_a_few_rows_that_all_fell_are_not_yet_clear():
    """Seven falls in a row come by chance once in 128 times: too often for one of ten suites."""
    old, new = (run(scores(values, outputs=str(values)), metric="accuracy") for values in ((1,), [0] * 7 + [1] * 93))
    check = baseline_checks(new, old, Limits())[0]
    assert (check.verdict, check.review) == ("inconclusive", True)


def test_a_fall_must_be_clear_enough_for_a_run_of_ten_items():
    verdicts = [baseline_checks(noisy(fall), run(scores()), Limits())[0].verdict for fall in (0.07, 0.055)]
    assert verdicts == ["fail", "inconclusive"]


def test_only_a_model_pruned_here_is_allowed_the_spread_between_prunings():
    new, old = run(scores(outputs="new", looping=14)), run(scores())
    assert unpassed(baseline_checks(new, old, Limits(), pruned_here=True)) == {"looping": "inconclusive"}
    assert unpassed(baseline_checks(new, old, Limits(), pruned_here=False)) == {"looping": "fail"}


@pytest.mark.parametrize(
    ("drop", "loss", "same_decoding", "verdict"),
    [
        (0.005, 2.0, True, "pass"),
        (0.005, 2.0, False, "inconclusive"),
        (0.005, 3.0, True, "inconclusive"),
        (0.02, 2.0, True, "inconclusive"),
        (0.02, 3.0, True, "fail"),
    ],
)
def test_losses_settle_a_noisy_score_only_on_the_side_of_the_limit_that_it_is_on(drop, loss, same_decoding, verdict):
    assert (
        baseline_checks(noisy(drop, loss), run(scores()), Limits(), same_decoding=same_decoding)[0].verdict == verdict
    )


def test_a_higher_loss_at_a_steady_score_is_only_a_notice():
    checks, notices = compare(
        run(scores(outputs="new"), loss=3.0), run(scores()), QualityContext(Limits(), decisive=True)
    )
    assert unpassed(checks) == {}
    assert "loss on the references rose from 2.000 to 3.000 nats a word" in notices[0]


@pytest.mark.parametrize(("decisive", "verdict"), [(False, "inconclusive"), (True, "fail")])
def test_a_higher_loss_counts_if_the_score_cannot_answer_it(decisive, verdict):
    steady, old = run(scores(outputs="new"), loss=3.0), run(scores())
    assert (
        unpassed(baseline_checks(steady, old, Limits(), weak_reference=True, decisive=decisive))["divergence"]
        == verdict
    )
    assert unpassed(baseline_checks(noisy(0, loss=3.0), old, Limits(), decisive=decisive))["divergence"] == verdict


def test_a_clearly_better_score_is_an_improvement():
    found = [baseline_checks(noisy(fall), run(scores()), Limits())[0].improvement for fall in (-0.02, -0.1)]
    assert found == [None, "ROUGE-L rose from 0.400 to 0.500"]


def first_rows(quality, count):
    return quality.only(quality.keys[:count])


@pytest.mark.parametrize(("rows", "lost"), [(24, 5), (5, 5)])
def test_a_plain_fall_on_few_rows_is_red_in_strict_mode(rows, lost):
    old, new = (
        first_rows(run(scores(own, outputs=str(own))), rows) for own in ((1,), [0] * lost + [1] * (ROWS - lost))
    )
    verdicts = [baseline_checks(new, old, Limits(), decisive=mode)[0].verdict for mode in (False, True)]
    assert verdicts == ["inconclusive", "fail"]


def test_a_bootstrap_over_few_rows_passes_nothing():
    new, old = first_rows(run(scores(outputs="new")), 10), first_rows(run(scores()), 10)
    assert baseline_checks(new, old, Limits())[0].verdict == "inconclusive"
    assert unpassed(floor_checks(new, Limits(min_retention=0.5), None, strict=True)) == {
        "min_retention": "inconclusive"
    }


def test_ten_right_rows_are_told_how_many_would_meet_a_high_floor():
    right = first_rows(run(scores((1,)), scores((1,), outputs="dense")), 10)
    [check] = floor_checks(right, Limits(min_retention=0.99), None, strict=True)
    assert (check.verdict, check.needs) == ("inconclusive", 381)  # n / (n + 1.96 ** 2) reaches 0.99


def test_other_hardware_excuses_only_the_spread_between_prunings():
    def verdict(new, **context):
        return baseline_checks(new, run(scores()), Limits(), **context)[0].verdict

    assert [verdict(noisy(0.07), other_hardware=other) for other in (False, True)] == ["fail", "inconclusive"]
    assert verdict(noisy(0.07), other_hardware=True, pruned_here=False) == "fail"
    assert verdict(run(scores((0,), outputs="new")), other_hardware=True) == "fail"


def test_the_limits_on_length_and_defects_are_keys_that_a_failure_names():
    better, old = run(scores((0.4, 0.6), tokens=28, outputs="new", looping=40)), run(scores())
    checks, notices = compare(better, old, QualityContext(Limits()))
    failed = {check.gate: check.message for check in checks if check.verdict == "fail"}
    assert "max_length_increase allows +25%" in failed["length"]
    assert "max_defect_increase allows +5 points" in failed["looping"]
    assert notices == []
    assert unpassed(baseline_checks(better, old, Limits(max_length_increase=0.5, max_defect_increase=0.6))) == {}
