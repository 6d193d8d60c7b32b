"""Combinatorial Reasoning, after Esencan et al. (2024): sample reasons, merge them, choose some, and ask again."""

import random
from bisect import bisect_left
from collections.abc import Callable

from pytest_nash.core.strategy import Call, Prompt, Steps
from pytest_nash.strategies import qubo
from pytest_nash.strategies.reasons import Reasons, Samples, split
from pytest_nash.strategies.self_consistency import samples
from pytest_nash.suite import templates
from pytest_nash.suite.schema.strategies import Combinatorial

Merge = Callable[[float, Samples], Reasons]  # takes the cosine above which two sentences are one reason
NO_REASONS = "no sample gave a reason, so the plain prompt was asked"
NONE_CHOSEN = "no reason was chosen, so the plain prompt was asked"
REASONS_DROPPED = "some chosen reasons were dropped, to fit max_input_tokens or the model's limit"


def combinatorial(settings: Combinatorial, merge: Merge, prompt: Prompt) -> Steps:
    """Sample reasons, choose among them, and return the model's answer to a prompt that lists the chosen ones."""
    outputs = yield samples(prompt, settings)
    sampled_reasons = tuple(split(output) for output in outputs)
    reasons = merge(settings.similarity, sampled_reasons)
    chosen = choose(reasons, settings, prompt.seed) if reasons.texts else []
    if not chosen:
        prompt.note(NONE_CHOSEN if reasons.texts else NO_REASONS)

    kept_count = _count_that_fits(settings, prompt, chosen)
    if kept_count < len(chosen):
        prompt.note(REASONS_DROPPED)
    final_prompt = _final_prompt(settings, prompt, chosen[:kept_count])
    [answer] = yield [Call(final_prompt)]
    return answer.text


def _count_that_fits(settings: Combinatorial, prompt: Prompt, chosen: list[tuple[str, int]]) -> int:
    """Return how many of the chosen reasons, from the first, fit in the model's input."""

    def is_too_long(count: int) -> bool:
        return not prompt.fits(_final_prompt(settings, prompt, chosen[:count]))

    # The counts start at 1, so the index of the first count that is too long equals the largest count that fits.
    counts = range(1, len(chosen) + 1)
    return bisect_left(counts, True, key=is_too_long)


def _final_prompt(settings: Combinatorial, prompt: Prompt, chosen: list[tuple[str, int]]) -> str:
    """Return the prompt that lists the reasons with their shares of the weight, or the plain one if there are none."""
    if not chosen:
        return prompt.text
    total = sum(weight for _, weight in chosen)
    listed = "\n".join(f"- [{weight / total:.2g}] {text}" for text, weight in chosen)
    values = {"reasons": listed, "prompt": prompt.text}
    return templates.render(settings.final_prompt, lambda name: values[name])


def choose(reasons: Reasons, settings: Combinatorial, seed: int) -> list[tuple[str, int]]:
    """Return the chosen reasons with their weights: the heaviest first, and among equals the commonest."""
    linear = qubo.linear_terms(reasons.given, settings.mu, settings.alpha)
    if settings.select == "linear":  # the minimum of the linear terms alone needs no search
        weights = [int(term > 0) for term in linear]
    else:
        quadratic = qubo.quadratic_terms(reasons.given, settings.beta)
        energy = qubo.matrix(linear, quadratic, settings.bits)
        solution = qubo.anneal(energy, seed)
        weights = qubo.weights(solution, settings.bits).tolist()
    if settings.select == "random":  # as many reasons as the QUBO chose, so that only the choice differs
        random.Random(seed).shuffle(weights)
    sample_counts = reasons.given.sum(0)  # [reasons]
    order = sorted(range(len(weights)), key=lambda index: (-weights[index], -sample_counts[index]))
    return [(reasons.texts[index], weights[index]) for index in order if weights[index]]
