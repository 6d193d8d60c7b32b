from dataclasses import replace

import pytest

from pytest_nash.core.estimate import Estimate
from pytest_nash.search import plan
from pytest_nash.search.record import Form, Trial

KEEP = 0.95


def trial(speedup, kept=None, gain=None, problem=None):
    retention = kept and Estimate(kept, kept - 0.02, kept + 0.02)
    return Trial(
        Form("ctranslate2", "int8"), gain, 0, Estimate(*[speedup] * 3), retention, kept and kept - 0.02, problem
    )


def test_each_tuning_is_tried_on_the_fastest_form_before_it():
    plain, trials = [Form("transformers", "bfloat16"), Form("ctranslate2", "int8")], []
    while form := plan.next_form(trials, plain, [{"split_batches": True}, {"vocabulary_map": True}]):
        trials.append(Trial(form, speedup=Estimate(*[9 if form == plain[0] else 3 - form.split_batches] * 3)))
    assert [str(each.form) for each in trials[2:]] == [
        f"{plain[1]}, {name}" for name in ("split batches", "vocabulary map")
    ]


def test_forms_are_scored_fastest_first_and_only_while_they_can_win():
    assert plan.next_to_score([trial(2), trial(3), trial(9, problem="overflows")], KEEP) == 1
    assert plan.next_to_score([trial(2), trial(3, 0.9), trial(0.8)], KEEP) == 0
    assert plan.next_to_score([trial(2), trial(3, 1)], KEEP) is None
    assert plan.next_to_score([trial(0.8)], KEEP) is None


@pytest.mark.parametrize("cost", [0.004, 0.02, 0.06, 0.3])
@pytest.mark.parametrize("power", [1, 1.5, 2.5])
def test_the_gains_close_in_on_the_most_that_qualifies(cost, power):
    best, trials = min(4, 1 + (0.03 / cost) ** (1 / power)), []
    while (gain := plan.next_gain(trials, KEEP, "quick", most=4)) is not None:
        assert gain not in [each.gain for each in trials] and len(trials) < 8
        trials.append(trial(3 * gain, 1 - cost * (gain - 1) ** power, gain))
    found = max((each.gain for each in trials if each.qualifies(KEEP)), default=plan.MIN_GAIN)
    assert found >= best / 1.11


def test_after_a_near_miss_with_nothing_below_it_the_gain_is_halved():
    assert plan.next_gain([trial(6, KEEP + 0.019, 1.6)], KEEP, "quick", most=4) == 1.3


def test_a_loss_within_the_rows_noise_is_followed_by_a_long_step_until_one_misses():
    trials = [trial(4, 0.982, 1.3)]
    assert plan.next_gain(trials, 0.96, "standard", most=4) == 2.08
    assert plan.next_gain([*trials, trial(6, 0.96, 2.08)], 0.96, "standard", most=4) == pytest.approx(1.66, abs=0.02)


def test_a_clear_loss_is_followed_by_a_short_step():
    assert plan.next_gain([trial(4, 0.9, 2)], 0.87, "standard", most=4) < 2.3


def test_no_pruning_is_planned_where_it_can_gain_nothing():
    assert plan.next_gain([], KEEP, "quick", most=1.1) is None


def test_the_choice_is_the_fastest_that_qualifies_or_else_the_nearest():
    assert plan.choice([trial(2, 1), trial(4, 0.975), trial(5, 0.96), trial(6, 1, problem="loops")], KEEP) == 1
    assert plan.choice([trial(5, 0.9), trial(3, 0.96), trial(6, 1, problem="loops")], KEEP) == 1
    assert plan.choice([trial(0.9, 1), trial(3)], KEEP) is None


@pytest.mark.parametrize(("good", "scores"), [(0, 3), (1, 3), (2, 3), (3, 3), (4, 1)])
def test_of_forms_with_a_divergence_a_few_are_scored_and_find_the_best_that_qualifies(good, scores):
    """The last form is slow and diverges much, so it is never worth a score."""
    trials = [replace(trial(2 + place), divergence=0.01 * (1 + place)) for place in range(4)]
    trials.append(replace(trial(2.5), divergence=1))
    trials = screened(trials, good)
    assert (sum(each.retention is not None for each in trials), trials[-1].retention) == (scores, None)
    assert not good or plan.choice(trials, KEEP) == good - 1


@pytest.mark.parametrize("good", range(1, 13))
def test_three_scores_of_twelve_forms_come_near_the_best_that_qualifies_and_reach_the_last(good):
    trials = screened([replace(trial(2 + place), divergence=0.01 * (1 + place)) for place in range(12)], good)
    assert good - 3 <= plan.choice(trials, KEEP) < good
    assert good < 12 or plan.choice(trials, KEEP) == 11


@pytest.mark.parametrize(
    ("kept", "problem", "place"), [(0.968, None, 9), (0.965, None, 8), (0.3, None, 5), (1.02, "loops", 5)]
)
def test_the_nearer_a_miss_the_less_far_down_the_next_form_is(kept, problem, place):
    trials = [replace(trial(2 + each), divergence=0.01 * (1 + each)) for each in range(11)]
    trials.append(replace(trial(13, kept, problem=problem), divergence=0.12))
    assert plan.next_to_score(trials, KEEP, budget=3) == place


def screened(trials, good):
    """The trials once three are scored, where the first `good` of them keep all of the score."""
    while (index := plan.next_to_score(trials, KEEP, budget=3)) is not None:
        scored = trial(trials[index].speed, 1 if index < good else 0.9)
        trials[index] = replace(scored, divergence=trials[index].divergence)
    return trials


def test_the_leader_is_raced_against_a_near_form_that_diverges_less():
    leader = replace(trial(3, 1), divergence=0.02)
    rivals = [replace(trial(speed), divergence=each) for speed, each in ((2.9, 0.03), (2.8, 0.001), (2, 0.001))]
    assert plan.next_race([leader, *rivals], KEEP) == (0, 2)
    rivals[1] = replace(rivals[1], raced=(0,))
    assert plan.next_race([leader, *rivals], KEEP) is None


def test_a_rival_that_seems_far_slower_is_raced_if_the_timings_were_rough():
    leader = replace(trial(2.39, 1), speedup=Estimate(2.39, 2.09, 2.56))
    rival = replace(trial(1.54), speedup=Estimate(1.54, 1.37, 1.8))
    assert plan.next_race([leader, rival], KEEP) == (0, 1)
    assert plan.next_race([trial(2.39, 1), trial(1.54)], KEEP) is None


def test_a_pruned_model_that_is_too_slow_is_followed_by_a_faster_one():
    too_slow = replace(trial(4, 1, gain=1.3), missed="max_p95_latency")
    assert not too_slow.qualifies(KEEP)
    assert plan.next_gain([too_slow], KEEP, "quick", most=4) > 1.3


def test_while_none_qualifies_a_form_that_diverges_a_little_more_is_still_scored():
    trials = [replace(trial(3, 0.9), divergence=0.001), replace(trial(2), divergence=0.0011)]
    assert plan.next_to_score(trials, KEEP, budget=3) == 1


def test_a_form_that_is_slower_and_diverges_far_more_than_a_near_miss_is_not_scored():
    near_miss = replace(trial(1.39, 0.96), divergence=0.002)
    trials = [near_miss, replace(trial(1.26), divergence=0.018)]
    assert plan.next_to_score(trials, 0.97, budget=3) is None
    assert plan.choice(trials, 0.97) == 0
