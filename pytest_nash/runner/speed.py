"""A `speed` item: time both models in turn, for as many rounds as a verdict needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from statistics import median
from typing import Any

import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import track
from pytest_nash.core.results import Estimate, Result, Round
from pytest_nash.core.settings import Settings
from pytest_nash.gate import baselines, intervals, rounds, speed
from pytest_nash.gate.rounds import Plan
from pytest_nash.gate.speed import Setting, Speed
from pytest_nash.gate.verdict import Evidence
from pytest_nash.measure import latency, memory
from pytest_nash.measure.device import whole_machine
from pytest_nash.measure.latency import Driver, Work
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Contender, Session
from pytest_nash.runner.subject import DECODING, conclude, describe
from pytest_nash.runner.versions import LIBRARIES
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema import Suite

GAIN_ROUNDS = 10
# The provenance that can change it.
DENSE_SPEED = {
    "prompt",
    "strategy_inputs",
    "pytest-nash",
    "ctranslate2",
    *LIBRARIES,
    *DECODING,
}


def may_be_stored(settings: Settings, new: bool) -> bool:
    """A report counts, as `nash accept` makes baselines from it."""
    return settings.update == "all" or (new and bool(settings.update or settings.report))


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
    subject = describe(session, job, timed(dense), {"batch_size": len(rows)} | session.timed_hardware)
    old = baselines.read(subject.baseline_file, subject.signature, Speed.from_json)
    before = old.measured if old else None
    pruned = session.pruned(suite, job.goal)
    lengths = before.lengths if before else _lengths(session, suite, pruned, timed(dense))
    limits = session.limits(suite)
    changed = set(baselines.differences(old.provenance, subject.provenance)) if old else set()
    setting = Setting(limits, settings.strict, job.peers, bool(changed), dense_changed=bool(changed & DENSE_SPEED))
    plan = Plan(lengths, before, setting, may_be_stored(settings, before is None), suite.spec.timing.max_seconds)

    def warmed_up(contender: Contender, side: str) -> tuple[Work, int | None]:
        inputs = session.tokenize(contender, suite, timed(contender)).tokens
        return _warmed_up(session, contender.checkpoint.model, inputs, max(lengths[side]), suite.decoding)

    with whole_machine(), _whole_batch(len(rows), suite):
        (slow, dense_peak), (fast, pruned_peak) = warmed_up(dense, "dense"), warmed_up(pruned, "pruned")

        def more(count: int) -> list[Round]:
            return [latency.paired_round(slow, fast, session.device, driver) for _ in track(range(count), "timing")]

        timing = rounds.time_rounds(more, plan)
        gain = pruned.unlisted and _gain(warmed_up(pruned.unlisted, "pruned")[0], fast, session.device)
    now = timing.speed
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
        "rounds": {"run": len(timing.rounds), "quiet": timing.quiet},
        "flags": [] if timing.storable else ["busy"],
    }
    notices = timing.notices
    if gain:
        figures["projection_gain"] = gain.to_json()
        share = f"{gain.value:.2f}x ({gain.low:.2f}x to {gain.high:.2f}x)"
        notices = [
            *notices,
            f"of the speedup, {share} is the shortlist's and {now.speedup.value / gain.value:.2f}x is not",
        ]
    evidence = Evidence(timing.checks, old.provenance if old else None, storable=timing.storable)
    return conclude(session, job, subject, evidence, measured=now.to_json(), figures=figures, notices=notices)


def _warmed_up(
    session: Session, model: Any, inputs: Sequence[torch.Tensor], steps: int, decoding: Decoding
) -> tuple[Work, int | None]:
    """The work, run once, and its peak memory. That includes what the runtime packs; CTranslate2's cannot be seen."""
    with nullcontext(lambda: None) if session.settings.runtime == "ctranslate2" else memory.watching(model) as peak:
        work = latency.fixed_length_work(session.runtime(model), inputs, steps, decoding)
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


def _lengths(session: Session, suite: Suite, pruned: Contender, examples: Sequence[Example]) -> dict[str, list[int]]:
    """The length of the dense model's text, in each model's own tokens."""
    outputs = [reading.output for reading in session.readings(session.dense, suite, examples)]

    def count(contender: Contender, text: str) -> int:
        return len(contender.checkpoint.tokenizer(text)["input_ids"])

    return {
        "dense": [output.tokens for output in outputs],
        "pruned": [max(1, out.tokens + count(pruned, out.text) - count(session.dense, out.text)) for out in outputs],
    }
