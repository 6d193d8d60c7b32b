"""A model and a strategy that calls it many times, wrapped as one `Model` that is scored and timed like any other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import BATCH_ROWS, Input, Model, Output, Workload
from pytest_nash.core.service import Service
from pytest_nash.core.strategy import MultiCall
from pytest_nash.inference import steps
from pytest_nash.inference.calls import Calls
from pytest_nash.inference.generate import as_outputs
from pytest_nash.inference.steps import Ask
from pytest_nash.suite.schema.suite import Suite

LABEL_NOTICE = "calls are cached under the label '{}', so a change to the model shows only under a new label"


@dataclass(frozen=True)
class ReadyStrategy:
    """A suite's strategy, with all that it needs."""

    suite: Suite
    scored: MultiCall  # the strategy for scoring, which may cache its own work
    timed: MultiCall  # the strategy for timing, which does all its work each time
    calls: Calls
    provenance: Mapping[str, Any]
    later_calls: int | None = None  # the number of a row's calls after its first step, if that is known


class StrategyModel(Model):
    """A model whose output is a strategy's answer. It has no losses, as no single call decides that answer.

    Its calls are cached, and its answers are not. It is timed on the calls that the strategy makes of the
    `reference` model, so that both models do the same work.
    """

    def __init__(self, model: Model, strategy: ReadyStrategy, reference: Model | None = None) -> None:
        self.plain = model  # without the strategy
        self._strategy = strategy
        self._reference = reference or model
        notices = model.info.notices
        label = strategy.calls.label_of(model)
        if label:
            notices = (*notices, LABEL_NOTICE.format(label))
        self.info = replace(model.info, fingerprint=None, notices=notices)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        """Return all rows as one batch, as the strategy's calls are batched step by step."""
        return [list(range(len(inputs)))]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        return self._run_for_scoring(self.plain, self._cached_ask(self.plain), inputs)

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        """Return a function that runs the strategy on the deployed model, with no cache of calls."""
        deployed = cache(self.plain.deployed)

        def generate_batch(batch: Sequence[Input], decoding: Decoding) -> list[Output]:
            written = deployed(decoding)(batch)
            if not isinstance(written, list | tuple) or len(written) != len(batch):
                raise NashError("to time this strategy, the backend's `deployed` must return its outputs. Make it so.")
            return as_outputs(written, decoding)

        def ask(inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
            return [output for batch in _batches(inputs) for output in generate_batch(batch, decoding)]

        return partial(self._run_for_timing, self.plain, ask)

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload | None:
        """Return work that replays the strategy on the reference's outputs, and decodes `steps` tokens a call.

        Return None if the model cannot be held to a number of tokens.
        """
        asked: list[tuple[Sequence[Input], Decoding]] = []
        answered: list[Sequence[Output]] = []

        def record(calls: Sequence[Input], decoding: Decoding) -> Sequence[Output]:
            asked.append((calls, decoding))
            answered.append(self._cached_ask(self._reference)(calls, decoding))
            return answered[-1]

        self._run_for_scoring(self._reference, record, inputs)  # run only to fill `asked` and `answered`
        parts = []
        for calls, call_decoding in asked:
            for batch in _batches(calls):
                part = self.plain.workload(batch, call_decoding, min(steps, call_decoding.max_new_tokens))
                if part is None:
                    return None
                parts.append(part)

        def run() -> None:
            self._run_for_timing(self._reference, partial(self._replay, iter(answered)), inputs)
            for part in parts:
                part.run()

        peaks = [part.peak_memory for part in parts if part.peak_memory]
        return Workload(run, max(peaks, default=None))

    def count_tokens(self, text: str) -> int | None:
        return self.plain.count_tokens(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return self.plain.unknown_tokens(text)

    def processes(self) -> Sequence[int]:
        return self.plain.processes()

    def service(self) -> Service | None:
        return self.plain.service()

    def _run_for_scoring(self, model: Model, ask: Ask, inputs: Sequence[Input]) -> list[Output]:
        return steps.run(self._strategy.scored, self._strategy.suite, model, inputs, ask)

    def _run_for_timing(self, model: Model, ask: Ask, inputs: Sequence[Input]) -> list[Output]:
        return steps.run(self._strategy.timed, self._strategy.suite, model, inputs, ask, quietly=True)

    def _replay(self, answered: Iterator[Sequence[Output]], calls: Sequence[Input], _: Decoding) -> Sequence[Output]:
        """Answer the calls with the next outputs that were recorded."""
        outputs = next(answered, ())
        if len(outputs) != len(calls):
            raise NashError(
                f"the strategy '{self._strategy.suite.prompting.name}' made other calls on the same outputs, so it "
                "cannot be timed. Seed its random choices with `prompt.seed`."
            )
        return outputs

    def _cached_ask(self, model: Model) -> Ask:
        return partial(self._strategy.calls.answer, model, title=f"{self._strategy.suite.prompting.name}, calling")


def _batches(inputs: Sequence[Input]) -> list[Sequence[Input]]:
    """Cut the inputs into batches of one size, as both models must be timed on the same ones."""
    return [inputs[start : start + BATCH_ROWS] for start in range(0, len(inputs), BATCH_ROWS)]
