"""A model's outputs and losses on some examples, batch by batch, and the cache in front of that."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Hardware
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, Output
from pytest_nash.core.progress import say, track
from pytest_nash.hardware.arithmetic import repeatable
from pytest_nash.hardware.halving import Halving
from pytest_nash.inference.cache_keys import PREDICTION_CODE, source_hash, versions
from pytest_nash.inference.steps import Answer
from pytest_nash.metrics.text import words
from pytest_nash.store.cache import Cache
from pytest_nash.suite.schema.suite import Suite


@dataclass(frozen=True)
class Task:
    """What a model is asked."""

    inputs: Sequence[Input]
    references: Sequence[str] | None  # one for each input
    decoding: Decoding
    labels: Sequence[str] = ()  # if there are any, nothing is generated: the output is the likeliest of them
    dense_texts: Sequence[str] | None = None  # None for the dense model, as they are its outputs
    alone: bool = False  # there is no other model, and so no dense text

    @classmethod
    def of(
        cls,
        model: Model,
        suite: Suite,
        examples: Sequence[Example],
        dense_texts: Sequence[str] | None = None,
        alone: bool = False,
    ) -> "Task":
        if suite.spec.audio and not model.info.takes_audio:
            raise NashError(f"{suite.path} has `audio`, which this model does not take. Leave that suite out.")
        references = [row.targets[0] for row in examples] if suite.spec.reference else dense_texts
        inputs, labels = [row.asked for row in examples], suite.choices(model.info.family)
        return cls(inputs, references, suite.decoding, labels, dense_texts, alone)


@dataclass(frozen=True)
class Prediction:
    """A model's output for one example, and its loss on two texts, in nats per word."""

    output: Output
    reference_loss: float | None = None
    dense_text_loss: float | None = None

    @property
    def length(self) -> int:
        """In tokens or, if the model does not count them, in words."""
        return self.output.tokens or self.words

    @property
    def words(self) -> int:
        """The end is one."""
        return 1 + len(words(self.output.text))


def predict(model: Model, task: Task, title: str, warn: Callable[[str], None] = say) -> list[Prediction]:
    def predict_batch(rows: Sequence[int]) -> list[Prediction]:
        inputs = [task.inputs[row] for row in rows]
        outputs = _likeliest_labels(model, inputs, task) if task.labels else generated(model, inputs, task.decoding)
        texts: dict[str, list[str]] = {}  # by the loss that is taken on them
        if task.references:
            texts["reference_loss"] = [task.references[row] for row in rows]
        if not task.alone:
            own = [output.text for output in outputs]
            texts["dense_text_loss"] = own if task.dense_texts is None else [task.dense_texts[row] for row in rows]
        found = model.loglikelihood(inputs, list(zip(*texts.values(), strict=True)), task.decoding) if texts else None
        losses = [dict(zip(texts, map(_loss, row), strict=True)) for row in found] if found else [{}] * len(rows)
        return [Prediction(output, **row) for output, row in zip(outputs, losses, strict=True)]

    try:
        batches = track(model.batches(task.inputs, task.decoding), title)
        return Halving("scoring", warn=warn).by_row(predict_batch, batches)
    finally:
        model.release()


def generated(model: Model, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
    return as_outputs(model.generate(inputs, decoding), decoding)


def as_outputs(outputs: Iterable[Output | str], decoding: Decoding) -> list[Output]:
    def stopped(output: Output) -> Output:
        """For a model that does not stop by itself."""
        if isinstance(output, Answer):  # each of the strategy's calls has stopped already
            return output
        text = decoding.before_stop(output.text).strip()
        return output if text == output.text.strip() else replace(output, text=text, cut_off=False)

    return [stopped(Output(output) if isinstance(output, str) else output) for output in outputs]


def _likeliest_labels(model: Model, inputs: Sequence[Input], task: Task) -> list[Output]:
    """By the probability of the whole label, its end included."""
    room = max(task.decoding.max_new_tokens, *(model.count_tokens(label) or 0 for label in task.labels))
    rows = model.loglikelihood(inputs, [task.labels] * len(inputs), replace(task.decoding, max_new_tokens=room))
    if rows is None:
        raise NashError("`scoring: likelihood` needs a model that gives likelihoods. Use `scoring: generation`.")
    if len({(label.text, label.tokens) for label in rows[0]}) < len(task.labels):
        raise NashError(f"the tokenizer cannot tell the labels {', '.join(task.labels)} apart. Choose other words.")
    best = (max(zip(task.labels, row, strict=True), key=lambda pair: pair[1].log_probability) for row in rows)
    return [Output(label, likelihood.tokens, cut_off=False) for label, likelihood in best]


def _loss(likelihood: Likelihood) -> float:
    """Counted per word, the end being one, so that models with different tokenizers compare."""
    return -likelihood.log_probability / (1 + len(words(likelihood.text)))


def outputs_key(info: ModelInfo, hardware: Hardware, tf32: bool) -> list[object]:
    """All that decides a model's outputs, besides what it is asked."""
    code = versions(info.libraries), source_hash(*PREDICTION_CODE)
    return [info.fingerprint, dict(info.variation), hardware, tf32, code]


class Predictor:
    """`predict`, cached for any model that has a fingerprint. It keeps the notices of the work that it does."""

    def __init__(self, cache: Cache, hardware: Hardware, tf32: bool = False) -> None:
        self._cache, self._hardware, self._tf32 = cache, hardware, tf32
        self.notices: list[str] = []

    def entry(self, model: Model, task: Task) -> Path | None:
        if model.info.fingerprint is None:
            return None
        key = [
            outputs_key(model.info, self._hardware, self._tf32),
            asdict(replace(task, inputs=[replace(asked, example=None) for asked in task.inputs])),
        ]
        return self._cache.path("outputs", key).with_suffix(".json")

    def predict(self, model: Model, task: Task, name: str = "") -> list[Prediction]:
        def make() -> list[Prediction]:
            with repeatable(self._tf32):
                return predict(model, task, " ".join(f"running the {name} model".split()), self._warn)

        def read(path: Path) -> list[Prediction]:
            rows = zip(json.loads(path.read_bytes()), task.inputs, strict=True)
            return [Prediction(**row | {"output": Output(**row["output"])}) for row, _ in rows]

        def write(predictions: list[Prediction], path: Path) -> None:
            path.write_text(json.dumps(list(map(asdict, predictions))), encoding="utf-8")

        return self._cache.fetch(entry, make, read, write) if (entry := self.entry(model, task)) else make()

    def _warn(self, text: str) -> None:
        say(f"  {text}")
        self.notices.append(text)
