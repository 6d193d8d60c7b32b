"""A `speed` item: time both models in turn, for as many rounds as a verdict needs."""

from collections.abc import Sequence
from statistics import median

from pytest_nash.core.progress import track
from pytest_nash.core.results import Check, Result
from pytest_nash.gate import baselines, intervals, speed
from pytest_nash.gate.speed import LOOKS, MIN_ROUNDS, Speed
from pytest_nash.gate.verdict import Evidence
from pytest_nash.measure import latency
from pytest_nash.measure.latency import Driver, Round, Work
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Contender, Session
from pytest_nash.runner.subject import conclude, describe
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema import Limits, Suite


def batch_size(session: Session, suite: Suite) -> int:
    return suite.spec.timing.batch_size or session.effort.timed_batch


def timed_rows(session: Session, suite: Suite) -> list[int]:
    """One batch of the scored examples, around the median length. No prompt or model changes the choice."""
    examples, count = session.sample(suite, session.dense).examples, batch_size(session, suite)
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
    pruned = session.pruned(suite, job.sparsity)
    lengths = before.lengths if before else _lengths(session, suite, pruned, timed(dense))

    def work(contender: Contender, steps: Sequence[int]) -> Work:
        inputs = session.tokenize(contender, suite, timed(contender)).tokens
        return latency.fixed_length_work(contender.checkpoint.model, inputs, max(steps), suite.decoding)

    works = work(dense, lengths["dense"]), work(pruned, lengths["pruned"])
    for warm_up in works:
        warm_up()
    limits = suite.spec.gates.at(session.effort_name)
    rounds: list[Round] = []
    for look in LOOKS:
        for _ in track(range(look - len(rounds)), "timing"):
            rounds.append(latency.paired_round(*works, session.device, driver))
        now, checks, notices = _judge(rounds, lengths, before, limits, settings.strict)
        verdicts = {check.verdict for check in checks}
        # A baseline gets every round, as its noise limits all later comparisons.
        storing = settings.update == "all" or (settings.update and (old is None or "fail" in verdicts))
        if "inconclusive" not in verdicts and not storing:
            break

    quiet = sum(entry.disturbance is None for entry in rounds)
    sides = {"dense": now.dense, "pruned": now.pruned}
    figures = {
        "speedup": now.speedup.to_json(),
        "latency_s": {side: median(seconds) for side, seconds in sides.items()},
        "latency_interval_s": {
            side: intervals.median(seconds, speed.LEVEL).interval for side, seconds in sides.items()
        },
        "rounds": {"run": len(rounds), "quiet": quiet},
        "flags": [] if quiet >= MIN_ROUNDS else ["busy"],
    }
    evidence = Evidence(checks, old.provenance if old else None, storable=quiet >= MIN_ROUNDS)
    return conclude(session, job, subject, evidence, measured=now.to_json(), figures=figures, notices=notices)


def _lengths(session: Session, suite: Suite, pruned: Contender, examples: Sequence[Example]) -> dict[str, list[int]]:
    """The length of the dense model's text, in each model's own tokens."""
    outputs = [reading.output for reading in session.readings(session.dense, suite, examples)]

    def count(contender: Contender, text: str) -> int:
        return len(contender.checkpoint.tokenizer(text)["input_ids"])

    return {
        "dense": [output.tokens for output in outputs],
        "pruned": [max(1, out.tokens + count(pruned, out.text) - count(session.dense, out.text)) for out in outputs],
    }


def _judge(
    rounds: Sequence[Round], lengths: dict[str, list[int]], old: Speed | None, limits: Limits, strict: bool
) -> tuple[Speed, list[Check], list[str]]:
    quiet = [entry for entry in rounds if entry.disturbance is None]
    counted = quiet if len(quiet) >= MIN_ROUNDS else rounds
    now = Speed([round(entry.dense, 6) for entry in counted], [round(entry.pruned, 6) for entry in counted], lengths)
    if len(quiet) >= MIN_ROUNDS:
        return now, *speed.checks(now, old, limits, strict)
    cause = next(entry.disturbance for entry in rounds if entry.disturbance)
    message = (
        f"{cause} in {len(rounds) - len(quiet)} of {len(rounds)} rounds, and a verdict or a baseline needs "
        f"{MIN_ROUNDS} quiet ones; rerun on an idle machine"
    )
    return now, [Check("contention", "inconclusive", message, floor=limits.min_speedup is not None)], []
