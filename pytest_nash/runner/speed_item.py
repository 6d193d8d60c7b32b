"""A `speed` item: read its baseline, have `measure.speed` measure and `gate.rounds` judge, and write the result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import Any

from pytest_nash.core import gates
from pytest_nash.core.check import Check
from pytest_nash.core.digest import digest
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.example import SILENCE
from pytest_nash.core.results import HeldTo, SpeedFigures, SpeedRow, Tracked
from pytest_nash.core.roles import Role, stored_pair
from pytest_nash.gate import absolute, baselines, intervals, rounds, speed, timed_limits
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.rounds import RoundPlan, TimedRounds
from pytest_nash.gate.speed import Lengths, Speed, SpeedContext
from pytest_nash.gate.speed_doubts import TimedWork
from pytest_nash.hardware.latency import Driver
from pytest_nash.inference.generate import Task
from pytest_nash.measure.placement import Place
from pytest_nash.measure.serving import ServingMeter
from pytest_nash.measure.speed import FREE_LENGTH_NOTICE, SpeedMeter, TimedModel, output_lengths, timing_alone
from pytest_nash.runner import corrections, services, timed_batch
from pytest_nash.runner.item import Item
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import CHAT, DECODING, STRATEGY, identify, stored_files
from pytest_nash.runner.stored import StoredFiles
from pytest_nash.runner.timed_batch import TimedBatch

# The provenance that can change the reference model's speed, besides its libraries.
REFERENCE_SPEED = {"prompt", "build", "pytest-nash", *CHAT, *STRATEGY, *DECODING}


def run(item: Item, driver: Driver) -> SpeedRow:
    """Time the item's models, gate them, and return its result."""
    suite = item.job.suite
    retried_before = services.retried_calls(item)
    hardware = item.environment.timed_hardware
    files = stored_files(item, _timing_signature(item))
    baseline, old, batch = _find_baseline(item, files)
    examples = batch.examples(item.first)
    identity = identify(item, files, examples, hardware)
    outdated = corrections.to_speed(item, identity, baseline, examples)
    if outdated:
        baseline = None
        old = None

    # Running each model also stops at non-finite logits, which timing would not see.
    predictions = [item.predictor.predict(model, Task.of(model, suite, batch.examples(model))) for model in item.models]
    identity = services.with_served_names(item, identity)
    first_predictions = predictions[0]  # the reference's or, without one, the candidate's
    candidate_predictions = predictions[-1]
    words = sum(prediction.words - 1 for prediction in candidate_predictions)  # `words` counts the end too
    if old and batch.matches_baseline:
        lengths = old.lengths
    else:
        lengths = output_lengths(item.first, item.candidate, first_predictions)
    candidate = TimedModel(item.candidate, batch.examples(item.candidate), max(lengths["pruned"]))
    reference = TimedModel(item.reference, examples, max(lengths["dense"])) if item.reference else None
    with timing_alone(suite, len(examples), item.settings.tf32):
        meter = SpeedMeter(candidate, reference, suite.decoding, item.environment.device, driver)
        work = TimedWork(
            old,
            words,
            has_like_rows=batch.matches_baseline,
            has_stand_ins=batch.has_stand_ins,
            rounds_decode_freely=meter.decodes_freely,
            has_timed_limits=any(getattr(item.limits, key) for key in timed_limits.TIMED),
            expects_text=any(example.targets != SILENCE for example in examples),
        )
        is_due = work.is_due or _replaces_format_1(item, baseline)
        plan = _plan(item, identity, baseline, work.comparable, lengths, is_due)
        timing = rounds.time_rounds(meter.more, plan, partial(meter.wait, plan.max_seconds))
        shortlist_gain = meter.projection_gain()
        limits, not_checked = _absolute_limits(item, len(examples), meter.candidate_place)

    now = replace(timing.speed, timed=[timed_batch.timed_row(example) for example in examples], words=words)
    checks = [limit.check for limit in limits] + timing.checks
    checks += work.checks(now, item.settings.strict, item.settings.decisive)

    figures = _figures(meter, timing, plan, limits)
    notices = [*timing.notices, *(entry.not_checked for entry in timing.rounds), not_checked, *meter.notices]
    if reference is None and not work.is_shorter:  # then no figure gains from shorter outputs
        notices = [notice for notice in notices if notice != FREE_LENGTH_NOTICE]
    notices += _limit_notices(item)
    notices += services.notices(item, retried_before)
    if reference:
        notices += _speedup_notices(item, now.speedup, shortlist_gain)
    if reference and shortlist_gain:
        figures["projection_gain"] = shortlist_gain.to_json()
    evidence = Evidence(
        checks,
        baseline.provenance if baseline else None,
        partial(_advice, timing),
        timing.storable,
        old_file=baseline.path if baseline else None,
        is_due=is_due,
        breakdown=work.breakdown,
        outdated=outdated,
    )
    content = baselines.document(now.summary(), identity.signature, identity.provenance, now.to_json())
    unless_stored = [speed.biased_clock_notice(old, item.limits)] if old else []
    result = conclude(item, identity, files, evidence, content, len(examples), notices, unless_stored)
    return {**result, **figures}


def _timing_signature(item: Item) -> dict[str, Any]:
    """Return the batch size and the hardware, which are a part of the item's signature."""
    hardware = item.environment.timed_hardware
    # A GPU's baseline without this key was timed with deterministic kernels, and would hide a slowdown.
    kernels = "default" if "gpu" in hardware else None
    return {"batch_size": item.job.suite.timed_batch(item.environment.effort), **hardware, "kernels": kernels}


def _find_baseline(item: Item, files: StoredFiles) -> tuple[Baseline | None, Speed | None, TimedBatch]:
    """Return the baseline, its rounds, and the batch to time.

    Format 1 can have several baselines. Prefer one whose rows the data still has, and then one with the usual batch.
    """
    usual = timed_batch.usual(item)
    found = []
    for baseline in files.applicable:
        old = baseline.parsed(Speed.from_json)
        found.append((baseline, old, timed_batch.like(item, baseline, old)))
    if not found:
        return None, None, usual

    def preference(entry: tuple[Baseline, Speed, TimedBatch]) -> tuple[bool, bool]:
        _, _, batch = entry
        return batch.matches_baseline, batch.keys == usual.keys

    return max(found, key=preference)


def _replaces_format_1(item: Item, baseline: Baseline | None) -> bool:
    return bool(item.settings.update and baseline and baseline.is_format_1)


def _plan(
    item: Item, identity: ItemIdentity, baseline: Baseline | None, old: Speed | None, lengths: Lengths, is_due: bool
) -> RoundPlan:
    """Return how to time the rounds, and what to compare them with."""
    settings = item.settings
    changed = set(baselines.differences(baseline.provenance, identity.provenance)) if baseline else set()
    context = SpeedContext(
        item.limits,
        settings.strict,
        changed=bool(changed) or item.lacks_a_fingerprint,
        reference_changed=bool(changed & {*REFERENCE_SPEED, *item.first.info.libraries}),
        decisive=settings.decisive,
        mode=item.job.mode,
    )
    return RoundPlan(
        lengths,
        old,
        context,
        for_baseline=settings.may_store(baseline is None or is_due),
        change_is_stored=settings.may_store(calls_for_a_baseline=True),
        max_seconds=item.job.suite.spec.timing.max_seconds,
    )


def _absolute_limits(item: Item, batch_size: int, place: Place) -> tuple[list[absolute.Limit], str | None]:
    """Measure latency, throughput and memory. Return the checks, and a notice if other load could not be seen."""
    limits = item.limits
    if not any(getattr(limits, key) for key in gates.keys("speed", "absolute")):
        return [], None
    suite = item.job.suite
    model = item.candidate
    examples = item.data.sample(suite, model, look=-1).examples
    shuffled = sorted(examples, key=lambda example: digest(example.key))
    inputs = [example.asked for example in shuffled]
    concurrency = suite.spec.timing.concurrency
    streams = limits.max_p95_first_token is not None
    meter = ServingMeter(model, inputs, suite.decoding, item.environment.device, place, concurrency, streams)
    found = timed_limits.serving(meter, limits, batch_size, item.settings.strict, suite.spec.timing.max_seconds)
    return [absolute.reviewed(limit, item.settings.decisive) for limit in found], meter.not_checked


def _limit_notices(item: Item) -> Iterator[str]:
    """Yield what `max_memory` leaves out, and a notice if `timing.concurrency` has no limit to apply to."""
    has_timed_limit = any(getattr(item.limits, key) for key in timed_limits.TIMED)
    if item.job.suite.spec.timing.concurrency > 1 and not has_timed_limit:
        yield f"timing.concurrency has no effect, as `gates` has none of {', '.join(timed_limits.TIMED)}"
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
    """Return the figures in a speed item's result."""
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
    # A rise in latency by x is a fall in rounds a second by 1 - 1 / (1 + x).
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
    seconds_per_round = fmean(entry.cost for entry in timing.rounds)
    return f"raise timing.max_seconds to about {needs * seconds_per_round:.0f}"
