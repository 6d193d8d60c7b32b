"""A `speed` item: read its baseline, have `measure.speed` measure and `gate.rounds` judge, and write the result."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean, median

from pytest_nash.core import gates
from pytest_nash.core.digest import digest
from pytest_nash.core.example import Example
from pytest_nash.core.model import Model
from pytest_nash.core.results import Check, Estimate, HeldTo, SpeedFigures, SpeedRow, Tracked
from pytest_nash.core.roles import Role, stored_pair
from pytest_nash.gate import absolute, baselines, intervals, rounds, speed
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.rounds import RoundPlan, TimedRounds
from pytest_nash.gate.speed import Lengths, Speed, SpeedContext
from pytest_nash.hardware.latency import Driver
from pytest_nash.inference.generate import Prediction, Task
from pytest_nash.measure.placement import Place
from pytest_nash.measure.serving import ServingMeter
from pytest_nash.measure.speed import SpeedMeter, TimedModel, output_lengths, timed_examples, timing_alone
from pytest_nash.runner import corrections
from pytest_nash.runner.item import Item
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import DECODING, STRATEGY, identify

# The provenance that can change the reference model's speed, besides its libraries.
REFERENCE_SPEED = {"prompt", "pytest-nash", *STRATEGY, *DECODING}


def run(item: Item, driver: Driver) -> SpeedRow:
    suite = item.job.suite
    examples = _batch(item, item.first)
    identity = _identify(item, examples)
    old = baselines.read(identity.baseline_file, identity.signature, Speed.from_json)
    outdated = corrections.to_speed(item, identity, old, examples)
    if outdated:
        old = None

    # Running each model also stops at non-finite logits, which timing would not see.
    predictions = [_predictions(item, model) for model in item.models]
    lengths = old.measured.lengths if old else output_lengths(item.first, item.candidate, predictions[0])
    plan = _plan(item, identity, old, lengths)
    candidate = _timed_model(item, item.candidate, lengths["pruned"])
    reference = _timed_model(item, item.reference, lengths["dense"]) if item.reference else None
    with timing_alone(suite, len(examples), item.settings.tf32):
        meter = SpeedMeter(candidate, reference, suite.decoding, item.environment.device, driver)
        timing = rounds.time_rounds(meter.more, plan, partial(meter.wait, plan.max_seconds))
        gain = meter.projection_gain()
        limits, not_checked = _absolute_limits(item, len(examples), meter.candidate_place)

    figures = _figures(meter, timing, plan, limits)
    notices = [*timing.notices, *(entry.not_checked for entry in timing.rounds), not_checked, *meter.notices]
    notices += _memory_notices(item)
    if reference:
        notices += _speedup_notices(item, timing.speed.speedup, gain)
    if reference and gain:
        figures["projection_gain"] = gain.to_json()
    checks = [limit.check for limit in limits] + timing.checks
    evidence = Evidence(
        checks, old.provenance if old else None, partial(_advice, timing), timing.storable, outdated=outdated
    )
    result = conclude(item, identity, evidence, timing.speed.to_json(), len(examples), notices)
    return {**result, **figures}


def _batch(item: Item, model: Model) -> list[Example]:
    """Return the examples that are timed, with this model's prompt."""
    suite = item.job.suite
    return timed_examples(item.data.sample(suite, model).examples, suite.timed_batch(item.environment.effort))


def _predictions(item: Item, model: Model) -> list[Prediction]:
    return item.predictor.predict(model, Task.of(model, item.job.suite, _batch(item, model)))


def _timed_model(item: Item, model: Model, lengths: list[int]) -> TimedModel:
    return TimedModel(model, _batch(item, model), steps=max(lengths))


def _identify(item: Item, examples: list[Example]) -> ItemIdentity:
    """Return the item's identity. The batch size and the hardware are a part of its signature."""
    hardware = item.environment.timed_hardware
    # A GPU's baseline without this key was timed with deterministic kernels, and would hide a slowdown.
    kernels = "default" if "gpu" in hardware else None
    return identify(item, examples, {"batch_size": len(examples), **hardware, "kernels": kernels}, hardware)


def _plan(item: Item, identity: ItemIdentity, old: Baseline[Speed] | None, lengths: Lengths) -> RoundPlan:
    settings = item.settings
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()
    may_have_changed = None in (item.first.info.fingerprint, item.source.model().info.fingerprint)
    context = SpeedContext(
        item.limits,
        settings.strict,
        item.job.peers,
        changed=bool(changed) or may_have_changed,
        reference_changed=bool(changed & {*REFERENCE_SPEED, *item.first.info.libraries}),
        decisive=settings.decisive,
        mode=item.job.mode,
    )
    return RoundPlan(
        lengths,
        old.measured if old else None,
        context,
        for_baseline=settings.may_store(new_or_failing=old is None),
        max_seconds=item.job.suite.spec.timing.max_seconds,
    )


def _absolute_limits(item: Item, size: int, place: Place) -> tuple[list[absolute.Limit], str | None]:
    """Measure latency, throughput and memory. Return the checks, and a notice if other load could not be seen."""
    limits = item.limits
    if not any(getattr(limits, key) for key in gates.keys("speed", "absolute")):
        return [], None
    suite = item.job.suite
    model = item.candidate
    examples = item.data.sample(suite, model, look=-1).examples
    shuffled = sorted(examples, key=lambda example: digest(example.key))
    inputs = [example.asked for example in shuffled]
    meter = ServingMeter(model, inputs, suite.decoding, item.environment.device, place)
    found = absolute.serving(meter, limits, size, item.settings.strict, suite.spec.timing.max_seconds)
    return found, meter.not_checked


def _memory_notices(item: Item) -> Iterator[str]:
    """Yield what `max_memory` leaves out."""
    if not item.limits.max_memory:
        return
    if not item.candidate.info.in_process:
        yield "max_memory counts the resident memory of the model's processes, and no GPU's"
    if item.strategy:
        yield "max_memory counts the model's memory, and none that the strategy holds, such as an embedder's"


def _speedup_notices(item: Item, speedup: Estimate, shortlist_gain: Estimate | None) -> Iterator[str]:
    """Yield a shortlist's part of the speedup, and a notice if the speedup is short of its target."""
    if shortlist_gain:
        rest = speedup.value / shortlist_gain.value
        yield f"of the speedup, {_shown(shortlist_gain)} is the shortlist's and {rest:.2f}x is not"
    target = item.job.recipe.goal.speedup if item.job.recipe else None
    if target is not None and speedup.high < target:
        yield (
            f"the speedup is {_shown(speedup)}, short of --nash-target-speedup={target:g}, which is a prediction. "
            "Raise the target, and set min_speedup to gate it"
        )


def _shown(factor: Estimate) -> str:
    return f"{factor.value:.2f}x ({factor.low:.2f}x to {factor.high:.2f}x)"


def _figures(meter: SpeedMeter, timing: TimedRounds, plan: RoundPlan, limits: list[absolute.Limit]) -> SpeedFigures:
    now = timing.speed
    seconds = stored_pair(now.reference, now.candidate)
    workloads = stored_pair(meter.reference, meter.candidate)
    peaks: dict[Role, int | None] = {role: workload.peak_memory for role, workload in workloads.items()}
    change = intervals.median_ratio(now.candidate, plan.old.candidate, speed.LEVEL) if plan.old else None
    unchecked = sum(entry.not_checked is not None for entry in timing.rounds)
    flags = []
    if not timing.storable:
        flags.append("busy")
    if unchecked:
        flags.append("not_checked")
    return {
        "speedup": now.speedup.to_json() if now.reference else None,
        "change": change.to_json() if change else None,
        "latency_s": {role: median(times) for role, times in seconds.items()},
        "latency_interval_s": {role: intervals.median(times, speed.LEVEL).interval for role, times in seconds.items()},
        "seconds": seconds,
        "peak_memory_bytes": peaks if any(peaks.values()) else None,
        "tracked": _tracked(now, plan),
        "held_to": _held_to(plan),
        "rounds": {"run": len(timing.rounds), "quiet": timing.quiet - unchecked},
        "flags": flags,
        "limits": {limit.check.gate: limit.to_json() for limit in limits},
    }


def _held_to(plan: RoundPlan) -> HeldTo:
    """Return the baseline's speedup or, for one model alone, its latency, and the floor under the speedup."""
    baseline = None
    if plan.old:
        baseline = plan.old.speedup.value if plan.old.reference else median(plan.old.candidate)
    return {"baseline": baseline, "floor": plan.context.limits.min_speedup}


def _tracked(now: Speed, plan: RoundPlan) -> Tracked:
    """Return the figure that the history follows, where higher is better: the speedup, or the rounds a second."""

    def figure(run: Speed) -> float:
        return run.speedup.value if run.reference else 1 / median(run.candidate)

    limits = plan.context.limits
    share = limits.max_slowdown if now.reference else 1 - 1 / (1 + limits.max_latency_increase)
    value = figure(now)
    return Tracked(
        title="speedup" if now.reference else "rounds a second",
        value=value,
        baseline=figure(plan.old) if plan.old else None,
        tolerance=share * value,
    )


def _advice(timing: TimedRounds, undecided: list[Check]) -> str:
    """Say how to get the rounds that these undecided gates need."""
    needs = max(check.needs or 0 for check in undecided)
    if needs > speed.LOOKS[-1] or timing.busy:
        return f"time on a steadier machine: this one would need about {needs:,} quiet rounds"
    seconds = fmean(entry.cost for entry in timing.rounds)
    return f"raise timing.max_seconds to about {needs * seconds:.0f}"
