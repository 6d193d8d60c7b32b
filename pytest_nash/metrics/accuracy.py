"""Exact match with any target, apart from letter case, spacing, and the way in which a number is written."""

from collections.abc import Callable, Sequence
from functools import partial

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import legacy, numbers
from pytest_nash.metrics.languages import short_code
from pytest_nash.metrics.text import comparable, spaced


def make(name: str, settings: MetricSettings) -> Metric:
    language = settings.language and short_code(settings.language)

    def split(text: str) -> list[str]:
        text = numbers.standardize(text, language)
        return spaced(comparable(text)).split()

    row_stats = partial(_matches, split)
    return Metric(name, row_stats, exact_match=True, corrections=legacy.accuracy_corrections(_matches))


def _matches(split: Callable[[str], list[str]], output: str, targets: Sequence[str]) -> Stats:
    """Score 1 if the output splits into the same words as any target, whatever their case, and 0 if not."""
    output_words = split(output.casefold())
    is_match = any(output_words == split(target.casefold()) for target in targets)
    return [float(is_match)]
