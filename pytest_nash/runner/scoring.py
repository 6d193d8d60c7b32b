"""Both models' outputs on a suite, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pytest_nash.core.digest import digest
from pytest_nash.core.results import Output, Reading
from pytest_nash.gate import quality
from pytest_nash.gate.scores import Losses, Quality, Scores
from pytest_nash.measure.defects import defects
from pytest_nash.measure.metrics import Metric
from pytest_nash.runner.session import Contender, Session
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema import Suite

DIGITS = 6
LOSS_DIGITS = 4


@dataclass(frozen=True)
class Scored:
    readings: list[Reading]
    scores: dict[str, list[float]]
    inputs_cut: int

    @property
    def outputs(self) -> list[Output]:
        return [reading.output for reading in self.readings]

    def gated(self, metric: str) -> Scores:
        texts = digest([output.text for output in self.outputs])
        return Scores(self.scores[metric], [output.tokens for output in self.outputs], defects(self.outputs), texts)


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
        (suite.answer(reading.output.text), tuple(map(suite.answer, example.references)))
        for reading, example in zip(readings, examples, strict=True)
    ]
    scores = {metric.name: [round(metric.score(*pair), DIGITS) for pair in pairs] for metric in metrics}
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


def measured(metric: str, keys: list[str], dense: Scored, pruned: Scored) -> Quality:
    pairs = list(zip(dense.readings, pruned.readings, strict=True))
    losses = Losses(
        [round(ours.reference_loss, LOSS_DIGITS) for _, ours in pairs],
        [round(ours.dense_text_loss - theirs.dense_text_loss, LOSS_DIGITS) for theirs, ours in pairs],
    )
    return Quality(metric, keys, dense.gated(metric), pruned.gated(metric), losses)


def summaries(dense: Scored, pruned: Scored) -> dict[str, Any]:
    return {name: _summary(name, dense.scores[name], pruned.scores[name]) for name in dense.scores}


def _summary(metric: str, dense: list[float], pruned: list[float]) -> dict[str, Any]:
    kept = quality.retention(metric, dense, pruned)
    return {
        "dense": fmean(dense),
        "pruned": fmean(pruned),
        "retention": kept.value if kept else None,
        "interval": kept.interval if kept else None,
        "dense_interval": quality.mean_score(metric, dense).interval,
        "pruned_interval": quality.mean_score(metric, pruned).interval,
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
