"""Scoring more rows for as long as a quality verdict needs them. Each planned stop to judge is a "look"."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_nash.core.check import Check
from pytest_nash.gate import absolute, must_pass, pairing, quality_baseline, quality_floor, slices, tool_calls
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.quality_baseline import QualityContext

MIN_COMPARED = 0.75  # the share of a first look's rows that a pass must have compared with the baseline


@dataclass(frozen=True)
class Look:
    """The rows scored so far, with what a model would score on them by guessing."""

    measurement: Measurement  # on every metric
    slice_names: Mapping[str, str]  # by each row's key
    majority: float | None = None  # the share of the commonest target
    chance: float | None = None  # the accuracy of a random answer
    output_tokens: Sequence[int] | None = None  # the candidate's for each row, if it counts them

    @property
    def run(self) -> Measurement:
        """The measurement on the first metric alone."""
        return self.measurement.on(self.measurement.metric)

    @property
    def weak(self) -> str | None:
        """The reason why the suite proves little, if it does."""
        return quality_floor.weak_reference(self.run, self.majority, self.chance)


@dataclass(frozen=True)
class LookPlan:
    """How many rows to score at each look, and what to compare them with."""

    looks: Sequence[int]  # the total rows scored by each look, capped at the size of the data
    old: Measurement | None  # the baseline's rows that the data still has
    context: QualityContext
    strict: bool = False
    for_baseline: bool = False  # any result may be stored, and so needs every row
    change_is_stored: bool = False  # a result that is red or better may be stored


@dataclass(frozen=True)
class Judgement:
    """The gates' verdicts at one look."""

    look: Look
    checks: list[Check]
    notices: list[str]
    compared: tuple[Measurement, Measurement] | None  # this run and the baseline, on the rows that both have
    limits: Sequence[absolute.Limit] = ()

    @property
    def metric_at_fault(self) -> str | None:
        """The name of the further metric that failed or, if no check failed, that needs review.

        It is None if the first metric is as much at fault, or if no metric is.
        """
        failed = [check for check in self.checks if check.verdict == "fail" and not check.review]
        for_review = [check for check in self.checks if check.review]
        names = [check.metric for check in failed or for_review]
        return names[0] if names and None not in names else None


def judge(measure: Callable[[int], Look], plan: LookPlan) -> Judgement:
    """Judge look after look, until one settles the verdict. `measure(n)` scores up to n rows in all."""
    planned = plan.looks[-1:] if plan.for_baseline else plan.looks
    earlier_failures: list[Check] = []
    for rows in planned:
        judgement = _judge_look(measure(rows), plan, is_last=rows == planned[-1])
        if _is_settled(judgement, plan):
            break
        earlier_failures = earlier_failures or _failures_on(rows, judgement)
    # A run that cannot be stored stops at its first failure. One that goes on for a baseline must still fail.
    if earlier_failures and not _failures_on(rows, judgement):
        return replace(judgement, checks=earlier_failures + judgement.checks)
    return judgement


def _failures_on(rows: int, judgement: Judgement) -> list[Check]:
    """Return a look's failed checks, with the number of its rows in their messages."""
    failed = [check for check in judgement.checks if check.verdict == "fail"]
    return [replace(check, message=f"on the first {rows:,} rows, {check.message}") for check in failed]


def _judge_look(look: Look, plan: LookPlan, is_last: bool) -> Judgement:
    run = look.run
    limits = plan.context.limits
    strict = plan.strict and is_last
    floors = quality_floor.floor_checks(run, limits, look.majority, strict, look.chance)
    absolute_limits = absolute.scores(run, limits, strict) if _has_real_score(run, plan) else []
    if limits.max_output_tokens:
        tokens = absolute.output_tokens(look.output_tokens, limits.max_output_tokens, strict)
        absolute_limits.append(absolute.reviewed(tokens, plan.context.decisive) if is_last else tokens)
    floors += [limit.check for limit in absolute_limits]
    if is_last:
        floors = [must_pass.advised(check, run, limits) for check in floors]
    floors += _other_metrics_floors(look, plan, strict)
    if tool_calls.METRIC not in (run.metric.name, *plan.context.other_limits):
        floors += tool_calls.against_reference(run, limits.min_retention, strict)
    now, old = pairing.paired(look.measurement, plan.old) if plan.old else (run, None)
    if plan.old is None or old is None or not old.keys:
        return Judgement(look, floors, [], None, absolute_limits)
    stored_rows = len(plan.old.keys)
    earlier_looks = sum(rows < stored_rows for rows in plan.looks[:-1])  # before the baseline's rows run out
    context = replace(
        plan.context,
        slices=slices.of([look.slice_names[key] for key in now.keys]),
        looks=1 + earlier_looks,
        last_look=is_last or len(old.keys) == stored_rows,
        last_rows=None if is_last else min(stored_rows, plan.looks[-1]),
        weak_reference=look.weak is not None,
    )
    checks, notices = quality_baseline.compare(now, old, context)
    checks += tool_calls.against_baseline(now, old, limits.max_defect_increase, context.decisive)
    return Judgement(look, floors + checks, notices, (now, old), absolute_limits)


def _has_real_score(run: Measurement, plan: LookPlan) -> bool:
    """Tell whether the score says anything. A lone model that is scored against its own outputs always scores 1."""
    if run.metric.name in plan.context.metrics_without_targets:
        return True
    return plan.context.has_targets or run.reference is not None or plan.old is not None


def _other_metrics_floors(look: Look, plan: LookPlan, strict: bool) -> list[Check]:
    """Check each further metric against the fixed limits that the suite sets for that metric."""
    found = []
    for name, limits in plan.context.other_limits.items():
        run = look.measurement.named(name)
        checks = quality_floor.floor_checks(run, limits, None, strict)
        if _has_real_score(run, plan):
            checks += [limit.check for limit in absolute.scores(run, limits, strict)]
        found += [replace(check, metric=name) for check in checks]
    return found


def _is_settled(judgement: Judgement, plan: LookPlan) -> bool:
    """Tell whether more rows would be of no use.

    A result that may be accepted as the baseline needs every row. A floor's failure cannot be accepted.
    """
    failed = [check for check in judgement.checks if check.verdict == "fail"]
    if any(check.floor for check in failed):
        return True
    if plan.change_is_stored and any(check.calls_for_a_baseline for check in judgement.checks):
        return False
    if failed:
        return True
    undecided = [check for check in judgement.checks if check.verdict == "inconclusive" and not check.remedy]
    if any(check.floor for check in undecided):
        return False
    if plan.old is None:
        return True
    if judgement.compared is None:
        return False
    now, old = judgement.compared
    if len(old.keys) < min(len(plan.old.keys), MIN_COMPARED * plan.looks[0]):
        return False  # too few of the rows scored so far are in the baseline
    gain = fmean(now.candidate.score) - fmean(old.candidate.score)
    if plan.change_is_stored and gain > plan.context.limits.max_quality_drop:
        return False  # more rows may show the model to be better
    has_every_stored_row = len(old.keys) == len(plan.old.keys)
    return has_every_stored_row or not undecided
