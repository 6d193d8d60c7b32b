"""A model's outputs and losses on some examples, batch by batch, and the cache in front of that."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Hardware
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, Output
from pytest_nash.core.progress import say, track
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.modes import repeatable
from pytest_nash.inference.cache_keys import PREDICTION_CODE, source_hash, versions
from pytest_nash.metrics.text import words
from pytest_nash.store.cache import Cache
from pytest_nash.suite.schema.suite import Suite


@dataclass(frozen=True)
class Task:
    """What a model is asked, and the texts that its losses are taken on."""

    inputs: Sequence[Input]
    targets: Sequence[str] | None  # one for each input
    decoding: Decoding
    labels: Sequence[str] = ()  # if there are any, nothing is generated: the output is the likeliest of them
    reference_texts: Sequence[str] | None = None  # the reference model's outputs; None when it is the one that runs
    alone: bool = False  # there is no reference model, and so no loss on its text

    @classmethod
    def of(
        cls,
        model: Model,
        suite: Suite,
        examples: Sequence[Example],
        reference_texts: Sequence[str] | None = None,
        alone: bool = False,
    ) -> "Task":
        """Build the task for a suite's examples. If the suite has no targets, `reference_texts` take their place."""
        if suite.spec.audio and not model.info.takes_audio:
            raise NashError(f"{suite.path} has `audio`, which this model does not take. Leave that suite out.")
        inputs = [example.asked for example in examples]
        _check_requests(model, suite, inputs)
        targets = [example.targets[0] for example in examples] if suite.spec.reference else reference_texts
        task = cls(inputs, targets, suite.decoding, suite.choices(model.info.family), reference_texts, alone)
        # Assertions are not texts that a model should write, so no loss is taken on them.
        # The divergence is left out too, as its limit is a share of the loss on the targets.
        return task.without_losses() if suite.has_assertions else task

    def without_losses(self) -> "Task":
        return replace(self, targets=None, reference_texts=None, alone=True)

    @property
    def cache_key(self) -> object:
        """The task as JSON values, without the examples behind its inputs."""
        inputs = [replace(asked, example=None) for asked in self.inputs]
        return asdict(replace(self, inputs=inputs))


def _check_requests(model: Model, suite: Suite, inputs: Sequence[Input]) -> None:
    """Raise if the inputs' requests have a field that would be ignored."""
    fields = {name for asked in inputs for name, value in asked.request.items() if value is not None}
    if "tools" in fields and suite.is_multi_call:
        raise NashError(
            f"{suite.path}: the strategy '{suite.prompting.name}' returns text, so tool calls would go unseen. "
            "Remove it, or add `request: {tools: null}`."
        )
    taken = model.info.request_fields
    refused = [] if taken is None else sorted(fields.difference(taken))
    if refused:
        nulls = ", ".join(f"{name}: null" for name in refused)
        raise NashError(
            f"{suite.path}: this model cannot take {' or '.join(refused)} in a request. "
            f"Serve it and gate the server, or set `request: {{{nulls}}}`."
        )


@dataclass(frozen=True)
class Prediction:
    """A model's output for one example, and its loss on two texts, in nats per word."""

    output: Output
    target_loss: float | None = None
    reference_text_loss: float | None = None

    @property
    def length(self) -> int:
        """The output's length in tokens or, if the model does not count them, in words."""
        return self.output.tokens or self.words

    @property
    def words(self) -> int:
        """The output's length in words, where its end counts as one."""
        return 1 + len(words(self.output.written))


def predict(model: Model, task: Task, title: str, warn: Callable[[str], None] = say) -> list[Prediction]:
    """Run the model on the task, with progress under that title. `warn` is told if a batch had to be halved."""

    def predict_batch(rows: Sequence[int]) -> list[Prediction]:
        inputs = [task.inputs[row] for row in rows]
        outputs = _likeliest_labels(model, inputs, task) if task.labels else generated(model, inputs, task.decoding)
        return _with_losses(model, task, rows, outputs)

    try:
        batches = track(model.batches(task.inputs, task.decoding), title)
        return Halving("scoring", warn=warn).by_row(predict_batch, batches)
    finally:
        model.release()


def _with_losses(model: Model, task: Task, rows: Sequence[int], outputs: Sequence[Output]) -> list[Prediction]:
    """Add to a batch's outputs the losses that the task has texts for, if the model gives likelihoods."""
    texts: dict[str, list[str]] = {}  # by the field of `Prediction` that takes the loss on them
    if task.targets:
        texts["target_loss"] = [task.targets[row] for row in rows]
    if task.reference_texts is not None:
        texts["reference_text_loss"] = [task.reference_texts[row] for row in rows]
    elif not task.alone:
        texts["reference_text_loss"] = [output.written for output in outputs]
    likelihoods = None
    if texts:
        inputs = [task.inputs[row] for row in rows]
        texts_by_row = list(zip(*texts.values(), strict=True))
        likelihoods = model.loglikelihood(inputs, texts_by_row, task.decoding)
    if not likelihoods:
        return [Prediction(output) for output in outputs]
    predictions = []
    for output, row_likelihoods in zip(outputs, likelihoods, strict=True):
        losses = {name: _loss(likelihood) for name, likelihood in zip(texts, row_likelihoods, strict=True)}
        predictions.append(Prediction(output, **losses))
    return predictions


def generated(model: Model, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
    """Run the model, and return its outputs cut at the stop texts."""
    return as_outputs(model.generate(inputs, decoding), decoding)


def as_outputs(outputs: Iterable[Output | str], decoding: Decoding) -> list[Output]:
    """Make an `Output` of each text, set its reasoning aside, and end it at the suite's stop texts."""
    wrapped = [Output(output) if isinstance(output, str) else output for output in outputs]
    return [_cut_at_stop(output.without_reasoning(), decoding) for output in wrapped]


def _cut_at_stop(output: Output, decoding: Decoding) -> Output:
    if output.trace:  # each of the strategy's calls has stopped already
        return output
    text = decoding.before_stop(output.text).strip()
    return output if text == output.text.strip() else replace(output, text=text, cut_off=False)


def _likeliest_labels(model: Model, inputs: Sequence[Input], task: Task) -> list[Output]:
    """Choose a label for each input, by the probability of the whole label with its end."""
    longest_label = max(model.count_tokens(label) or 0 for label in task.labels)
    decoding = replace(task.decoding, max_new_tokens=max(task.decoding.max_new_tokens, longest_label))
    rows = model.loglikelihood(inputs, [task.labels] * len(inputs), decoding)
    if rows is None:
        raise NashError("`scoring: likelihood` needs a model that gives likelihoods. Use `scoring: generation`.")
    labels_as_read = {(label.text, label.tokens) for label in rows[0]}
    if len(labels_as_read) < len(task.labels):
        raise NashError(f"the tokenizer cannot tell the labels {', '.join(task.labels)} apart. Choose other words.")
    outputs = []
    for row in rows:
        label, likelihood = max(zip(task.labels, row, strict=True), key=lambda pair: pair[1].log_probability)
        outputs.append(Output(label, likelihood.tokens, cut_off=False))
    return outputs


def _loss(likelihood: Likelihood) -> float:
    """Return the loss per word, which is comparable across tokenizers. The text's end counts as a word."""
    return -likelihood.log_probability / (1 + len(words(likelihood.text)))


def outputs_key(info: ModelInfo, hardware: Hardware, tf32: bool) -> list[object]:
    """Return all that decides a model's outputs, besides what it is asked."""
    code = versions(info.libraries), source_hash(*PREDICTION_CODE)
    return [info.fingerprint, dict(info.variation), hardware, tf32, code]


def _prediction_from_json(stored: dict[str, Any]) -> Prediction:
    fields: dict[str, Any] = stored | {"output": Output.from_json(stored["output"])}
    return Prediction(**fields)


class Predictor:
    """A cache in front of `predict`, for any model that has a fingerprint. Warnings are collected in `notices`."""

    def __init__(self, cache: Cache, hardware: Hardware, tf32: bool = False) -> None:
        self._cache = cache
        self._hardware = hardware
        self._tf32 = tf32
        self.notices: list[str] = []

    def entry(self, model: Model, task: Task) -> Path | None:
        """Return the cache's file for these predictions, which may not exist yet, or None without a fingerprint."""
        if model.info.fingerprint is None:
            return None
        key = [outputs_key(model.info, self._hardware, self._tf32), task.cache_key]
        return self._cache.path("outputs", key).with_suffix(".json")

    def predict(self, model: Model, task: Task, name: str = "") -> list[Prediction]:
        """Return the model's predictions. `name` says which model it is, in the progress bar."""

        def make() -> list[Prediction]:
            title = f"running the {name} model" if name else "running the model"
            with repeatable(self._tf32):
                return predict(model, task, title, self._warn)

        def read(path: Path) -> list[Prediction]:
            rows = json.loads(path.read_bytes())
            if len(rows) != len(task.inputs):
                raise ValueError("it has not one row for each input")
            return [_prediction_from_json(row) for row in rows]

        def write(predictions: list[Prediction], path: Path) -> None:
            path.write_text(json.dumps([asdict(prediction) for prediction in predictions]), encoding="utf-8")

        entry = self.entry(model, task)
        return self._cache.fetch(entry, make, read, write) if entry else make()

    def _warn(self, text: str) -> None:
        say(f"  {text}")
        self.notices.append(text)
