"""A wrapper for a model from a project's own backend, which turns a faulty answer into an error instead of a score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.hooks import call
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, ModelSpec, Output, Workload
from pytest_nash.core.text import clipped
from pytest_nash.core.tool_calls import ToolCall


class HookModel(Model):
    """A wrapper that passes each call on to a project's model, and checks what comes back."""

    def __init__(self, spec: ModelSpec, model: object) -> None:
        self._title = f"the backend '{spec.backend}'"
        if not isinstance(model, Model) or not isinstance(model.info, ModelInfo):
            raise self._wrong_answer(model, "a pytest_nash.Model, whose `info` is a ModelInfo")
        for library in model.info.libraries:
            call(f"{self._title}: looking up its library {library}", metadata.version, library)
        self._model = model
        variation = {"model": str(spec), **spec.execution.changed, **model.info.variation}
        self.info = replace(model.info, variation=variation)

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        answer = call(self._title, self._model.generate, inputs, decoding)
        if not _is_list_of_length(answer, len(inputs)):
            raise self._wrong_answer(answer, f"a list of {len(inputs)} output(s), one for each input")
        outputs = [output if isinstance(output, Output) else Output(output) for output in answer]
        for output in outputs:
            if not isinstance(output.text, str) or not _is_count_or_none(output.tokens, minimum=1):
                raise self._wrong_answer(output, "text, or an Output with text and at least one token")
            if not all(isinstance(each, ToolCall) for each in output.tool_calls):
                raise self._wrong_answer(output, "an Output whose `tool_calls` are each a pytest_nash.ToolCall")
        stripped = [replace(output, text=output.text.strip()) for output in outputs]
        return [output.with_calls_read(asked) for output, asked in zip(stripped, inputs, strict=True)]

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        rows: Sequence[Sequence[Likelihood]] | None = call(
            self._title, self._model.loglikelihood, inputs, texts, decoding
        )
        if rows is None:
            return None
        if not _is_list_of_length(rows, len(inputs)) or not _has_likelihood_for_each(rows, texts):
            raise self._wrong_answer(rows, "a Likelihood for each text of each input, with a finite log-probability")
        return rows

    def count_tokens(self, text: str) -> int | None:
        count: int | None = call(self._title, self._model.count_tokens, text)
        if not _is_count_or_none(count, minimum=0):
            raise self._wrong_answer(count, "a number of tokens")
        return count

    def unknown_tokens(self, text: str) -> list[str] | None:
        unknown = call(self._title, self._model.unknown_tokens, text)
        if unknown is None:
            return None
        return [str(token) for token in unknown]

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload | None:
        workload = call(self._title, self._model.workload, inputs, decoding, steps)
        if workload is None:
            return None
        if not isinstance(workload, Workload):
            raise self._wrong_answer(workload, "a pytest_nash.Workload")
        return replace(workload, run=partial(call, self._title, workload.run))

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        uses_default = type(self._model).deployed is Model.deployed
        if uses_default:
            return super().deployed(decoding)  # it calls this class's `generate`, so the answers are checked
        run = call(self._title, self._model.deployed, decoding)
        return partial(call, self._title, run)

    def processes(self) -> list[int]:
        # `skip=1` keeps the lambda out of the location that an error names.
        pids: list[int] = call(self._title, lambda: [int(pid) for pid in self._model.processes()], skip=1)
        return pids

    def close(self) -> None:
        call(self._title, self._model.close)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        batches = call(self._title, lambda: [list(batch) for batch in self._model.batches(inputs, decoding)], skip=1)
        rows = [row for batch in batches for row in batch]
        if sorted(rows) != list(range(len(inputs))):
            raise self._wrong_answer(batches, "batches that hold each row number once")
        return list(batches)

    def release(self) -> None:
        call(self._title, self._model.release)

    def _wrong_answer(self, answer: object, wanted: str) -> NashError:
        """Return the error for a backend that returned `answer`, where it should have returned `wanted`."""
        shown = f"a list of {len(answer)}" if isinstance(answer, list) and len(answer) > 3 else repr(answer)
        return NashError(f"{self._title} returned {clipped(shown, 200)}. It must return {wanted}.")


def _has_likelihood_for_each(rows: Sequence[Sequence[object]], texts: Sequence[Sequence[str]]) -> bool:
    """Return whether each row holds one valid `Likelihood` for each of its texts."""
    for row, row_texts in zip(rows, texts, strict=False):
        if not _is_list_of_length(row, len(row_texts)):
            return False
    return all(_is_valid_likelihood(likelihood) for row in rows for likelihood in row)


def _is_valid_likelihood(likelihood: object) -> bool:
    if not isinstance(likelihood, Likelihood):
        return False
    value = likelihood.log_probability
    return isinstance(value, float | int) and -math.inf < value <= 0


def _is_list_of_length(answer: Any, length: int) -> bool:
    """Return whether the answer is a list or a tuple of this length."""
    return isinstance(answer, list | tuple) and len(answer) == length


def _is_count_or_none(count: object, minimum: int) -> bool:
    return count is None or (isinstance(count, int) and count >= minimum)
