"""A model from a project's backend, checked at every call, so that its fault is an error and never a score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from itertools import chain
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.hooks import call
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, ModelSpec, Output, Workload
from pytest_nash.core.text import clipped


class HookModel(Model):
    def __init__(self, spec: ModelSpec, model: object) -> None:
        self._title = f"the backend '{spec.backend}'"
        if not isinstance(model, Model) or not isinstance(model.info, ModelInfo):
            raise self._wrong(model, "a pytest_nash.Model, whose `info` is a ModelInfo")
        for library in model.info.libraries:
            call(f"{self._title}: looking up its library {library}", metadata.version, library)
        self._model = model
        variation = {"model": str(spec), **spec.execution.changed, **model.info.variation}
        self.info = replace(model.info, variation=variation)

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        answer = call(self._title, self._model.generate, inputs, decoding)
        if not _is_list(answer, len(inputs)):
            raise self._wrong(answer, f"a list of {len(inputs)} output(s), one for each input")
        outputs = [output if isinstance(output, Output) else Output(output) for output in answer]
        for output in outputs:
            if not isinstance(output.text, str) or not _is_count(output.tokens, least=1):
                raise self._wrong(output, "text, or an Output with text and at least one token")
        return [replace(output, text=output.text.strip()) for output in outputs]

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        def usable(found: object) -> bool:
            value = found.log_probability if isinstance(found, Likelihood) else None
            return isinstance(value, float | int) and -math.inf < value <= 0

        rows: Sequence[Sequence[Likelihood]] | None = call(
            self._title, self._model.loglikelihood, inputs, texts, decoding
        )
        if rows is not None and not (
            _is_list(rows, len(inputs)) and all(map(_is_list, rows, map(len, texts))) and all(map(usable, chain(*rows)))
        ):
            raise self._wrong(rows, "a Likelihood for each text of each input, with a finite log-probability")
        return rows

    def count_tokens(self, text: str) -> int | None:
        count: int | None = call(self._title, self._model.count_tokens, text)
        if not _is_count(count, least=0):
            raise self._wrong(count, "a number of tokens")
        return count

    def unknown_tokens(self, text: str) -> list[str] | None:
        unknown = call(self._title, self._model.unknown_tokens, text)
        return None if unknown is None else list(map(str, unknown))

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload | None:
        if (workload := call(self._title, self._model.workload, inputs, decoding, steps)) is None:
            return None
        if not isinstance(workload, Workload):
            raise self._wrong(workload, "a pytest_nash.Workload")
        return replace(workload, run=partial(call, self._title, workload.run))

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        if type(self._model).deployed is Model.deployed:
            return super().deployed(decoding)  # whose answers are checked
        return partial(call, self._title, call(self._title, self._model.deployed, decoding))

    def processes(self) -> list[int]:
        pids: list[int] = call(self._title, lambda: list(map(int, self._model.processes())))
        return pids

    def close(self) -> None:
        call(self._title, self._model.close)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        batches = call(self._title, lambda: list(map(list, self._model.batches(inputs, decoding))))
        if sorted(chain(*batches)) != list(range(len(inputs))):
            raise self._wrong(batches, "batches that hold each row number once")
        return list(batches)

    def release(self) -> None:
        call(self._title, self._model.release)

    def _wrong(self, answer: object, wanted: str) -> NashError:
        shown = f"a list of {len(answer)}" if isinstance(answer, list) and len(answer) > 3 else repr(answer)
        return NashError(f"{self._title} returned {clipped(shown, 200)}. It must return {wanted}.")


def _is_list(answer: Any, length: int) -> bool:
    return isinstance(answer, list | tuple) and len(answer) == length


def _is_count(count: object, least: int) -> bool:
    return count is None or (isinstance(count, int) and count >= least)
