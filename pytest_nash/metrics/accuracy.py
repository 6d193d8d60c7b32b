"""Exact match with any reference, apart from letter case and spacing."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from pytest_nash.core.metric import Correction, Metric, MetricSettings, Stats
from pytest_nash.metrics.text import spaced

WHOLE_NUMBER = re.compile(r"\A(\s*-?\d+)\.0\s*\Z")  # which most formats cannot tell from 3
REASON = "accuracy now ignores spaces in Chinese, Japanese and Thai, and takes 3.0 for 3"


def make(name: str, settings: MetricSettings) -> Metric:
    correction = Correction(partial(_matches, str.split), REASON)
    return Metric(name, partial(_matches, _words), exact_match=True, correction=correction)


def _words(text: str) -> list[str]:
    return spaced(WHOLE_NUMBER.sub(r"\1", text)).split()


def _matches(split: Callable[[str], list[str]], output: str, references: Sequence[str]) -> Stats:
    return [float(any(split(output.casefold()) == split(text.casefold()) for text in references))]
