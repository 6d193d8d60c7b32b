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

Merge = Callable[[float, Samples], Reasons]  # takes the similarity
NO_REASONS = "no sample gave a reason, so the plain prompt was asked"
NONE_CHOSEN = "no reason was chosen, so the plain prompt was asked"
TOO_MANY = "some chosen reasons were dropped, to fit max_input_tokens or the model's limit"


def combinatorial(keys: Combinatorial, merge: Merge, prompt: Prompt) -> Steps:
    outputs = yield samples(prompt, keys)
    reasons = merge(keys.similarity, tuple(map(split, outputs)))
    chosen = choose(reasons, keys, prompt.seed) if reasons.texts else []
    if not chosen:
        prompt.note(NONE_CHOSEN if reasons.texts else NO_REASONS)

    def asking(count: int) -> str:
        total = sum(weight for _, weight in chosen[:count])
        listed = "\n".join(f"- [{weight / total:.2g}] {text}" for text, weight in chosen[:count])
        parts = {"reasons": listed, "prompt": prompt.text}
        return templates.render(keys.final_prompt, parts.__getitem__) if count else prompt.text

    kept = bisect_left(range(1, len(chosen) + 1), True, key=lambda count: not prompt.fits(asking(count)))
    if kept < len(chosen):
        prompt.note(TOO_MANY)
    [final] = yield [Call(asking(kept))]
    return final.text


def choose(reasons: Reasons, keys: Combinatorial, seed: int) -> list[tuple[str, int]]:
    """With their weights: the heaviest first, and then the commonest."""
    linear = qubo.linear_terms(reasons.given, keys.mu, keys.alpha)
    if keys.select == "linear":  # whose minimum needs no search
        weights = [int(term > 0) for term in linear]
    else:
        energy = qubo.matrix(linear, qubo.quadratic_terms(reasons.given, keys.beta), keys.bits)
        weights = qubo.weights(qubo.anneal(energy, seed), keys.bits).tolist()
    if keys.select == "random":  # as many, so that only the choice differs
        random.Random(seed).shuffle(weights)
    counts = reasons.given.sum(0)
    order = sorted(range(len(weights)), key=lambda place: (-weights[place], -counts[place]))
    return [(reasons.texts[place], weights[place]) for place in order if weights[place]]
