"""Which trial comes next, and which one wins. It sees only the trials' figures."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from pytest_nash.search.record import Form, Trial

# Pruning for a gain g is taken to lose `cost * (g - 1) ** POWER` of the quality. Until a trial says otherwise, the cost
# is that of Flan-T5 on held-out SAMSum rows, and an interval reaches so far below its estimate.
POWER = 1.5
FIRST_COST = {"quick": 0.06, "standard": 0.06, "paper": 0.06}
FIRST_MARGIN = 0.02
LEAST_GAIN = 1.15  # that is worth a trial
LEAST_STEP, MOST_STEP = 1.05, 1.6  # from one gain that has been tried to the next


def next_form(trials: Sequence[Trial], plain: Sequence[Form], tunings: Sequence[str]) -> Form | None:
    """Each plain form, and then each tuning in turn, on the fastest CTranslate2 form before it."""
    timed, forms = {trial.form: trial.speed for trial in trials if not trial.gain}, list(plain)
    for tuning in tunings:
        if converted := [form for form in forms if form.runtime == "ctranslate2" and timed.get(form)]:
            change: dict[str, Any] = {tuning: True}
            forms.append(replace(max(converted, key=timed.__getitem__), **change))
    return next((form for form in forms if form not in timed), None)


def next_to_score(trials: Sequence[Trial], keep: float) -> int | None:
    """The fastest unscored trial that could still win."""
    to_beat = max((trial.speed for trial in trials if trial.qualifies(keep)), default=1)
    waiting = [n for n, t in enumerate(trials) if t.retention is None and not t.problem and t.speed > to_beat]
    return max(waiting, key=lambda place: trials[place].speed, default=None)


def next_gain(trials: Sequence[Trial], keep: float, effort: str, most: float) -> float | None:
    """Where the outlook should just reach `keep`, between the trials on either side. None if those are close."""
    tried = {trial.gain: trial for trial in trials if trial.gain}
    low = max((gain for gain, trial in tried.items() if trial.qualifies(keep)), default=None)
    high = min((gain / LEAST_STEP for gain in tried if gain > (low or 1)), default=most)
    least = low * LEAST_STEP if low else LEAST_GAIN
    if least > high:
        return None
    scored = [
        (gain, t.retention.value, t.outlook) for gain, t in tried.items() if t.retention and t.outlook is not None
    ]
    cost, margin = FIRST_COST[effort], FIRST_MARGIN
    if scored:
        sizes = [(gain - 1) ** POWER for gain, _, _ in scored]
        losses = [size * (1 - kept) for size, (_, kept, _) in zip(sizes, scored, strict=True)]
        cost = max(1e-6, sum(losses) / sum(size**2 for size in sizes))
        margin = fmean(kept - outlook for _, kept, outlook in scored)
    guess: float = 1 + (max(0, 1 - margin - keep) / cost) ** (1 / POWER)
    if tried and not low:  # a near miss is within the rows' noise, so a small step down would likely miss too
        guess = min(guess, (1 + min(tried)) / 2)
    return round(min(max(guess, least), high, low * MOST_STEP if low else high), 3)


def choice(trials: Sequence[Trial], keep: float) -> int | None:
    """The fastest that qualifies, or else the one that came nearest. One that gains no time is never chosen."""
    scored = [place for place, trial in enumerate(trials) if trial.outlook is not None and trial.speed > 1]

    def merit(place: int) -> tuple[bool, bool, float]:
        trial = trials[place]
        return trial.qualifies(keep), not trial.problem, trial.speed if trial.qualifies(keep) else trial.outlook or 0

    return max(scored, key=merit, default=None)
