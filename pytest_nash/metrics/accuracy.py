"""Exact match with any reference, apart from letter case and spacing."""

from collections.abc import Sequence

from pytest_nash.core.metric import Metric, Stats


def make(name: str, strict: bool) -> Metric:
    return Metric(name, _matches, exact_match=True)


def _matches(output: str, references: Sequence[str]) -> Stats:
    return [float(any(output.casefold().split() == text.casefold().split() for text in references))]
