"""A `speed` item: read its baseline, have `speed` measure and `gate.rounds` judge, and write up the result."""

from functools import partial
from statistics import fmean, median

from pytest_nash.core.results import Check, SpeedFigures, SpeedRow
from pytest_nash.gate import baselines, intervals, rounds, speed
from pytest_nash.gate.rounds import RoundPlan, Timing
from pytest_nash.gate.speed import Speed, SpeedContext
from pytest_nash.gate.verdict import Evidence
from pytest_nash.hardware.latency import Driver
from pytest_nash.runner.generate import Task
from pytest_nash.runner.item import Item
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import DECODING, identify
from pytest_nash.runner.speed import SpeedMeter, output_lengths, timed_examples, timing_alone

# The provenance that can change the dense model's speed, besides its libraries.
DENSE_SPEED = {"prompt", "strategy_inputs", "pytest-nash", *DECODING}


def run(item: Item, driver: Driver) -> SpeedRow:
    suite, hardware = item.job.suite, item.environment.timed_hardware
    size = suite.timed_batch(item.environment.effort)
    for_dense = timed_examples(item.data.sample(suite, item.dense).examples, size)
    identity = identify(item, for_dense, {"batch_size": size, **hardware}, hardware)
    old = baselines.read(identity.baseline_file, identity.signature, Speed.from_json)
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()

    candidate = item.source.model()
    for_candidate = timed_examples(item.data.sample(suite, candidate).examples, size)
    predictions = item.predictor.predict(item.dense, Task.of(item.dense, suite, for_dense), "dense")
    # This stops at non-finite logits, as timing looks at none.
    item.predictor.predict(candidate, Task.of(candidate, suite, for_candidate), "pruned")
    lengths = old.measured.lengths if old else output_lengths(item.dense, candidate, predictions)
    plan = _plan(item, lengths, old.measured if old else None, changed)
    with timing_alone(suite, size):
        steps = max(lengths["dense"]), max(lengths["pruned"])
        work = (item.dense, candidate), (for_dense, for_candidate), steps, suite.decoding
        meter = SpeedMeter(*work, item.environment.device, driver)
        timing = rounds.time_rounds(meter.more, plan, partial(meter.wait, plan.max_seconds))
        gain = meter.projection_gain()

    figures = _figures(meter, timing, plan)
    notices = [*timing.notices, *(entry.not_checked for entry in timing.rounds), *meter.notices]
    if gain:
        figures["projection_gain"] = gain.to_json()
        share, rest = (
            f"{gain.value:.2f}x ({gain.low:.2f}x to {gain.high:.2f}x)",
            timing.speed.speedup.value / gain.value,
        )
        notices.append(f"of the speedup, {share} is the shortlist's and {rest:.2f}x is not")
    evidence = Evidence(timing.checks, old.provenance if old else None, partial(_advice, timing), timing.storable)
    return {**conclude(item, identity, evidence, timing.speed.to_json(), size, notices), **figures}


def _plan(item: Item, lengths: dict[str, list[int]], old: Speed | None, changed: set[str]) -> RoundPlan:
    settings, dense = item.settings, item.dense.info
    may_have_changed = dense.fingerprint is None or item.source.model().info.fingerprint is None
    context = SpeedContext(
        item.limits,
        settings.strict,
        item.job.peers,
        changed=bool(changed) or may_have_changed,
        dense_changed=bool(changed & {*DENSE_SPEED, *dense.libraries}),
        decisive=settings.decisive,
    )
    return RoundPlan(lengths, old, context, settings.may_store(old is None), item.job.suite.spec.timing.max_seconds)


def _figures(meter: SpeedMeter, timing: Timing, plan: RoundPlan) -> SpeedFigures:
    now, limits, before = timing.speed, plan.context.limits, plan.old.speedup.value if plan.old else None
    unchecked = sum(entry.not_checked is not None for entry in timing.rounds)
    peaks = meter.dense.peak_memory, meter.pruned.peak_memory
    return {
        "speedup": now.speedup.to_json(),
        "latency_s": {"dense": median(now.dense), "pruned": median(now.pruned)},
        "latency_interval_s": {
            "dense": intervals.median(now.dense, speed.LEVEL).interval,
            "pruned": intervals.median(now.pruned, speed.LEVEL).interval,
        },
        "seconds": {"dense": now.dense, "pruned": now.pruned},
        "peak_memory_bytes": {"dense": peaks[0], "pruned": peaks[1]} if any(peaks) else None,
        "tracked": {
            "title": "speedup",
            "value": now.speedup.value,
            "baseline": before,
            "tolerance": limits.max_slowdown * now.speedup.value,
        },
        "held_to": {"baseline": before, "floor": limits.min_speedup},
        "rounds": {"run": len(timing.rounds), "quiet": timing.quiet - unchecked},
        "flags": [*([] if timing.storable else ["busy"]), *(["not_checked"] if unchecked else [])],
    }


def _advice(timing: Timing, undecided: list[Check]) -> str:
    needs = max(check.needs or 0 for check in undecided)
    if needs > speed.LOOKS[-1] or timing.busy:
        return f"time on a steadier machine: this one would need about {needs:,} quiet rounds"
    seconds = fmean(entry.dense + entry.pruned for entry in timing.rounds)
    return f"raise timing.max_seconds to about {needs * seconds:.0f}"
