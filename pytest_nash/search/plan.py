"""Deciding which trial comes next and which one wins, from the trials' figures alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pytest_nash.search.record import Form, Trial

# Pruning for a gain g is assumed to lose `cost * (g - 1) ** POWER` of the quality.
POWER = 1.5
# These two apply until a pruned trial has been scored.
FIRST_COST = {"quick": 0.06, "standard": 0.06, "paper": 0.06}  # that of Flan-T5 on held-out SAMSum rows
FIRST_MARGIN = 0.02  # how far an interval reaches below its estimate
LEAST_GAIN = 1.15  # the smallest that is worth a trial
# The smallest and largest factors between a gain that has been tried and the next.
LEAST_STEP = 1.05
MOST_STEP = 1.6


def next_form(trials: Sequence[Trial], plain: Sequence[Form], tunings: Sequence[str]) -> Form | None:
    """Return the next form to time, or None if all have been tried.

    The plain forms come first. Then each tuning in turn is added to the fastest CTranslate2 form so far.
    """
    speeds = {trial.form: trial.speed for trial in trials if not trial.gain}
    forms = list(plain)
    for tuning in tunings:
        converted = [form for form in forms if form.runtime == "ctranslate2" and speeds.get(form)]
        if converted:
            fastest = max(converted, key=lambda form: speeds[form])
            change: dict[str, Any] = {tuning: True}
            forms.append(replace(fastest, **change))
    return next((form for form in forms if form not in speeds), None)


def next_to_score(trials: Sequence[Trial], keep: float) -> int | None:
    """Return the index of the fastest unscored trial that could still win, or None if there is none."""
    speed_to_beat = max((trial.speed for trial in trials if trial.qualifies(keep)), default=1)
    waiting = [
        index
        for index, trial in enumerate(trials)
        if trial.retention is None and not trial.problem and trial.speed > speed_to_beat
    ]
    return max(waiting, key=lambda index: trials[index].speed, default=None)


def next_gain(trials: Sequence[Trial], keep: float, effort: str, most: float) -> float | None:
    """Return the gain to prune for next: the one at which the outlook should just reach `keep`.

    It lies between the best gain that qualified and the next higher one that was tried, or else `most`.
    Return None if those two are too close for another trial.
    """
    trial_by_gain = {trial.gain: trial for trial in trials if trial.gain}
    best_gain = max((gain for gain, trial in trial_by_gain.items() if trial.qualifies(keep)), default=None)
    missed_gains = [gain for gain in trial_by_gain if gain > (best_gain or 1)]
    lowest = best_gain * LEAST_STEP if best_gain else LEAST_GAIN
    highest = min(missed_gains) / LEAST_STEP if missed_gains else most
    if lowest > highest:
        return None

    cost, margin = _cost_and_margin(trial_by_gain, effort)
    affordable_loss = max(0, 1 - margin - keep)
    guess: float = 1 + (affordable_loss / cost) ** (1 / POWER)
    if best_gain:
        highest = min(highest, best_gain * MOST_STEP)
    elif trial_by_gain:
        # Nothing has qualified. A near miss is within the rows' noise, so a small step down would likely miss too.
        halfway_down = (1 + min(trial_by_gain)) / 2
        guess = min(guess, halfway_down)
    guess = max(guess, lowest)
    guess = min(guess, highest)
    return round(guess, 3)


def _cost_and_margin(trial_by_gain: Mapping[float, Trial], effort: str) -> tuple[float, float]:
    """Fit the cost of pruning to the scored trials by least squares, and average their intervals' margins."""
    sizes = []
    losses = []
    margins = []
    for gain, trial in trial_by_gain.items():
        if trial.retention and trial.outlook is not None:
            sizes.append((gain - 1) ** POWER)
            losses.append(1 - trial.retention.value)
            margins.append(trial.retention.value - trial.outlook)
    if not sizes:
        return FIRST_COST[effort], FIRST_MARGIN
    weighted_loss = sum(size * loss for size, loss in zip(sizes, losses, strict=True))
    cost = weighted_loss / sum(size**2 for size in sizes)
    return max(1e-6, cost), fmean(margins)


def choice(trials: Sequence[Trial], keep: float) -> int | None:
    """Return the index of the fastest trial that qualifies, or else of the one that came nearest.

    A trial that gains no time is never chosen.
    """
    scored = [index for index, trial in enumerate(trials) if trial.outlook is not None and trial.speed > 1]
    qualified = [index for index in scored if trials[index].qualifies(keep)]
    if qualified:
        return max(qualified, key=lambda index: trials[index].speed)

    def nearness(index: int) -> tuple[bool, float]:
        trial = trials[index]
        return not trial.problem, trial.outlook or 0

    return max(scored, key=nearness, default=None)
