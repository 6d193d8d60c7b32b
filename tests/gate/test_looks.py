import random

import pytest

from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.looks import Look, LookPlan, judge
from pytest_nash.gate.measurement import DEFECTS, Losses, Measurement, MetricRows, Scores
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.suite.schema.limits import Limits

LOOKS = (128, 384, 1024)


def run(scores, outputs="new", dense=None):
    rows = len(scores)

    def side(values, outputs):
        return Scores(
            {"rougeL": MetricRows(values)}, [20] * rows, {name: [0] * rows for name in DEFECTS}, [outputs] * rows
        )

    keys, losses = list(map(str, range(rows))), Losses([2.0] * rows, [1.0] * rows)
    return Measurement(
        (MetricScale("rougeL"),), keys, side(scores, outputs), side(dense or [0.5] * rows, "dense"), losses
    )


OLD = run([0.4] * 1024, "old")


def noisy(fall, noise):
    return run([0.4 - fall + noise * (-1) ** row for row in range(1024)])


def judged(new, old=OLD, limits=None, decisive=False, **plan):
    """The rows of each look that was taken, and the verdicts that are no pass."""
    taken = []

    def measure(rows):
        taken.append(rows)
        return Look(new.only(new.keys[:rows]), dict.fromkeys(new.keys, ""))

    context = QualityContext(limits or Limits(), decisive=decisive)
    checks = judge(measure, LookPlan(LOOKS, old, context, decisive, **plan)).checks
    return taken, {check.gate: check.verdict for check in checks if check.verdict != "pass"}


def test_an_unchanged_model_stops_at_the_first_look():
    assert judged(OLD) == ([128], {})


@pytest.mark.parametrize(("fall", "noise", "taken"), [(0.2, 0.1, 1), (0.03, 0.1, 2), (0.03, 0.2, 3)])
def test_a_fall_takes_the_rows_that_it_needs(fall, noise, taken):
    assert judged(noisy(fall, noise)) == (list(LOOKS[:taken]), {"max_quality_drop": "fail"})


def test_the_losses_do_not_pass_a_wide_interval_while_there_are_more_rows():
    assert judged(noisy(0, 0.1)) == ([128], {})
    assert judged(noisy(0, 0.35)) == ([128, 384, 1024], {})


def test_a_likely_fall_is_red_only_at_the_last_look_of_strict_mode():
    assert judged(noisy(0.015, 0.2)) == ([128, 384, 1024], {"max_quality_drop": "inconclusive"})
    assert judged(noisy(0.015, 0.2), decisive=True) == ([128, 384, 1024], {"max_quality_drop": "fail"})


def test_a_baseline_applies_on_the_rows_that_it_has():
    short = OLD.only(OLD.keys[:128])
    assert judged(noisy(0.03, 0.2), short) == ([128], {"max_quality_drop": "inconclusive"})
    gaps = OLD.only(OLD.keys[:128] + random.Random(0).sample(OLD.keys[128:], 800))
    assert judged(noisy(0.03, 0.15), gaps)[1] == {"max_quality_drop": "fail"}


def test_an_undecided_floor_takes_more_rows_even_if_its_first_estimate_is_too_low():
    unlucky = run([0.38 + 0.2 * (-1) ** row if row < 128 else 0.45 for row in range(1024)])
    assert judged(unlucky, None, Limits(min_retention=0.8), decisive=True) == ([128, 384], {})


def test_whatever_may_be_stored_has_every_row():
    assert judged(OLD, None, for_baseline=True) == ([1024], {})
    assert judged(noisy(0.2, 0.1), change_is_stored=True)[0] == list(LOOKS)
