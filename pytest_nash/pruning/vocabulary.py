"""The tokens that a model needs on a task, besides those that it copies from its input."""

from collections.abc import Sequence

import torch

from pytest_nash.pruning.calibration import CalibrationRow

SHARE, FEWEST = 0.2, 2000  # of the vocabulary, which is kept


def common_tokens(rows: Sequence[CalibrationRow], size: int) -> list[int]:
    """By how often the dense model is expected to write each. Tokenizers number their frequent tokens first."""
    expected = 1 / torch.arange(1.0, size + 1)
    for row in rows:
        tokens, probabilities = row.text.top_tokens.cpu(), row.text.top_probabilities.cpu()
        new = ~torch.isin(tokens, row.tokens.cpu())
        expected.index_add_(0, tokens[new], probabilities[new])
    kept: list[int] = expected.argsort(descending=True, stable=True)[: max(FEWEST, int(SHARE * size))].tolist()
    return sorted(kept)
