"""A `speed` item: time both models in turn, for as many rounds as a verdict needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import fmean, median
from typing import Any

import torch

from pytest_nash.backends import generation
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import say, track
from pytest_nash.core.results import Check, Estimate, Output, Result, Round
from pytest_nash.gate import baselines, intervals, rounds, speed
from pytest_nash.gate.rounds import RoundPlan, Timing
from pytest_nash.gate.speed import Speed, SpeedContext
from pytest_nash.gate.verdict import Evidence
from pytest_nash.hardware import latency, memory
from pytest_nash.hardware.device import whole_machine
from pytest_nash.hardware.latency import Driver, Work
from pytest_nash.runner.cache_keys import LIBRARIES
from pytest_nash.runner.job import Job
from pytest_nash.runner.result import DECODING, conclude, describe
from pytest_nash.runner.session import Contender, Session
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema.suite import Suite

GAIN_ROUNDS = 10
MAX_WAIT_S = 30.0  # for a busy machine, at each attempt
# The provenance that can change it.
DENSE_SPEED = {
    "prompt",
    "strategy_inputs",
    "pytest-nash",
    "ctranslate2",
    *LIBRARIES,
    *DECODING,
}


def timed_rows(session: Session, suite: Suite) -> list[int]:
    """One batch of the scored examples, around the median length. No prompt or model changes the choice."""
    examples, count = session.sample(suite, session.dense).examples, suite.timed_batch(session.effort)
    by_size = sorted(range(len(examples)), key=lambda i: examples[i].size)
    start = max(0, (len(examples) - count) // 2)
    return [by_size[(start + i) % len(examples)] for i in range(count)]


def run(session: Session, job: Job, driver: Driver) -> Result:
    suite, settings = job.suite, session.settings
    rows = timed_rows(session, suite)

    def timed(contender: Contender) -> list[Example]:
        examples = session.sample(suite, contender).examples
        return [examples[row] for row in rows]

    dense = session.dense
    identity = describe(session, job, timed(dense), {"batch_size": len(rows)} | session.timed_hardware)
    old = baselines.read(identity.baseline_file, identity.signature, Speed.from_json)
    before = old.measured if old else None
    pruned = session.pruned(suite, job.goal)
    outputs = [reading.output for reading in session.readings(dense, suite, timed(dense))]
    session.readings(pruned, suite, timed(pruned))  # which stops at non-finite logits, as timing looks at none
    lengths = before.lengths if before else _lengths(dense, pruned, outputs)
    limits = session.limits(suite)
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()
    context = SpeedContext(
        limits, settings.strict, job.peers, bool(changed), bool(changed & DENSE_SPEED), settings.decisive
    )
    plan = RoundPlan(lengths, before, context, settings.may_store(before is None), suite.spec.timing.max_seconds)

    def warmed_up(contender: Contender, side: str) -> tuple[Work, int | None]:
        inputs = session.tokenize(contender, suite, timed(contender)).tokens
        return _warmed_up(session, contender.checkpoint.model, inputs, max(lengths[side]), suite.decoding)

    with whole_machine(), _whole_batch(len(rows), suite):
        (slow, dense_peak), (fast, pruned_peak) = warmed_up(dense, "dense"), warmed_up(pruned, "pruned")
        pairs = latency.paired_rounds(slow, fast, session.device, driver)

        def more(count: int) -> list[Round]:
            return [next(pairs) for _ in track(range(count), "timing")]

        def wait() -> bool:
            seconds = min(MAX_WAIT_S, plan.max_seconds)
            say(f"  the machine is busy; waiting up to {seconds:g} s to time again")
            return latency.wait_until_quiet(session.device, seconds)

        timing = rounds.time_rounds(more, plan, wait)
        gain = pruned.unlisted and _gain(warmed_up(pruned.unlisted, "pruned")[0], fast, session.device)
    now = timing.speed
    unchecked = [entry.not_checked for entry in timing.rounds if entry.not_checked]
    sides = {"dense": now.dense, "pruned": now.pruned}
    figures = {
        "speedup": now.speedup.to_json(),
        "latency_s": {side: median(seconds) for side, seconds in sides.items()},
        "latency_interval_s": {
            side: intervals.median(seconds, speed.LEVEL).interval for side, seconds in sides.items()
        },
        "seconds": sides,
        "peak_memory_bytes": {"dense": dense_peak, "pruned": pruned_peak} if dense_peak else None,
        "tracked": {
            "title": "speedup",
            "value": now.speedup.value,
            "baseline": before.speedup.value if before else None,
            "tolerance": limits.max_slowdown * now.speedup.value,
        },
        "held_to": {"baseline": before.speedup.value if before else None, "floor": limits.min_speedup},
        "rounds": {"run": len(timing.rounds), "quiet": timing.quiet - len(unchecked)},
        "flags": [*([] if timing.storable else ["busy"]), *(["not_checked"] if unchecked else [])],
    }
    notices = [*timing.notices, *unchecked[:1]]
    if gain:
        figures["projection_gain"] = gain.to_json()
        share = f"{gain.value:.2f}x ({gain.low:.2f}x to {gain.high:.2f}x)"
        notices = [
            *notices,
            f"of the speedup, {share} is the shortlist's and {now.speedup.value / gain.value:.2f}x is not",
        ]
    evidence = Evidence(timing.checks, old.provenance if old else None, partial(_advice, timing), timing.storable)
    return conclude(session, job, identity, evidence, measured=now.to_json(), figures=figures, notices=notices)


def _advice(timing: Timing, undecided: list[Check]) -> str:
    needs = max(check.needs or 0 for check in undecided)
    if needs > speed.LOOKS[-1] or timing.busy:
        return f"time on a steadier machine: this one would need about {needs:,} quiet rounds"
    return f"raise timing.max_seconds to about {needs * fmean(own.dense + own.pruned for own in timing.rounds):.0f}"


def _warmed_up(
    session: Session, model: Any, inputs: Sequence[torch.Tensor], steps: int, decoding: Decoding
) -> tuple[Work, int | None]:
    """The work, run once, and its peak memory. That includes what the runtime packs; CTranslate2's cannot be seen."""
    with nullcontext(lambda: None) if session.settings.runtime == "ctranslate2" else memory.watching(model) as peak:
        work = generation.fixed_length_work(session.runtime(model), inputs, steps, decoding)
        work()
    return work, peak()


@contextmanager
def _whole_batch(size: int, suite: Suite) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        raise NashError(
            f"out of memory while timing a batch of {size}. The batch is part of the signature, so it is not halved: "
            f"set a smaller timing.batch_size in {suite.path}, or free the device."
        ) from None


def _gain(full: Work, shortlisted: Work, device: torch.device) -> Estimate:
    """Timed apart from the gate, as published speedups have no cheaper projection."""
    ratios = [latency.seconds(full, device) / latency.seconds(shortlisted, device) for _ in range(GAIN_ROUNDS)]
    return intervals.median(ratios, intervals.LEVEL)


def _lengths(dense: Contender, pruned: Contender, outputs: Sequence[Output]) -> dict[str, list[int]]:
    """The length of the dense model's text, in each model's own tokens."""

    def count(contender: Contender, text: str) -> int:
        return len(contender.checkpoint.tokenizer(text)["input_ids"])

    return {
        "dense": [output.tokens for output in outputs],
        "pruned": [max(1, out.tokens + count(pruned, out.text) - count(dense, out.text)) for out in outputs],
    }
