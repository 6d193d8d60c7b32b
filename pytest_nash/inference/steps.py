"""Running a strategy that calls the model. All rows advance together, so that each step's calls share batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.hooks import call
from pytest_nash.core.model import REFUSED, Exchange, Input, Model, Output, Trace, input_limit
from pytest_nash.core.progress import track
from pytest_nash.core.strategy import Call, MultiCall, Prompt, Steps
from pytest_nash.core.text import clipped
from pytest_nash.suite.schema.suite import Suite

Ask = Callable[[Sequence[Input], Decoding], Sequence[Output]]
MAX_STEPS = 100
SEED_RANGE = 2**31 - 1  # every library and server accepts a seed below this
BYTES_PER_TOKEN = 3  # a cautious guess, for a model that cannot count tokens


@dataclass
class _Row:
    """The state of the strategy for one example."""

    example: Example
    title: str  # names the row and the strategy in error messages
    steps: Steps
    notes: list[str]
    exchanges: list[Exchange] = field(default_factory=list)
    waiting: list[tuple[Input, Decoding]] = field(default_factory=list)  # the calls of its current step
    text: str | None = None  # the answer, once the strategy has returned

    def advance(self, outputs: list[Output] | None, suite_decoding: Decoding) -> None:
        """Send the strategy its outputs, or start it with None, and keep its next calls or its answer."""
        # `skip=1` leaves out the frame of `_resume`, so that an error names the strategy's line.
        has_returned, value = call(self.title, _resume, self.steps, outputs, skip=1)
        if has_returned:
            if not isinstance(value, str):
                raise NashError(f"{self.title} returned {clipped(repr(value), 200)}. Return the answer, as text.")
            self.text = value
            self.waiting = []
            return
        if not isinstance(value, list | tuple) or not all(isinstance(each, Call) for each in value):
            raise NashError(f"{self.title} yielded {clipped(repr(value), 200)}. Yield a list of Call.")
        self.waiting = [
            (self._input(model_call, call_number), model_call.decoding(suite_decoding))
            for call_number, model_call in enumerate(value, start=len(self.exchanges))
        ]

    def answer(self) -> Output:
        """Return the strategy's answer. It has the tokens of all the calls, and is cut off or refused if most were."""
        assert self.text is not None
        outputs = [exchange.output for exchange in self.exchanges]
        tokens = None
        if all(output.tokens is not None for output in outputs):
            tokens = max(1, sum(output.tokens or 0 for output in outputs))
        cut_off = None
        if all(output.cut_off is not None for output in outputs):
            cut_off_count = sum(1 for output in outputs if output.cut_off)
            cut_off = cut_off_count > len(outputs) / 2
        trace = Trace(self.exchanges, notes=list(dict.fromkeys(self.notes)))
        refusals = [output.finish_reason for output in outputs if output.finish_reason in REFUSED]
        finish_reason = refusals[0] if len(refusals) > len(outputs) / 2 else None
        dropped = max((output.turns_dropped for output in outputs), default=0)
        return Output(self.text.strip(), tokens, cut_off, trace, finish_reason=finish_reason, turns_dropped=dropped)

    def _input(self, model_call: Call, call_number: int) -> Input:
        """Return the model's input for one of the row's calls. Only a call that samples gets a seed."""
        asked = replace(self.example.asked.with_question(model_call.text), example=None)
        if not model_call.temperature:
            return asked
        sample_number = call_number if model_call.seed is None else model_call.seed
        return replace(asked, seed=_seed(self.example.key, sample_number))


def run(
    strategy: MultiCall, suite: Suite, model: Model, inputs: Sequence[Input], ask: Ask, quietly: bool = False
) -> list[Output]:
    """Run the strategy on each input, and return its answers. With `quietly`, show no progress.

    `ask` makes the calls. `model` is used only for its family, its input limit and its token counts.
    """
    rows = _start_rows(strategy, suite, model, inputs)
    suite_decoding = suite.decoding
    for step in range(1, MAX_STEPS + 1):
        active_rows = [row for row in rows if row.text is None]
        if not active_rows:
            break
        inputs_by_decoding: dict[Decoding, list[Input]] = {}
        for row in active_rows:
            for asked, decoding in row.waiting:
                inputs_by_decoding.setdefault(decoding, []).append(asked)
        outputs = {decoding: iter(ask(calls, decoding)) for decoding, calls in inputs_by_decoding.items()}
        # The rows take their outputs in the order in which their inputs were added.
        shown_rows = active_rows if quietly else track(active_rows, f"{suite.prompting.name}, after step {step}")
        for row in shown_rows:
            row_outputs = []
            for asked, decoding in row.waiting:
                output = next(outputs[decoding])
                row.exchanges.append(Exchange(step, asked, decoding, output))
                row_outputs.append(output)
            row.advance(row_outputs, suite_decoding)
    for row in rows:
        if row.text is None:
            raise NashError(f"{row.title} has not returned after {MAX_STEPS} steps. Make it end sooner.")
    return [row.answer() for row in rows]


def first_calls(strategy: MultiCall, suite: Suite, model: Model, asked: Input) -> list[tuple[Input, Decoding]]:
    """Return the calls of the strategy's first step for one input, without running the model."""
    [row] = _start_rows(strategy, suite, model, [asked])
    return row.waiting


def _start_rows(strategy: MultiCall, suite: Suite, model: Model, inputs: Sequence[Input]) -> list[_Row]:
    """Run the strategy for each input, up to its first calls."""
    suite_decoding = suite.decoding
    token_limit = input_limit(model, suite_decoding)
    fits = cache(partial(_fits, model, token_limit))
    rows = []
    for asked in inputs:
        example = asked.example
        assert example is not None
        title = f"row {example.id}: the strategy '{suite.prompting.name}'"
        notes: list[str] = []
        note = partial(_add_note, notes)
        fits_in_chat = partial(_fits_as_question, fits, asked)
        prompt = Prompt(
            asked.question, example.row, model.info.family, _seed(example.key), suite.answer, fits_in_chat, note
        )
        steps = call(title, strategy, prompt)
        row = _Row(example, title, steps, notes)
        row.advance(None, suite_decoding)
        rows.append(row)
    return rows


def _resume(steps: Steps, outputs: list[Output] | None) -> tuple[bool, object]:
    """Resume a strategy. Return whether it has returned, and what it returned or yielded."""
    try:
        calls = next(steps) if outputs is None else steps.send(outputs)
    except StopIteration as end:
        return True, end.value
    return False, calls


def _add_note(notes: list[str], text: object) -> None:
    notes.append(str(text))


def _fits(model: Model, limit: int, text: str) -> bool:
    """Return whether the text has at most `limit` tokens. The count is a guess if the model gives none."""
    tokens = model.count_tokens(text) or len(text.encode()) / BYTES_PER_TOKEN
    return tokens <= limit


def _fits_as_question(fits: Callable[[str], bool], asked: Input, text: str) -> bool:
    return fits(asked.with_question(text).text)


def _seed(*parts: object) -> int:
    return int(digest(parts), 16) % SEED_RANGE
