"""Exact match with any reference, apart from letter case, spacing, and the way in which a number is written."""

from collections.abc import Callable, Sequence
from functools import partial

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import legacy, numbers
from pytest_nash.metrics.languages import short_code
from pytest_nash.metrics.text import comparable, spaced


def make(name: str, settings: MetricSettings) -> Metric:
    language = settings.language and short_code(settings.language)
    corrections = legacy.accuracy_corrections(_matches)
    return Metric(name, partial(_matches, partial(_words, language)), exact_match=True, corrections=corrections)


def _words(language: str | None, text: str) -> list[str]:
    return spaced(comparable(numbers.standard(text, language))).split()


def _matches(split: Callable[[str], list[str]], output: str, references: Sequence[str]) -> Stats:
    return [float(any(split(output.casefold()) == split(text.casefold()) for text in references))]
