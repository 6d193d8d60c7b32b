"""Scoring more rows, at a few planned looks, for as long as a quality verdict needs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_nash.core.results import Check
from pytest_nash.gate import absolute, quality_baseline, quality_floor, slices
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.gate.quality_record import Quality


@dataclass(frozen=True)
class Measured:
    """The rows scored so far."""

    run: Quality
    slice_names: Mapping[str, str]  # by each row's key
    majority: float | None = None
    chance: float | None = None

    @property
    def weak(self) -> str | None:
        return quality_floor.weak_reference(self.run, self.majority, self.chance)


@dataclass(frozen=True)
class LookPlan:
    looks: Sequence[int]  # the rows scored by each, as far as the data has them
    old: Quality | None
    context: QualityContext
    strict: bool = False
    for_baseline: bool = False  # any result may be stored, and so needs every row
    failure_is_stored: bool = False


@dataclass(frozen=True)
class Judgement:
    measured: Measured
    checks: list[Check]
    notices: list[str]
    compared: tuple[Quality, Quality] | None  # this run and the baseline, on the rows that both have
    limits: Sequence[absolute.Limit] = ()


def judge(measure: Callable[[int], Measured], plan: LookPlan) -> Judgement:
    """`measure` scores as many rows as it is told, the earlier ones among them."""
    for rows in plan.looks[-1:] if plan.for_baseline else plan.looks:
        judgement = _look(measure(rows), plan, last=rows == plan.looks[-1])
        if _settled(judgement, plan):
            break
    return judgement


def _look(measured: Measured, plan: LookPlan, last: bool) -> Judgement:
    run, limits = measured.run, plan.context.limits
    floors = quality_floor.floor_checks(run, limits, measured.majority, plan.strict and last, measured.chance)
    # A lone model that is scored against its own outputs has 1, whatever it writes.
    scored = plan.context.has_references or run.mode != "alone" or plan.old is not None
    held = absolute.scores(run, limits, plan.strict and last) if scored else []
    floors += [limit.check for limit in held]
    if plan.old is None:
        return Judgement(measured, floors, [], None, held)
    old = plan.old.only(run.keys)
    now = run.only(old.keys)
    context = replace(
        plan.context,
        slices=slices.of([measured.slice_names[key] for key in now.keys]),
        looks=1 + sum(rows < len(plan.old.keys) for rows in plan.looks[:-1]),
        last_look=last or len(old.keys) == len(plan.old.keys),
        weak_dense=measured.weak is not None,
    )
    checks, notices = quality_baseline.compare(now, old, context)
    return Judgement(measured, [*floors, *checks], notices, (now, old), held)


def _settled(judgement: Judgement, plan: LookPlan) -> bool:
    """A failure that may be accepted as the baseline needs every row. One of a floor cannot be accepted."""
    if failed := [check for check in judgement.checks if check.verdict == "fail"]:
        return not plan.failure_is_stored or any(check.floor for check in failed)
    stored_rows_left = bool(plan.old and judgement.compared and len(judgement.compared[1].keys) < len(plan.old.keys))
    return not any(
        check.verdict == "inconclusive" and not check.remedy and (check.floor or stored_rows_left)
        for check in judgement.checks
    )
