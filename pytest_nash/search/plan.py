"""Decide which trial comes next and which one wins, from the trials' figures alone.

A *gain* is the speedup that a model is pruned for, over the same form unpruned. A trial's *outlook* is the lower end
of the retention interval that the validation rows are expected to give. `keep` is the retention that was asked for.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pytest_nash.search.record import Form, Trial

# Pruning for a gain g is assumed to lose `cost * (g - 1) ** POWER` of the quality.
POWER = 1.5
# The cost and the margin that are assumed until a pruned trial has been scored.
FIRST_COST = {"quick": 0.06, "standard": 0.06, "paper": 0.06}  # measured for Flan-T5 on held-out SAMSum rows
DEFAULT_MARGIN = 0.02  # how far an interval reaches below its estimate
MIN_GAIN = 1.15  # the smallest gain that is worth a trial
# The smallest and largest factors between a gain that has been tried and the next.
MIN_STEP = 1.05
MAX_STEP = 1.6
# Timings made minutes apart can be off by this factor, beyond their intervals. Nearer rivals are raced.
RACE_MARGIN = 1.5
DIVERGENCE_MARGIN = 1.3  # two divergences within this factor may be in the wrong order
# To halve an outlook's gap to 100%, the divergence is assumed to have to fall by a factor of 2 to this power.
# It is above 1 as part of the gap is the interval's width, which shrinks slowly.
DIVERGENCE_POWER = 3
Merit = Callable[[Trial], float]  # how many times faster, or smaller, than the reference model a trial is


def _speed(trial: Trial) -> float:
    return trial.speed


def next_form(trials: Sequence[Trial], plain: Sequence[Form], tunings: Sequence[Mapping[str, Any]]) -> Form | None:
    """Return the next form to measure, or None if all have been tried.

    The untuned forms in `plain` come first. Then each tuning in turn is added to the fastest CTranslate2 form so far.
    """
    speeds = {trial.form: trial.speed for trial in trials if not trial.gain}
    if any(trial.raced for trial in trials):  # which comes later, and changes the speeds
        return None
    forms = list(plain)
    for tuning in tunings:
        timed_forms = [form for form in forms if form.runtime == "ctranslate2" and speeds.get(form)]
        if timed_forms:
            forms.append(replace(max(timed_forms, key=lambda form: speeds[form]), **tuning))
    untried_forms = [form for form in forms if form not in speeds]
    return untried_forms[0] if untried_forms else None


def next_to_score(trials: Sequence[Trial], keep: float, merit: Merit = _speed, budget: int = 0) -> int | None:
    """Return the index of the best unscored trial that could still win, or None if there is none.

    Of trials that have a divergence only a few are scored: about `budget`.
    """
    to_beat = max((merit(trial) for trial in trials if trial.qualifies(keep)), default=1)
    contenders = [trial for trial in trials if trial.is_open and merit(trial) > to_beat]
    contenders.sort(key=merit, reverse=True)
    if not contenders:
        return None
    chosen = contenders[0] if contenders[0].divergence is None else _bisect(trials, contenders, keep, budget)
    return None if chosen is None else trials.index(chosen)


def _bisect(trials: Sequence[Trial], contenders: Sequence[Trial], keep: float, budget: int) -> Trial | None:
    """Choose among contenders, which come best first, as if a form qualified up to some divergence.

    The best comes first. After a miss the next is halfway down, or less far if the miss was a near one.
    One that diverges no more than a form that has qualified is always worth scoring. So is the one that diverges
    least, while none has qualified.
    """
    scored = [trial for trial in trials if trial.retention]
    safe = max((_divergence(trial) for trial in scored if trial.keeps(keep)), default=None)
    miss = min((trial for trial in scored if not trial.keeps(keep)), key=_divergence, default=None)
    unsafe = _divergence(miss) if miss else math.inf
    frontier: list[Trial] = []  # each diverges less than every better contender
    for trial in contenders:
        if _divergence(trial) < (_divergence(frontier[-1]) if frontier else unsafe):
            frontier.append(trial)
    if not frontier:  # one that diverges far more than a form that missed could qualify only by luck
        close = [trial for trial in contenders if _divergence(trial) <= unsafe * DIVERGENCE_MARGIN]
        return min(close, key=_divergence, default=None) if safe is None and len(scored) < budget else None
    if len(scored) < budget:
        unknown = [trial for trial in frontier if safe is None or _divergence(trial) > safe]
        return _after_miss(miss, unknown, keep) if miss and unknown else frontier[0]
    if safe is None:
        return frontier[-1]
    return next((trial for trial in frontier if _divergence(trial) <= safe), None)


def _after_miss(miss: Trial, unknown: Sequence[Trial], keep: float) -> Trial:
    """Return the best of the unknown forms that should make up what the miss lacked, or else the middle one."""
    upper_half = unknown[: len(unknown) // 2]
    middle = unknown[len(upper_half)]
    if miss.problem:
        return middle
    affordable = _divergence(miss) * ((1 - keep) / (1 - miss.highest_keep)) ** DIVERGENCE_POWER
    return next((trial for trial in upper_half if _divergence(trial) <= affordable), middle)


def _divergence(trial: Trial) -> float:
    return trial.divergence or 0


def next_race(trials: Sequence[Trial], keep: float) -> tuple[int, int] | None:
    """Return the indices of the fastest trial that qualifies, and of a rival that it must be timed against."""
    qualified = [index for index, trial in enumerate(trials) if trial.qualifies(keep)]
    if not qualified:
        return None
    leader = max(qualified, key=lambda index: trials[index].speed)
    rivals = []
    for index, trial in enumerate(trials):
        may_qualify = index in qualified or (trial.is_open and _divergence(trial) <= _divergence(trials[leader]))
        is_raced = index == leader or leader in trial.raced or index in trials[leader].raced
        if may_qualify and not is_raced and _may_be_faster(trial, trials[leader]):
            rivals.append(index)
    return (leader, max(rivals, key=lambda index: trials[index].speed)) if rivals else None


def _may_be_faster(rival: Trial, leader: Trial) -> bool:
    return bool(rival.speedup and leader.speedup and rival.speedup.high * RACE_MARGIN > leader.speedup.low)


def next_gain(trials: Sequence[Trial], keep: float, effort: str, most: float) -> float | None:
    """Return the gain to prune for next: the one at which the outlook should just reach `keep`.

    The lower bound is the best gain that qualified. The upper bound is the next higher gain that was tried, or `most`
    if there is none. Return None if the bounds are too close for another trial.

    While no higher gain has missed, each trial is taken to keep as much as its intervals allow. A small loss is mostly
    the rows' noise, and planning by it would spend the trials on models that those rows cannot tell apart.
    """
    trial_by_gain = {trial.gain: trial for trial in trials if trial.gain}
    best_gain = max((gain for gain, trial in trial_by_gain.items() if trial.keeps(keep)), default=None)
    missed_gains = [gain for gain in trial_by_gain if gain > (best_gain or 1)]
    lowest = best_gain * MIN_STEP if best_gain else MIN_GAIN
    highest = min(missed_gains) / MIN_STEP if missed_gains else most
    if lowest > highest:
        return None

    cost, margin = _cost_and_margin(trial_by_gain, effort, at_best=not missed_gains)
    affordable_loss = max(0, 1 - margin - keep)
    # Solve `cost * (gain - 1) ** POWER = affordable_loss` for the gain.
    guess: float = 1 + (affordable_loss / cost) ** (1 / POWER)
    if best_gain:
        highest = min(highest, best_gain * MAX_STEP)
    elif trial_by_gain:
        # Nothing has qualified. A near miss is within the rows' noise, so a small step down would likely miss too.
        halfway_down = (1 + min(trial_by_gain)) / 2
        guess = min(guess, halfway_down)
    guess = max(guess, lowest)
    guess = min(guess, highest)
    return round(guess, 3)


def _cost_and_margin(trial_by_gain: Mapping[float, Trial], effort: str, at_best: bool) -> tuple[float, float]:
    """Fit the cost of pruning to the scored trials by least squares, and average their intervals' margins.

    With `at_best`, the fit is to the intervals' upper ends.
    """
    unit_losses = []  # what each trial would lose at a cost of 1
    losses = []
    margins = []
    for gain, trial in trial_by_gain.items():
        if trial.retention and trial.outlook is not None:
            unit_losses.append((gain - 1) ** POWER)
            is_outlook_lowest = trial.highest_keep == trial.outlook
            # Another metric that falls below the outlook is the one to plan for, and its estimate needs no margin.
            kept = trial.retention.value if is_outlook_lowest else trial.highest_keep
            most_kept = min([trial.retention.high, *(other.retention.high for other in trial.other_metrics)])
            losses.append(1 - (most_kept if at_best else kept))
            margins.append(kept - trial.highest_keep)
    if not unit_losses:
        return FIRST_COST[effort], DEFAULT_MARGIN
    weighted_loss = sum(unit_loss * loss for unit_loss, loss in zip(unit_losses, losses, strict=True))
    cost = weighted_loss / sum(unit_loss**2 for unit_loss in unit_losses)
    return max(1e-6, cost), fmean(margins)


def choice(trials: Sequence[Trial], keep: float, merit: Merit = _speed) -> int | None:
    """Return the index of the best trial that qualifies, or else of the one that came nearest.

    Only a scored trial that is better than the reference model is chosen. Return None if there is none.
    """
    scored = [index for index, trial in enumerate(trials) if trial.outlook is not None and merit(trial) > 1]
    qualified = [index for index in scored if trials[index].qualifies(keep)]
    if qualified:
        return max(qualified, key=lambda index: merit(trials[index]))

    def nearness(index: int) -> tuple[bool, bool, float]:
        """Rank the trials that have no problem above the rest, and then by what they lack: speed, or else quality."""
        trial = trials[index]
        return not trial.problem, trial.keeps(keep), merit(trial) if trial.keeps(keep) else trial.highest_keep

    return max(scored, key=nearness, default=None)
