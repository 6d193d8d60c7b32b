"""Both models' outputs on a suite, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pytest_nash.core.digest import digest
from pytest_nash.core.progress import say
from pytest_nash.core.results import Output, Prediction
from pytest_nash.gate import intervals, quality_floor
from pytest_nash.gate.quality_record import Losses, Quality, Scores
from pytest_nash.metrics.defects import defects
from pytest_nash.metrics.registry import Metric
from pytest_nash.runner.session import Contender, Session
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema.suite import Suite

DIGITS = 6
LOSS_DIGITS = 4


@dataclass(frozen=True)
class Scored:
    readings: list[Prediction]
    scores: dict[str, list[float]]
    inputs_cut: int

    @property
    def outputs(self) -> list[Output]:
        return [reading.output for reading in self.readings]

    def gated(self, metric: str, hashed_rows: int | None) -> Scores:
        texts = digest([output.text for output in self.outputs[:hashed_rows]])
        return Scores(self.scores[metric], [output.tokens for output in self.outputs], defects(self.outputs), texts)

    def __add__(self, more: "Scored") -> "Scored":
        scores = {name: self.scores.get(name, []) + values for name, values in more.scores.items()}
        return Scored(self.readings + more.readings, scores, self.inputs_cut + more.inputs_cut)


class Scorer:
    """Both models' scores on one suite, which grow look by look."""

    def __init__(self, session: Session, suite: Suite, contender: Contender, metrics: Sequence[Metric]) -> None:
        self._session, self._suite, self._contender, self._metrics = session, suite, contender, metrics
        self._looks, self._done = session.looks(suite), 0
        self.sample = session.sample(suite, session.dense)
        self.examples: list[Example] = []
        self.dense = self.pruned = Scored([], {}, 0)

    def up_to(self, rows: int) -> Quality:
        session, suite, metrics = self._session, self._suite, self._metrics
        while len(self.examples) < rows:
            if self._done:
                say(f"  {suite.name}: going on from {len(self.examples):,} to {self._looks[self._done]:,} rows")
            self.sample, scored = session.sample(suite, session.dense, self._done), {own.key for own in self.examples}
            for_dense, for_pruned = (
                [example for example in sample.examples if example.key not in scored]
                for sample in (self.sample, session.sample(suite, self._contender, self._done))
            )
            dense = score(session, session.dense, suite, metrics, None, for_dense)
            self.pruned += score(session, self._contender, suite, metrics, dense, for_pruned)
            self.dense += dense
            self.examples += for_dense
            self._done += 1
        keys = [example.key for example in self.examples]
        return measured(metrics[0].name, keys, self.dense, self.pruned, self._looks[0])


def score(
    session: Session,
    contender: Contender,
    suite: Suite,
    metrics: Sequence[Metric],
    dense: Scored | None,
    examples: Sequence[Example] = (),
) -> Scored:
    """On the suite's sample, unless other examples are given."""
    examples = examples or session.sample(suite, contender).examples
    readings = session.readings(contender, suite, examples, [out.text for out in dense.outputs] if dense else None)
    pairs = [
        (suite.answer(reading.output.text), suite.answers(example.references))
        for reading, example in zip(readings, examples, strict=True)
    ]
    scores = {
        metric.name: [round(metric.score(answer, right), DIGITS) if right else 0.0 for answer, right in pairs]
        for metric in metrics
    }
    return Scored(readings, scores, session.tokenize(contender, suite, examples).cut)


def follow_up(session: Session, suite: Suite, pruned: Contender) -> tuple[dict[str, Any], dict[int, dict[str, Any]]]:
    """The summary of each of its metrics, and the lines of the examples that have it, by their place in the sample."""

    def asked(contender: Contender) -> dict[int, Example]:
        return {i: own.follow_up for i, own in enumerate(session.sample(suite, contender).examples) if own.follow_up}

    if suite.follow_up is None or not (examples := asked(session.dense)):
        return {}, {}
    metrics = session.inputs.metrics(suite.follow_up)
    before = score(session, session.dense, suite.follow_up, metrics, None, list(examples.values()))
    after = score(session, pruned, suite.follow_up, metrics, before, list(asked(pruned).values()))
    lines = {place: line(suite.follow_up, own, i, before, after) for i, (place, own) in enumerate(examples.items())}
    return {name: own | {"examples": len(lines)} for name, own in summaries(before, after).items()}, lines


def measured(metric: str, keys: list[str], dense: Scored, pruned: Scored, first_look: int | None = None) -> Quality:
    pairs = list(zip(dense.readings, pruned.readings, strict=True))
    losses = Losses(
        [round(ours.reference_loss, LOSS_DIGITS) for _, ours in pairs],
        [round(ours.dense_text_loss - theirs.dense_text_loss, LOSS_DIGITS) for theirs, ours in pairs],
    )
    return Quality(metric, keys, dense.gated(metric, first_look), pruned.gated(metric, first_look), losses)


def summaries(dense: Scored, pruned: Scored) -> dict[str, Any]:
    return {name: _summary(dense.scores[name], pruned.scores[name]) for name in dense.scores}


def _summary(dense: list[float], pruned: list[float]) -> dict[str, Any]:
    kept = quality_floor.retention(dense, pruned)
    return {
        "dense": fmean(dense),
        "pruned": fmean(pruned),
        "retention": kept.value if kept else None,
        "interval": kept.interval if kept else None,
        "dense_interval": intervals.score(dense).interval,
        "pruned_interval": intervals.score(pruned).interval,
    }


def line(suite: Suite, example: Example, index: int, dense: Scored, pruned: Scored) -> dict[str, Any]:
    """Of the report's `examples/`."""
    texts = {"dense": dense.readings[index].output.text, "pruned": pruned.readings[index].output.text}
    extras: dict[str, Any] = {"slice": example.slice} if example.slice else {}
    extras |= {"answers": {side: suite.answer(text) for side, text in texts.items()}} if suite.spec.answer else {}
    return {
        "id": example.name,
        "key": example.key,
        "input": example.input,
        "references": list(example.references),
        **texts,
        **extras,
        "scores": {
            name: {"dense": dense.scores[name][index], "pruned": pruned.scores[name][index]} for name in dense.scores
        },
    }
