"""Word and character error rates over a corpus, by jiwer. A row counts against its nearest reference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jiwer
import numpy as np
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics.text import short_code


def _english() -> Callable[[str], str]:
    """Whisper's knows contractions by their straight apostrophe alone, and editors type a curly one."""
    normalize = EnglishTextNormalizer()
    return lambda text: str(normalize(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))


NORMALIZERS = {"none": lambda: str, "english": _english, "basic": BasicTextNormalizer}


def make(name: str, settings: MetricSettings) -> Metric:
    kind = "none" if not settings.normalize else "english" if short_code(settings.language) == "en" else "basic"
    align = jiwer.process_words if name == "wer" else jiwer.process_characters
    return Metric(
        name,
        partial(_errors_and_length, align, NORMALIZERS[kind]()),
        title=name.upper(),
        aggregate=_rate,
        of_sums=True,
        error_rate=True,
        style="percent",
        libraries=("jiwer", *["whisper-normalizer"] * settings.normalize),
        signature=f"normalizer:{kind}",
    )


def _errors_and_length(
    align: Callable[[str, str], Any], normalize: Callable[[str], str], output: str, references: Sequence[str]
) -> Stats:
    def clean(text: str) -> str:
        return " ".join(normalize(text).split())

    def against(reference: str) -> list[float]:
        found = align(clean(reference), clean(output))
        wrong = found.substitutions + found.deletions
        return [float(wrong + found.insertions), float(wrong + found.hits)]

    return min(map(against, references), key=lambda stats: stats[0] / max(1, stats[1]))


def _rate(sums: Any) -> Any:
    """As in jiwer, with no reference words it is the count of insertions."""
    return sums[..., 0] / np.maximum(1, sums[..., 1])
