"""Self-consistency (Wang et al., 2022): a majority vote over samples."""

from collections import Counter
from collections.abc import Sequence

from pytest_nash.core.strategy import Call, Prompt, Steps
from pytest_nash.suite import templates
from pytest_nash.suite.schema.strategies import Sampling

NO_MAJORITY = "no two samples gave the same answer, so the first stands"


def samples(prompt: Prompt, settings: Sampling) -> Sequence[Call]:
    """Return a call for each sample. Strategies with the same settings make the same calls, and so share them."""
    text = templates.render(settings.sample_prompt, lambda name: prompt.text)  # its only placeholder is {prompt}
    call = Call(text, settings.temperature)
    return [call] * settings.samples


def self_consistency(settings: Sampling, prompt: Prompt) -> Steps:
    """Sample the model, and return the first output that gives the commonest answer. An empty answer has no vote."""
    outputs = yield samples(prompt, settings)
    answers = [_normalized(prompt.answer(output.text)) for output in outputs]
    votes = Counter(answer for answer in answers if answer)
    winner = max(votes, key=lambda answer: votes[answer], default="")
    if votes[winner] < 2:
        prompt.note(NO_MAJORITY)
    first_winning_sample = answers.index(winner)
    return outputs[first_winning_sample].text


def _normalized(answer: str) -> str:
    """Return an answer in lower case and with single spaces, so that its spellings vote together."""
    return " ".join(answer.casefold().split())
