"""Fitting examples to the tokens that a model reads: as many shots as there is room for, and a chat's latest turns."""

from collections.abc import Callable
from dataclasses import replace

from pytest_nash.core import chat
from pytest_nash.core.example import Example
from pytest_nash.core.model import Model
from pytest_nash.suite.examples import ExampleSet
from pytest_nash.suite.shots import Preamble

Fits = Callable[[str], bool]


def is_needed(sample: ExampleSet) -> bool:
    return bool(sample.preambles) or any(example.messages for example in sample.examples)


def fitted(sample: ExampleSet, model: Model, limit: int) -> ExampleSet:
    """Return the sample with each example fitted to `limit` tokens, and with notices of what that dropped."""

    def fits(text: str) -> bool:
        return (model.count_tokens(text) or 0) <= limit

    examples = [_with_latest_turns(example, fits) for example in sample.examples]
    if sample.preambles:
        examples = [_with_shots(example, sample.preambles[example.slice], fits) for example in examples]
    notices = list(sample.notices)
    shots = [example.shots_dropped for example in examples if example.shots_dropped]
    if shots:
        notices.append(
            f"dropped {sum(shots)} shot(s) from {len(shots)} of {len(examples)} prompts, to fit {limit} tokens"
        )
    turns = [example.turns_dropped for example in examples if example.turns_dropped]
    if turns:
        notices.append(
            f"dropped {sum(turns)} early turn(s) from {len(turns)} of {len(examples)} chats, to fit {limit} tokens"
        )
    return replace(sample, examples=examples, notices=notices)


def _with_shots(example: Example, preamble: Preamble, fits: Fits) -> Example:
    """Put as many shots as fit before the example's question."""
    asked = example.asked
    question, dropped = preamble.before(asked.question, lambda text: fits(asked.with_question(text).text))
    return replace(example.asking(asked.with_question(question)), shots_dropped=dropped)


def _with_latest_turns(example: Example, fits: Fits) -> Example:
    """Drop a chat's earliest turns until it fits, or only its system prompt and its last turn are left."""
    while True:
        shorter = chat.without_first_turn(example.messages)
        if shorter is None or fits(example.input):
            return example
        example = replace(example.asking(example.asked.with_chat(shorter)), turns_dropped=example.turns_dropped + 1)
