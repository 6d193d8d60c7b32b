"""The tokens that a model needs on a task, besides those that it copies from its input."""

from collections.abc import Sequence

import torch

from pytest_nash.pruning.calibration import CalibrationRow

SHARE = 0.2  # the share of the vocabulary to keep
FEWEST = 2000  # the minimum number of tokens to keep


def common_tokens(rows: Sequence[CalibrationRow], size: int) -> list[int]:
    """Return the sorted ids of the tokens that the dense model is likeliest to write, from a vocabulary of `size`."""
    expected_counts = 1 / torch.arange(1.0, size + 1)  # a prior: tokenizers number their frequent tokens first
    for row in rows:
        tokens = row.text.top_tokens.cpu()
        probabilities = row.text.top_probabilities.cpu()
        not_in_input = ~torch.isin(tokens, row.tokens.cpu())
        expected_counts.index_add_(0, tokens[not_in_input], probabilities[not_in_input])
    count = max(FEWEST, int(SHARE * size))
    commonest: list[int] = expected_counts.argsort(descending=True, stable=True)[:count].tolist()
    return sorted(commonest)
