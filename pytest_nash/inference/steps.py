"""Running a strategy that calls the model. All rows go on together, so that each step's calls share batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from statistics import fmean
from typing import NamedTuple

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.hooks import call
from pytest_nash.core.model import Input, Model, Output, input_limit
from pytest_nash.core.progress import track
from pytest_nash.core.strategy import Call, MultiCall, Prompt, Steps
from pytest_nash.core.text import clipped
from pytest_nash.suite.schema.suite import Suite

Ask = Callable[[Sequence[Input], Decoding], Sequence[Output]]
MOST_STEPS = 100
SEEDS = 2**31 - 1  # as many as every library and server takes
BYTES_PER_TOKEN = 3  # a cautious guess, for a model that counts none


class Exchange(NamedTuple):
    step: int
    asked: Input
    decoding: Decoding
    output: Output


@dataclass(frozen=True)
class Answer(Output):
    """What a strategy returned. Its `tokens` are those of all its calls, and it is cut off if most of them were."""

    exchanges: Sequence[Exchange] = ()
    notes: Sequence[str] = ()


@dataclass
class _Row:
    question: Example
    title: str
    steps: Steps
    notes: list[str]
    exchanges: list[Exchange] = field(default_factory=list)
    waiting: list[tuple[Input, Decoding]] = field(default_factory=list)
    text: str | None = None  # once it has returned

    def go_on(self, outputs: list[Output] | None, usual: Decoding) -> None:
        returned, value = call(self.title, _sent, self.steps, outputs, skip=1)
        if returned and isinstance(value, str):
            self.text, self.waiting = value, []
        elif not returned and isinstance(value, list | tuple) and all(isinstance(each, Call) for each in value):
            numbered = enumerate(value, len(self.exchanges))
            self.waiting = [(self._input(each, number), each.decoding(usual)) for number, each in numbered]
        else:
            did, remedy = (
                ("returned", "Return the answer, as text") if returned else ("yielded", "Yield a list of Call")
            )
            raise NashError(f"{self.title} {did} {clipped(repr(value), 200)}. {remedy}.")

    def answer(self) -> Answer:
        assert self.text is not None
        counts, cuts = ([getattr(each.output, key) for each in self.exchanges] for key in ("tokens", "cut_off"))
        tokens = None if None in counts else max(1, sum(counts))
        cut_off = None if None in cuts else bool(cuts) and fmean(cuts) > 0.5
        return Answer(self.text.strip(), tokens, cut_off, self.exchanges, list(dict.fromkeys(self.notes)))

    def _input(self, wanted: Call, number: int) -> Input:
        seed = _seed(self.question.key, number if wanted.seed is None else wanted.seed) if wanted.temperature else 0
        return Input(wanted.text, self.question.audio, seed)


def run(
    strategy: MultiCall, suite: Suite, model: Model, questions: Sequence[Input], ask: Ask, quietly: bool = False
) -> list[Answer]:
    """`ask` answers the calls. `model` only says what fits it."""
    rows, usual = _started(strategy, suite, model, questions), suite.decoding
    for step in range(1, MOST_STEPS + 1):
        if not (going := [row for row in rows if row.text is None]):
            break
        wanted: dict[Decoding, list[Input]] = {}
        for asked, decoding in (pair for row in going for pair in row.waiting):
            wanted.setdefault(decoding, []).append(asked)
        outputs = {decoding: iter(ask(inputs, decoding)) for decoding, inputs in wanted.items()}
        for row in going if quietly else track(going, f"{suite.prompting.name}, after step {step}"):
            done = [Exchange(step, asked, decoding, next(outputs[decoding])) for asked, decoding in row.waiting]
            row.exchanges += done
            row.go_on([each.output for each in done], usual)
    if endless := next((row for row in rows if row.text is None), None):
        raise NashError(f"{endless.title} has not returned after {MOST_STEPS} steps. Make it end sooner.")
    return [row.answer() for row in rows]


def first_calls(strategy: MultiCall, suite: Suite, model: Model, question: Input) -> list[tuple[Input, Decoding]]:
    """Which no output decides."""
    return _started(strategy, suite, model, [question])[0].waiting


def _started(strategy: MultiCall, suite: Suite, model: Model, questions: Sequence[Input]) -> list[_Row]:
    limit, usual, rows = input_limit(model, suite.decoding), suite.decoding, []
    fits = cache(partial(_fits, model, limit))
    for question in questions:
        question = question.example  # type: ignore
        assert isinstance(question, Example)
        title, notes = f"row {question.id}: the strategy '{suite.prompting.name}'", list[str]()
        note = partial(_add, notes)
        prompt = Prompt(question.input, question.row, model.info.family, _seed(question.key), suite.answer, fits, note)
        rows.append(row := _Row(question, title, call(title, strategy, prompt), notes))
        row.go_on(None, usual)
    return rows


def _sent(steps: Steps, outputs: list[Output] | None) -> tuple[bool, object]:
    """Whether it has returned, and what it returned or yielded."""
    try:
        return False, next(steps) if outputs is None else steps.send(outputs)
    except StopIteration as end:
        return True, end.value


def _add(notes: list[str], text: object) -> None:
    notes.append(str(text))


def _fits(model: Model, limit: int, text: str) -> bool:
    return (model.count_tokens(text) or len(text.encode()) / BYTES_PER_TOKEN) <= limit


def _seed(*parts: object) -> int:
    return int(digest(parts), 16) % SEEDS
