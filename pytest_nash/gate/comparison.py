"""A quality item against its baseline: scores, losses, broken outputs and output length."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_nash.core.results import Check, Estimate
from pytest_nash.gate import intervals, slices
from pytest_nash.gate.intervals import Values
from pytest_nash.gate.rules import against_baseline, critical, shifted, undecided
from pytest_nash.gate.scores import DEFECTS, Quality, Scores
from pytest_nash.gate.slices import Slices
from pytest_nash.suite.schema import Limits

MAX_DEFECT_RISE = 0.05
MAX_LENGTH_RISE = 0.25
LOSSES = {"reference": "loss on the references", "divergence": "divergence from the dense model"}

# A run's quality items share this chance of a false alarm. An item spends half of its part on the pruned score.
# Its slices, if it has any, get half of the rest.
FALSE_ALARMS = 0.02
OTHER_GATES = len(LOSSES) + len(DEFECTS) + 1
# Two prunings by one recipe may differ, on average over all rows, by this share of what they differ on one row.
SCORE_SPREAD = 0.02
OTHER_SPREAD = 0.10


@dataclass(frozen=True)
class Setting:
    limits: Limits
    items: int = 1  # quality items in the run
    pruned_here: bool = True
    same_decoding: bool = True
    slices: Slices = field(default_factory=dict)


@dataclass(frozen=True)
class _Change:
    gate: str
    message: str
    harm: Estimate
    tolerance: float
    noise: float
    form: str

    def check(self, rows: int) -> Check:
        verdict = against_baseline(self.harm, self.tolerance, self.noise)
        if verdict != "inconclusive":
            return Check(self.gate, verdict, self.message)
        advice = undecided(self.harm, self.tolerance, self.noise, rows, "examples", self.form)
        return Check(self.gate, verdict, f"{self.message}; {advice}")


def compare(run: Quality, old: Quality, setting: Setting) -> tuple[list[Check], list[str]]:
    """The gates' verdicts, and any notices.

    The dense model is gated too: it has no pruning noise, so it tells a changed checkpoint from a changed recipe.
    """
    rows, drop, chance = len(run.keys), setting.limits.max_quality_drop, FALSE_ALARMS / setting.items / 2
    rest = chance / 2 if setting.slices else chance

    # In standard errors. Pruning again leaves the dense model alone, so its gate adds no false alarm to that case.
    score_errors = critical(chance) * _allowance(setting, rows, SCORE_SPREAD)
    errors = critical(rest / OTHER_GATES) * _allowance(setting, rows, OTHER_SPREAD)
    score = _score("max_quality_drop", run, run.pruned, old.pruned, drop, score_errors)
    dense = _score("dense_quality_drop", run, run.dense, old.dense, drop, critical(chance)).check(rows)
    changes = [score]
    if run.pruned != old.pruned:
        changes += [_defect(name, run, old, errors) for name in DEFECTS]
        changes.append(_length(run, old, errors))
    checks = [change.check(rows) for change in changes]
    losses = [_loss(name, run, old, setting.limits.max_loss_increase, errors).check(rows) for name in LOSSES]
    risen = [check for check in losses if check.verdict == "fail"]

    # The losses are far less noisy than sampled text, so they settle what its gates leave open, and no more.
    notices = []
    if risen and score.harm.value > drop:
        checks = [Check(score.gate, "fail", score.message), *risen, *checks[1:]]
    elif risen:
        notices += [f"{check.message}, though {run.title} did not fall past its limit" for check in risen]
    elif setting.same_decoding and all(check.verdict == "pass" for check in (*losses, dense)):
        checks = [*map(_vouched, changes, checks), *losses]
    if against_baseline(shifted(score.harm, 0, -1), drop, score.noise) == "fail":
        better = f"from {fmean(old.pruned.score):.3f} to {fmean(run.pruned.score):.3f}"
        notices.append(f"the baseline is stale: {run.title} rose {better}. Use --nash-update=all")
    return [checks[0], dense, *checks[1:], *(_slices(run, old, setting, rest) if setting.slices else ())], notices


def _allowance(setting: Setting, rows: int, spread: float) -> float:
    return math.sqrt(1 + rows * spread**2) if setting.pruned_here else 1


def _slices(run: Quality, old: Quality, setting: Setting, chance: float) -> list[Check]:
    """A slice in which no score changed can raise no alarm, so only the others share the chance of one."""
    found = []
    for dense, now, before in ((False, run.pruned, old.pruned), (True, run.dense, old.dense)):
        parts = {
            name: (slices.part(now.score, own), slices.part(before.score, own)) for name, own in setting.slices.items()
        }
        changed = {name: scores for name, scores in parts.items() if scores[0] != scores[1]}
        for name, (new, stored) in changed.items():
            errors = critical(chance / len(changed)) * (1 if dense else _allowance(setting, len(new), SCORE_SPREAD))
            title = f"slice {name}: {'dense ' * dense}{run.title}"
            change = _fall("max_slice_drop", title, run.metric, new, stored, setting.limits.max_slice_drop, errors)
            found.append((change.harm.value, change.check(len(new))))
    return slices.gathered([check for _, check in sorted(found, key=lambda own: -own[0])], len(setting.slices))


def _vouched(change: _Change, check: Check) -> Check:
    if check.verdict != "inconclusive" or change.harm.value > change.tolerance:
        return check
    return replace(check, verdict="pass", message=f"{change.message}, and the losses held")


def _score(gate: str, run: Quality, new: Scores, old: Scores, tolerance: float, errors: float) -> _Change:
    title = f"dense {run.title}" if gate.startswith("dense") else run.title
    if new.outputs == old.outputs and new.score == old.score:
        message = f"{title} is {fmean(new.score):.3f}, with the baseline's very outputs"
        return _Change(gate, message, Estimate(0, 0, 0), tolerance, 0, ".3f")
    return _fall(gate, title, run.metric, new.score, old.score, tolerance, errors)


def _fall(gate: str, title: str, metric: str, new: Values, old: Values, tolerance: float, errors: float) -> _Change:
    before, after = fmean(old), fmean(new)
    change = (intervals.share_difference if metric == "accuracy" else intervals.mean_difference)(new, old)
    message = _message(title, "fell" if after < before else "went", before, after, change, tolerance)
    return _Change(gate, message, shifted(change, 0, -1), tolerance, errors * intervals.paired_error(new, old), ".3f")


def _loss(name: str, run: Quality, old: Quality, share: float, errors: float) -> _Change:
    """Both tolerances are a share of the loss on the references, as the divergence can be near zero."""
    new, stored = getattr(run.losses, name), getattr(old.losses, name)
    harm, tolerance = intervals.mean_difference(new, stored), share * fmean(old.losses.reference)
    message = _message(LOSSES[name], "rose" if harm.value > 0 else "went", fmean(stored), fmean(new), harm, tolerance)
    gate = name if name == "divergence" else "reference_loss"
    return _Change(gate, message, harm, tolerance, errors * intervals.paired_error(new, stored), ".3f")


def _message(title: str, verb: str, before: float, after: float, change: Estimate, tolerance: float) -> str:
    return (
        f"{title} {verb} from {before:.3f} to {after:.3f} ({change.value:+.3f}, "
        f"95% interval {change.low:+.3f} to {change.high:+.3f}; {tolerance:.3f} allowed)"
    )


def _defect(name: str, run: Quality, old: Quality, errors: float) -> _Change:
    new, stored = run.pruned.defects[name], old.pruned.defects[name]
    harm = Estimate(0, 0, 0) if new == stored else intervals.share_difference(new, stored)
    span = "the same rows" if new == stored else f"95% interval {harm.low:+.0%} to {harm.high:+.0%}"
    message = (
        f"{DEFECTS[name]} outputs went from {fmean(stored):.0%} to {fmean(new):.0%} "
        f"({span}; {MAX_DEFECT_RISE:+.0%} allowed)"
    )
    return _Change(name, message, harm, MAX_DEFECT_RISE, errors * intervals.paired_error(new, stored), ".0%")


def _length(run: Quality, old: Quality, errors: float) -> _Change:
    """Timing fixes the lengths, so a model that rambles shows only here."""
    factor = intervals.change_of_ratio(run.pruned.tokens, run.dense.tokens, old.pruned.tokens, old.dense.tokens)
    harm = shifted(factor, -1)
    message = (
        f"output length went from {old.length_ratio:.2f}x to {run.length_ratio:.2f}x the dense model's "
        f"({harm.value:+.0%}, 95% interval {harm.low:+.0%} to {harm.high:+.0%}; {MAX_LENGTH_RISE:+.0%} allowed)"
    )
    return _Change("length", message, harm, MAX_LENGTH_RISE, errors * intervals.standard_error(harm), ".0%")


def worst_rows(run: Quality, old: Quality | None) -> list[tuple[int, float, float]]:
    """The rows whose score fell, worst first, each with its score before and after.

    That is the pruned model's fall from the baseline, or else the dense model's. With no baseline, it is the fall from
    dense to pruned.
    """
    pairs = [(old.pruned, run.pruned), (old.dense, run.dense)] if old else [(run.dense, run.pruned)]
    for before, after in pairs:
        if fallen := [(i, a, b) for i, (a, b) in enumerate(zip(before.score, after.score, strict=True)) if b < a]:
            return sorted(fallen, key=lambda row: row[2] - row[1])
    return []
