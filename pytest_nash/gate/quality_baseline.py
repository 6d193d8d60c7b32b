"""A quality item against its baseline: scores, losses, broken outputs and output length."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.results import Check, Estimate
from pytest_nash.gate import intervals, slices
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS, Forecast, Values
from pytest_nash.gate.quality_record import DEFECTS, Quality, Scores
from pytest_nash.gate.rules import against_baseline, critical, needed_against_baseline, shifted
from pytest_nash.gate.slices import Slices
from pytest_nash.suite.schema.suite import Limits

LOSSES = {"reference": "loss on the references", "divergence": "divergence from the {dense} model"}
MIN_IDENTICAL_ROWS = 5  # that show a model to be unchanged

# A run's quality items share this chance of a false alarm, and an item's looks share its part. A look spends half of
# that on the pruned score. The slices, if there are any, get half of the rest.
FALSE_ALARMS = 0.02
OTHER_GATES = len(LOSSES) + len(DEFECTS) + 1
PLAIN_CHANCE = (1 - intervals.LEVEL) / 2
# Two prunings by one recipe may differ, on average over all rows, by this share of what they differ on one row.
SCORE_SPREAD = 0.02
OTHER_SPREAD = 0.10
HARDWARE_SPREAD = 0.20
# While more rows can be scored, the losses pass a gate only if its interval rules out this many times its limit.
EARLY_PASS = 3


@dataclass(frozen=True)
class QualityContext:
    limits: Limits
    items: int = 1  # quality items in the run
    pruned_here: bool = True
    same_decoding: bool = True
    slices: Slices = field(default_factory=dict)
    looks: int = 1  # that the baseline has rows for
    last_look: bool = True
    decisive: bool = False  # what the last look leaves undecided fails, if it is likely to be a regression
    other_hardware: bool = False  # which is allowed a wider spread between prunings
    weak_dense: bool = False
    has_references: bool = True  # if not, the dense model's outputs stand in

    @property
    def likely_harm_fails(self) -> bool:
        return self.decisive and self.last_look

    def errors(self, chance: float, rows: int, spread: float) -> float:
        """The standard errors of harm that noise may explain. `spread` is 0 for a model that no pruning touched."""
        if not self.pruned_here:
            spread = 0
        elif spread and self.other_hardware:
            spread = HARDWARE_SPREAD
        return critical(chance) * math.sqrt(1 + rows * spread**2)


@dataclass(frozen=True)
class _Change:
    gate: str
    message: str
    forecast: Forecast  # of the harm
    tolerance: float
    noise: float
    fewest_rows: int = 0  # that it can pass on

    @property
    def harm(self) -> Estimate:
        return self.forecast(1)

    def check(self, rows: int, likely_harm_fails: bool = False) -> Check:
        verdict = against_baseline(self.harm, self.tolerance, 0 if likely_harm_fails else self.noise)
        if verdict == "pass" and rows < self.fewest_rows:
            message = f"{self.message}, but {rows} row(s) are too few to pass on"
            return Check(self.gate, "inconclusive", message, needs=self.fewest_rows)
        if verdict != "inconclusive":
            return Check(self.gate, verdict, self.message)
        needs = needed_against_baseline(self.forecast, self.tolerance, self.noise, rows)
        return Check(self.gate, verdict, self.message, needs=needs)


def compare(run: Quality, old: Quality, context: QualityContext) -> tuple[list[Check], list[str]]:
    """The gates' verdicts, and any notices. Both runs have the same examples.

    The dense model is gated too: it has no pruning noise, so it tells a changed checkpoint from a changed recipe.
    """
    rows, limits = len(run.keys), context.limits
    drop, chance = limits.max_quality_drop, FALSE_ALARMS / context.items / context.looks / 2
    rest = chance / 2 if context.slices else chance

    # Pruning again leaves the dense model alone, so its gate adds no false alarm to that case.
    errors = context.errors(rest / OTHER_GATES, rows, OTHER_SPREAD)
    score = _score("max_quality_drop", run, run.pruned, old.pruned, drop, context.errors(chance, rows, SCORE_SPREAD))
    dense = _score("dense_quality_drop", run, run.dense, old.dense, drop, critical(chance))
    changes = [score]
    if run.pruned != replace(old.pruned, defects={name: old.pruned.defects[name] for name in run.pruned.defects}):
        changes += [_defect(name, run, old, limits.max_defect_increase, errors) for name in run.pruned.defects]
        changes.append(_length(run, old, limits.max_length_increase, errors))
    checks = [change.check(rows, context.likely_harm_fails) for change in changes]
    dense_check = dense.check(rows, context.likely_harm_fails)
    if not context.has_references and run.mode != "alone" and run.dense.outputs != old.dense.outputs:
        dense_check = dense_check if dense_check.verdict == "fail" else _references_changed(run)
    known = [name for name in run.losses.known if name in old.losses.known]
    losses = [_loss(name, run, old, limits.max_loss_increase, errors).check(rows) for name in known]
    all_held = len(losses) == len(LOSSES) and all(check.verdict == "pass" for check in (*losses, dense_check))
    risen = [check for check in losses if check.verdict == "fail"]
    if (before := fmean(old.pruned.score)) <= drop:
        checks[0] = _cannot_fail(run.metric, before, drop)

    # The losses are far less noisy than sampled text, so they settle what its gates leave open, and no more.
    notices = []
    if risen and score.harm.value > drop:
        checks = [Check(score.gate, "fail", score.message), *risen, *checks[1:]]
    elif risen and (checks[0].verdict != "pass" or context.weak_dense):
        checks += [_unanswered(check, run.title, context) for check in risen]
    elif risen:
        notices += [f"{check.message}, though {run.title} did not fall past its limit" for check in risen]
    elif context.same_decoding and all_held:
        checks = [
            *(_settled_by_losses(*pair, context.last_look) for pair in zip(changes, checks, strict=True)),
            *losses,
        ]
    checks[1:1] = [dense_check] * (run.mode != "alone")
    checks += _slices(run, old, context, rest) if context.slices else ()
    improved = against_baseline(shifted(score.harm, 0, -1), drop, score.noise) == "fail"
    if improved and all(check.verdict != "fail" for check in checks):
        metric, verb = run.metric, "fell" if run.metric.error_rate else "rose"
        better = f"{verb} from {metric.shown(before)} to {metric.shown(fmean(run.pruned.score))}"
        notices.append(f"the baseline is stale: {metric.label} {better}. Use --nash-update=all")
    return checks, notices


def _cannot_fail(metric: MetricScale, before: float, drop: float) -> Check:
    score, allowed = (units.score(value, metric.style) for value in (before, drop))
    message = f"the baseline's {metric.gated_title} is {score} and may fall by {allowed}, so this gate cannot fail"
    remedy = "store a baseline that scores more, with --nash-update=all, or lower max_quality_drop"
    return Check("max_quality_drop", "inconclusive", message, remedy=remedy)


def _references_changed(run: Quality) -> Check:
    """Two models that break alike would still agree."""
    message = f"the {run.names.dense} model's outputs, which serve as the references, are not the baseline's"
    remedy = "read them, with --nash-report=DIR, and store the baseline again, with --nash-update=all"
    return Check("dense_quality_drop", "inconclusive", message, remedy=remedy)


def _unanswered(risen: Check, title: str, context: QualityContext) -> Check:
    """A loss that clearly rose, beside a score that cannot show the rise to be harmless."""
    message = f"{risen.message}, and {title} cannot show that this does no harm"
    if context.likely_harm_fails:
        return replace(risen, message=message)
    return Check(risen.gate, "inconclusive", message, remedy="read the outputs, with --nash-report=DIR")


def _slices(run: Quality, old: Quality, context: QualityContext, chance: float) -> list[Check]:
    """A slice in which no score changed can raise no alarm, so only the others share the chance of one."""
    found, pairs = [], {name: (run.at(rows), old.at(rows)) for name, rows in context.slices.items()}
    for dense in (False,) if run.mode == "alone" else (False, True):
        parts = {name: [(part.dense if dense else part.pruned).score for part in pair] for name, pair in pairs.items()}
        changed = {name: scores for name, scores in parts.items() if scores[0] != scores[1]}
        for name, (new, stored) in changed.items():
            shared = (PLAIN_CHANCE if context.likely_harm_fails else chance) / len(changed)
            errors = context.errors(shared, len(new), 0 if dense else SCORE_SPREAD)
            title = f"slice {name}: " + f"{run.names.dense} " * dense + run.metric.label
            change = _fall("max_slice_drop", title, run.metric, new, stored, context.limits.max_slice_drop, errors)
            check = change.check(len(new))
            found.append((change.harm.value, replace(check, needs=check.needs and check.needs * len(parts))))
    return slices.gathered([check for _, check in sorted(found, key=lambda scored: -scored[0])], len(context.slices))


def _settled_by_losses(change: _Change, check: Check, last_look: bool) -> Check:
    harm = change.harm
    if check.verdict != "inconclusive" or check.remedy or harm.value > change.tolerance:
        return check
    if not last_look and harm.high > EARLY_PASS * change.tolerance:
        return check
    reason = "too noisy to decide alone; passed because the losses, which are less noisy, are within their limits"
    return Check(check.gate, "pass", f"{change.message}: {reason}")


def _score(gate: str, run: Quality, new: Scores, old: Scores, tolerance: float, errors: float) -> _Change:
    title = f"{run.names.dense} " * gate.startswith("dense") + run.metric.label
    if new.equals(old):
        message = f"{title} is {run.metric.shown(fmean(new.score))}, and every output is the same as the baseline's"
        return _Change(gate, message, _no_harm, tolerance, 0, MIN_IDENTICAL_ROWS)
    return _fall(gate, title, run.metric, new.score, old.score, tolerance, errors)


def _no_harm(times: float) -> Estimate:
    return Estimate(0, 0, 0)


def _fall(
    gate: str, title: str, metric: MetricScale, new: Values, old: Values, tolerance: float, errors: float
) -> _Change:
    before, after, harm = fmean(old), fmean(new), intervals.difference(old, new)
    change = harm(1) if metric.error_rate else shifted(harm(1), 0, -1)
    message = f"{title} {metric.shown_move(before, after)} {_bracket(change, tolerance, metric.style)}"
    fewest = 0 if intervals.is_binary(new, old) else MIN_RESAMPLED_ROWS
    return _Change(gate, message, harm, tolerance, errors * intervals.paired_error(new, old), fewest)


def _loss(name: str, run: Quality, old: Quality, share: float, errors: float) -> _Change:
    """Both tolerances are a share of the loss on the references, as the divergence can be near zero."""
    new, stored = run.losses.known[name], old.losses.known[name]
    harm, tolerance = intervals.mean_difference(new, stored), share * fmean(old.losses.known["reference"])
    span = f"{'rose' if harm.value > 0 else 'went'} from {fmean(stored):.3f} to {fmean(new):.3f} nats a word"
    message = f"{LOSSES[name].format(dense=run.names.dense)} {span} {_bracket(harm, tolerance)}"
    gate, noise = name if name == "divergence" else "reference_loss", errors * intervals.paired_error(new, stored)
    return _Change(gate, message, intervals.narrowing(harm), tolerance, noise, MIN_RESAMPLED_ROWS)


def _bracket(change: Estimate, tolerance: float, style: units.Style = "share") -> str:
    value, low, high, allowed = (units.change(each, style) for each in (change.value, *change.interval, tolerance))
    return f"({value}, 95% interval {low} to {high}; {allowed.removeprefix('+')} allowed)"


def _defect(name: str, run: Quality, old: Quality, tolerance: float, errors: float) -> _Change:
    new, stored = run.pruned.defects[name], old.pruned.defects[name]
    harm = _no_harm if new == stored else intervals.difference(new, stored)
    low, high = harm(1).interval
    span = "the same rows" if new == stored else f"95% interval {100 * low:+.0f} to {100 * high:+.0f} points"
    message = (
        f"{DEFECTS[name]} outputs went from {fmean(stored):.0%} to {fmean(new):.0%} "
        f"({span}; max_defect_increase allows {100 * tolerance:+g} points)"
    )
    return _Change(name, message, harm, tolerance, errors * intervals.paired_error(new, stored))


def _length(run: Quality, old: Quality, tolerance: float, errors: float) -> _Change:
    """Timing fixes the lengths, so a model that rambles shows only here."""
    if run.mode == "alone":
        factor = intervals.mean_ratio(run.pruned.tokens, old.pruned.tokens)
        span = f"from {fmean(old.pruned.tokens):.1f} to {fmean(run.pruned.tokens):.1f}"
    else:
        factor = intervals.change_of_ratio(run.pruned.tokens, run.dense.tokens, old.pruned.tokens, old.dense.tokens)
        span = f"from {old.length_ratio:.2f}x to {run.length_ratio:.2f}x the {run.names.dense} model's"
    harm = shifted(factor, -1)
    message = (
        f"output length in tokens went {span} "
        f"({harm.value:+.0%}, 95% interval {harm.low:+.0%} to {harm.high:+.0%}; "
        f"max_length_increase allows {tolerance:+.0%})"
    )
    return _Change("length", message, intervals.narrowing(harm), tolerance, errors * intervals.standard_error(harm))


def worst_rows(run: Quality, old: Quality | None) -> list[tuple[int, float, float]]:
    """The rows whose score fell, worst first, each with its score before and after.

    That is the pruned model's fall from the baseline, or else the dense model's. With no baseline, it is the fall from
    dense to pruned.
    """
    pairs = [(old.pruned, run.pruned), (old.dense, run.dense)] if old else [(run.dense, run.pruned)]
    for before, after in pairs:
        changes = [new - stored for stored, new in zip(before.score, after.score, strict=True)]
        if fallen := sorted((row for row, change in enumerate(changes) if change < 0), key=changes.__getitem__):
            return [(row, before.shown(row, run.metric), after.shown(row, run.metric)) for row in fallen]
    return []
