"""Self-consistency (Wang et al., 2022): a majority vote over samples."""

from collections import Counter
from collections.abc import Sequence

from pytest_nash.core.strategy import Call, Prompt, Steps
from pytest_nash.suite import templates
from pytest_nash.suite.schema.strategies import Sampling

NO_MAJORITY = "no two samples gave the same answer, so the first stands"


def samples(prompt: Prompt, keys: Sampling) -> Sequence[Call]:
    """Strategies with the same keys ask for the same samples, and so share them."""
    return [Call(templates.render(keys.sample_prompt, lambda _: prompt.text), keys.temperature)] * keys.samples


def self_consistency(keys: Sampling, prompt: Prompt) -> Steps:
    """Returns the first sample with the commonest answer. An empty answer has no vote."""
    outputs = yield samples(prompt, keys)
    answers = [" ".join(prompt.answer(output.text).casefold().split()) for output in outputs]
    [(winner, votes)] = Counter(filter(None, answers)).most_common(1) or [("", 0)]
    if votes < 2:
        prompt.note(NO_MAJORITY)
    return outputs[answers.index(winner)].text
