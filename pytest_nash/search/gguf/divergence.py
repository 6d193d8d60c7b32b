"""How far a quantised model's next-token distribution is from the reference model's, on what that model writes.

The server gives no likelihood of a text that it is handed. So both write greedily, and are compared for as long as
they have written the same tokens, up to and with the first step at which they part.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pytest_nash.backends.llama_cpp.model import Step
from pytest_nash.core.errors import NashError

LIKELIEST = 20  # tokens that are read at each step. The others count as one
MIN_PROBABILITY = 1e-6


def mean(reference: Sequence[Sequence[Step]], candidate: Sequence[Sequence[Step]]) -> float:
    """Return the mean Kullback-Leibler divergence of a step, in nats."""
    found = [each for rows in zip(reference, candidate, strict=True) for each in _of_row(*rows)]
    if not found:
        raise NashError("the model wrote nothing on the held-out rows. Check the suite's prompt.")
    return fmean(found)


def _of_row(reference: Sequence[Step], candidate: Sequence[Step]) -> Iterator[float]:
    for (token, likeliest), (candidate_token, candidate_likeliest) in zip(reference, candidate, strict=False):
        yield _of_step(likeliest, candidate_likeliest)
        if token != candidate_token:
            return


def _of_step(reference: Mapping[int, float], candidate: Mapping[int, float]) -> float:
    """Take each model's log-probabilities by token. One that the candidate does not list is at most its last."""
    bound = min(candidate.values())
    tokens = [token for token in reference if token in candidate or reference[token] > bound]
    pairs = [(math.exp(reference[token]), math.exp(candidate.get(token, bound))) for token in tokens]
    rest = 1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)
    return max(0, sum(p * math.log(p / max(q, MIN_PROBABILITY)) for p, q in (*pairs, rest) if p > MIN_PROBABILITY))
