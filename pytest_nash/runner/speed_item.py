"""A `speed` item: read its baseline, have `speed` measure and `gate.rounds` judge, and write up the result."""

from functools import partial
from statistics import fmean, median

from pytest_nash.core.digest import digest
from pytest_nash.core.results import Check, Estimate, SpeedFigures, SpeedRow, Tracked
from pytest_nash.gate import absolute, baselines, intervals, rounds, speed
from pytest_nash.gate.rounds import RoundPlan, TimedRounds
from pytest_nash.gate.speed import Speed, SpeedContext
from pytest_nash.gate.verdict import Evidence
from pytest_nash.hardware.latency import Driver
from pytest_nash.inference.generate import Task
from pytest_nash.measure.placement import Place
from pytest_nash.measure.serving import ServingMeter
from pytest_nash.measure.speed import SpeedMeter, output_lengths, timed_examples, timing_alone
from pytest_nash.runner import corrections
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import DECODING, STRATEGY, identify

# The provenance that can change the dense model's speed, besides its libraries.
DENSE_SPEED = {"prompt", "pytest-nash", *STRATEGY, *DECODING}


def run(item: Item, driver: Driver) -> SpeedRow:
    suite, hardware = item.job.suite, item.environment.timed_hardware
    size = suite.timed_batch(item.environment.effort)
    for_dense = timed_examples(item.data.sample(suite, item.first).examples, size)
    # A GPU's baseline without this key was timed with deterministic kernels, and would hide a slowdown.
    kernels = "default" if "gpu" in hardware else None
    identity = identify(item, for_dense, {"batch_size": size, **hardware, "kernels": kernels}, hardware)
    old = baselines.read(identity.baseline_file, identity.signature, Speed.from_json)
    outdated = corrections.to_speed(item, identity, old, for_dense)
    old = None if outdated else old
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()

    models = item.models
    batches = [timed_examples(item.data.sample(suite, model).examples, size) for model in models]
    # This also stops at non-finite logits, as timing looks at none.
    [predictions, *_] = [
        item.predictor.predict(model, Task.of(model, suite, batch))
        for model, batch in zip(models, batches, strict=True)
    ]
    lengths = old.measured.lengths if old else output_lengths(item.first, models[-1], predictions)
    plan = _plan(item, lengths, old.measured if old else None, changed)
    with timing_alone(suite, size, item.settings.tf32):
        steps = max(lengths["dense"]), max(lengths["pruned"])
        meter = SpeedMeter(models, batches, steps, suite.decoding, item.environment.device, driver)
        timing = rounds.time_rounds(meter.more, plan, partial(meter.wait, plan.max_seconds))
        gain = meter.projection_gain()
        limits, not_checked = _absolute_limits(item, size, meter.places[-1])

    figures = _figures(meter, timing, plan)
    figures["limits"] = {limit.check.gate: limit.to_json() for limit in limits}
    notices = [*timing.notices, *(entry.not_checked for entry in timing.rounds), not_checked, *meter.notices]
    if item.limits.max_memory and not models[-1].info.in_process:
        notices.append("max_memory counts the resident memory of the model's processes, and no GPU's")
    if item.limits.max_memory and item.strategy:
        notices.append("max_memory counts the model's memory, and none that the strategy holds, such as an embedder's")
    if gain and item.job.mode != "alone":
        figures["projection_gain"] = gain.to_json()
        rest = timing.speed.speedup.value / gain.value
        notices.append(f"of the speedup, {_shown(gain)} is the shortlist's and {rest:.2f}x is not")
    notices.append(_short_of_target(item.job, timing.speed.speedup))
    checks = [*(limit.check for limit in limits), *timing.checks]
    evidence = Evidence(
        checks, old.provenance if old else None, partial(_advice, timing), timing.storable, outdated=outdated
    )
    return {**conclude(item, identity, evidence, timing.speed.to_json(), size, notices), **figures}


def _short_of_target(job: Job, speedup: Estimate) -> str | None:
    target = job.recipe.goal.speedup if job.recipe else None
    if target is None or speedup.high >= target:
        return None
    return (
        f"the speedup is {_shown(speedup)}, short of --nash-target-speedup={target:g}, which is a prediction. "
        "Raise the target, and set min_speedup to gate it"
    )


def _shown(factor: Estimate) -> str:
    return f"{factor.value:.2f}x ({factor.low:.2f}x to {factor.high:.2f}x)"


def _absolute_limits(item: Item, size: int, place: Place) -> tuple[list[absolute.Limit], str | None]:
    """And why load could not be checked meanwhile, if it could not."""
    limits, suite, model, strict = item.limits, item.job.suite, item.models[-1], item.settings.strict
    if not (limits.max_p95_latency or limits.min_throughput or limits.max_memory):
        return [], None
    examples = item.data.sample(suite, model, look=-1).examples
    inputs = [example.asked for example in sorted(examples, key=lambda example: digest(example.key))]
    distinct = len(inputs) if item.strategy else len(set(inputs))
    meter, found = ServingMeter(model, inputs, suite.decoding, item.environment.device, place), []
    timed = ("max_p95_latency", limits.max_p95_latency, 1), ("min_throughput", limits.min_throughput, size)
    for key, limit, rows in timed:
        if limit:
            plan = absolute.CallPlan(key, limit, rows, distinct, strict, suite.spec.timing.max_seconds)
            found.append(absolute.time_calls(partial(meter.calls, rows), plan))
    if limits.max_memory:
        found.append(absolute.memory(*meter.memory(size), limits.max_memory, strict))
    return found, meter.not_checked


def _plan(item: Item, lengths: dict[str, list[int]], old: Speed | None, changed: set[str]) -> RoundPlan:
    settings, dense = item.settings, item.first.info
    may_have_changed = dense.fingerprint is None or item.source.model().info.fingerprint is None
    context = SpeedContext(
        item.limits,
        settings.strict,
        item.job.peers,
        changed=bool(changed) or may_have_changed,
        dense_changed=bool(changed & {*DENSE_SPEED, *dense.libraries}),
        decisive=settings.decisive,
        mode=item.job.mode,
    )
    return RoundPlan(lengths, old, context, settings.may_store(old is None), item.job.suite.spec.timing.max_seconds)


def _figures(meter: SpeedMeter, timing: TimedRounds, plan: RoundPlan) -> SpeedFigures:
    now, alone, tracked = timing.speed, plan.context.mode == "alone", _tracked(timing.speed, plan)
    unchecked = sum(entry.not_checked is not None for entry in timing.rounds)
    peaks = meter.dense.peak_memory, meter.pruned.peak_memory
    return {
        "speedup": None if alone else now.speedup.to_json(),
        "change": intervals.median_ratio(now.pruned, plan.old.pruned, speed.LEVEL).to_json() if plan.old else None,
        "latency_s": {"dense": median(now.dense), "pruned": median(now.pruned)},
        "latency_interval_s": {
            "dense": intervals.median(now.dense, speed.LEVEL).interval,
            "pruned": intervals.median(now.pruned, speed.LEVEL).interval,
        },
        "seconds": {"dense": now.dense, "pruned": now.pruned},
        "peak_memory_bytes": {"dense": peaks[0], "pruned": peaks[1]} if any(peaks) else None,
        "tracked": tracked,
        "held_to": {
            "baseline": median(plan.old.pruned) if plan.old and alone else tracked["baseline"],
            "floor": plan.context.limits.min_speedup,
        },
        "rounds": {"run": len(timing.rounds), "quiet": timing.quiet - unchecked},
        "flags": [*([] if timing.storable else ["busy"]), *(["not_checked"] if unchecked else [])],
    }


def _tracked(now: Speed, plan: RoundPlan) -> Tracked:
    """Higher is better."""
    limits, alone = plan.context.limits, plan.context.mode == "alone"

    def figure(run: Speed) -> float:
        return 1 / median(run.pruned) if alone else run.speedup.value

    value, before = figure(now), figure(plan.old) if plan.old else None
    share = 1 - 1 / (1 + limits.max_latency_increase) if alone else limits.max_slowdown
    return Tracked(
        title="rounds a second" if alone else "speedup", value=value, baseline=before, tolerance=share * value
    )


def _advice(timing: TimedRounds, undecided: list[Check]) -> str:
    needs = max(check.needs or 0 for check in undecided)
    if needs > speed.LOOKS[-1] or timing.busy:
        return f"time on a steadier machine: this one would need about {needs:,} quiet rounds"
    seconds = fmean(entry.dense + entry.pruned for entry in timing.rounds)
    return f"raise timing.max_seconds to about {needs * seconds:.0f}"
