"""A model under a strategy that calls it many times, as one `Model`: scoring and timing then need nothing new."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import BATCH_ROWS, Input, Model, Output, Workload
from pytest_nash.core.strategy import MultiCall
from pytest_nash.inference import steps
from pytest_nash.inference.calls import Calls
from pytest_nash.inference.generate import as_outputs
from pytest_nash.inference.steps import Answer, Ask
from pytest_nash.suite.schema.suite import Suite

LABELLED = "calls are cached under the label '{}', so a change to the model shows only under a new label"


@dataclass(frozen=True)
class ReadyStrategy:
    """A suite's strategy, with all that it needs."""

    suite: Suite
    scored: MultiCall  # which may remember its own work
    timed: MultiCall  # which does all of it each time
    calls: Calls
    provenance: Mapping[str, Any]
    later_calls: int | None = None  # for a row, after its first step, if that is known


class StrategyModel(Model):
    """It has no losses, as no one call decides its answer. Its calls are cached, and its answers are not."""

    def __init__(self, model: Model, strategy: ReadyStrategy, dense: Model | None = None) -> None:
        """It is timed on the calls that the strategy makes of the `dense` model."""
        self.plain, self._strategy, self._dense = model, strategy, dense or model
        self._run = partial(steps.run, suite=strategy.suite)
        labelled = [LABELLED.format(label)] if (label := strategy.calls.label_of(model)) else []
        self.info = replace(model.info, fingerprint=None, notices=(*model.info.notices, *labelled))

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        return [list(range(len(inputs)))]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Answer]:
        return self._run(self._strategy.scored, model=self.plain, questions=inputs, ask=self._cached(self.plain))

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        deployed = cache(self.plain.deployed)

        def write(batch: Sequence[Input], decoding: Decoding) -> list[Output]:
            written = deployed(decoding)(batch)
            if not isinstance(written, list | tuple) or len(written) != len(batch):
                raise NashError("to time this strategy, the backend's `deployed` must return its outputs. Make it so.")
            return as_outputs(written, decoding)

        def ask(inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
            return [output for batch in _batches(inputs) for output in write(batch, decoding)]

        return partial(self._timed, self.plain, ask)

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload | None:
        """The strategy does all its own work on the dense model's outputs, and each call decodes `steps` tokens."""
        asked: list[tuple[Sequence[Input], Decoding]] = []
        answered: list[Sequence[Output]] = []

        def record(calls: Sequence[Input], decoding: Decoding) -> Sequence[Output]:
            asked.append((calls, decoding))
            answered.append(self._cached(self._dense)(calls, decoding))
            return answered[-1]

        self._run(self._strategy.scored, model=self._dense, questions=inputs, ask=record)
        parts = []
        for calls, settings in asked:
            for batch in _batches(calls):
                if (part := self.plain.workload(batch, settings, min(steps, settings.max_new_tokens))) is None:
                    return None
                parts.append(part)

        def run() -> None:
            self._timed(self._dense, partial(self._replay, iter(answered)), inputs)
            for part in parts:
                part.run()

        return Workload(run, max((part.peak_memory or 0 for part in parts), default=0) or None)

    def count_tokens(self, text: str) -> int | None:
        return self.plain.count_tokens(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return self.plain.unknown_tokens(text)

    def processes(self) -> Sequence[int]:
        return self.plain.processes()

    def _timed(self, model: Model, ask: Ask, inputs: Sequence[Input]) -> list[Answer]:
        return self._run(self._strategy.timed, model=model, questions=inputs, ask=ask, quietly=True)

    def _replay(self, answered: Iterator[Sequence[Output]], calls: Sequence[Input], _: Decoding) -> Sequence[Output]:
        if len(outputs := next(answered, ())) != len(calls):
            raise NashError(
                f"the strategy '{self._strategy.suite.prompting.name}' made other calls on the same outputs, so it "
                "cannot be timed. Seed its random choices with `prompt.seed`."
            )
        return outputs

    def _cached(self, model: Model) -> Ask:
        return partial(self._strategy.calls.answer, model, title=f"{self._strategy.suite.prompting.name}, calling")


def _batches(inputs: Sequence[Input]) -> list[Sequence[Input]]:
    """For timing, where both models must get the same ones."""
    return [inputs[start : start + BATCH_ROWS] for start in range(0, len(inputs), BATCH_ROWS)]
