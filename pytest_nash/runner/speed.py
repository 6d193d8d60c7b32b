"""A `speed` item: time both models in turn, for as many rounds as a verdict needs."""

from collections.abc import Sequence
from statistics import median

import torch

from pytest_nash.core.progress import track
from pytest_nash.core.results import Estimate, Result, Round
from pytest_nash.core.settings import Settings
from pytest_nash.gate import baselines, intervals, rounds, speed
from pytest_nash.gate.rounds import Plan
from pytest_nash.gate.speed import Setting, Speed
from pytest_nash.gate.verdict import Evidence
from pytest_nash.measure import latency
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
    subject = describe(session, job, timed(dense), {"batch_size": len(rows)} | session.hardware)
    old = baselines.read(subject.baseline_file, subject.signature, Speed.from_json)
    before = old.measured if old else None
    pruned = session.pruned(suite, job.goal)
    lengths = before.lengths if before else _lengths(session, suite, pruned, timed(dense))

    def work(contender: Contender, steps: Sequence[int]) -> Work:
        inputs = session.tokenize(contender, suite, timed(contender)).tokens
        return latency.fixed_length_work(
            session.runtime(contender.checkpoint.model), inputs, max(steps), suite.decoding
        )

    works = work(dense, lengths["dense"]), work(pruned, lengths["pruned"])
    for warm_up in works:
        warm_up()
    limits = session.limits(suite)

    def more(count: int) -> list[Round]:
        return [latency.paired_round(*works, session.device, driver) for _ in track(range(count), "timing")]

    changed = set(baselines.differences(old.provenance, subject.provenance)) if old else set()
    setting = Setting(limits, settings.strict, job.peers, bool(changed), dense_changed=bool(changed & DENSE_SPEED))
    plan = Plan(lengths, before, setting, may_be_stored(settings, before is None), suite.spec.timing.max_seconds)
    timing = rounds.time_rounds(more, plan)
    now = timing.speed
    sides = {"dense": now.dense, "pruned": now.pruned}
    figures = {
        "speedup": now.speedup.to_json(),
        "latency_s": {side: median(seconds) for side, seconds in sides.items()},
        "latency_interval_s": {
            side: intervals.median(seconds, speed.LEVEL).interval for side, seconds in sides.items()
        },
        "seconds": sides,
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
    if pruned.unlisted:
        gain = _gain(work(pruned.unlisted, lengths["pruned"]), works[1], session.device)
        figures["projection_gain"] = gain.to_json()
        share = f"{gain.value:.2f}x ({gain.low:.2f}x to {gain.high:.2f}x)"
        notices = [
            *notices,
            f"of the speedup, {share} is the shortlist's and {now.speedup.value / gain.value:.2f}x is not",
        ]
    evidence = Evidence(timing.checks, old.provenance if old else None, storable=timing.storable)
    return conclude(session, job, subject, evidence, measured=now.to_json(), figures=figures, notices=notices)


def _gain(full: Work, shortlisted: Work, device: torch.device) -> Estimate:
    """Timed apart from the gate, as published speedups have no cheaper projection."""
    full()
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
