"""Get a judge's answers to prompts: the probability of yes if the model gives it, and otherwise its reply."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Likelihood, Model, Output, input_limit
from pytest_nash.core.text import clipped
from pytest_nash.inference.generate import generated
from pytest_nash.metrics import judge_text
from pytest_nash.metrics.judge import Answer

SHORT = Decoding(max_input_tokens=32768, max_new_tokens=16)
LONG = replace(SHORT, max_new_tokens=1024)  # for a judge that reasons before it answers
YES = ("yes", "Yes", "Yes.")
NO = ("no", "No", "No.")
# If all these replies together are less likely, the model would say something else, and their ratio means little.
MIN_PROBABILITY = 0.05
MAX_QUOTED_CHARACTERS = 200


def too_long(model: Model, prompt: str, decoding: Decoding = SHORT) -> Answer | None:
    """Return an unreadable answer for a prompt that the model would cut, or None if the prompt fits."""
    tokens = model.count_tokens(prompt) or 0
    limit = input_limit(model, decoding)
    if tokens <= limit:
        return None
    return Answer(None, f"the prompt has {tokens:,} tokens, and the judge reads {limit:,}")


def answers(model: Model, inputs: Sequence[Input]) -> list[Answer]:
    """Return the model's answer to each prompt of one batch.

    The probability of yes is tried first, then a short reply, then a long one if the short one was only reasoning.
    """
    found: dict[int, Answer] = {}
    likelihoods = model.loglikelihood(inputs, [YES + NO] * len(inputs), SHORT)
    for row, of_replies in enumerate(likelihoods or []):
        probability = _probability_of_yes(of_replies)
        if probability is not None:
            found[row] = Answer(probability, f"the probability of yes is {probability:.3f}")

    rows = [row for row in range(len(inputs)) if row not in found]
    replies = _replies(model, inputs, rows, SHORT)
    unfinished = [row for row in rows if not replies[row].text]
    with_room = [row for row in unfinished if not too_long(model, inputs[row].text, LONG)]
    replies |= _replies(model, inputs, with_room, LONG)
    found |= {row: _read(reply) for row, reply in replies.items()}
    return [found[row] for row in range(len(inputs))]


def _probability_of_yes(likelihoods: Sequence[Likelihood]) -> float | None:
    """Return the share of yes in the probability of yes or no, or None if that share says nothing."""
    of_yes = likelihoods[: len(YES)]
    of_no = likelihoods[len(YES) :]
    if {each.text for each in of_yes} & {each.text for each in of_no}:  # the tokenizer cannot tell them apart
        return None
    yes = sum(math.exp(each.log_probability) for each in of_yes)
    no = sum(math.exp(each.log_probability) for each in of_no)
    return yes / (yes + no) if yes + no >= MIN_PROBABILITY else None


def _replies(model: Model, inputs: Sequence[Input], rows: Sequence[int], decoding: Decoding) -> dict[int, Output]:
    """Return what the model writes for these rows of the inputs, by row."""
    if not rows:
        return {}
    outputs = generated(model, [inputs[row] for row in rows], decoding)
    return dict(zip(rows, outputs, strict=True))


def _read(reply: Output) -> Answer:
    """Return the answer that a written reply holds."""
    score = judge_text.score_of(reply.text)
    shown = clipped(reply.text or reply.reasoning, MAX_QUOTED_CHARACTERS)
    return Answer(score, repr(shown) if score is None else shown)
