"""Word and character error rates over a corpus, by jiwer. A row counts against its nearest reference."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jiwer
import numpy as np

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import languages, legacy, transcripts
from pytest_nash.metrics.text import as_words
from pytest_nash.metrics.transcripts import Normalizer


def make(name: str, settings: MetricSettings) -> Metric:
    language = settings.language and languages.short_code(settings.language)
    is_english = language == "en" if language else languages.is_english(settings.references)
    kind = _kind(settings, is_english)
    normalize = transcripts.english() if kind == "english" else partial(transcripts.basic, language=language)
    split = as_words if name == "wer" else transcripts.as_characters
    count = partial(_errors_and_length, jiwer.process_words if name == "wer" else jiwer.process_characters)
    return Metric(
        name,
        partial(count, (lambda text: split(normalize(text))) if settings.normalize else str),
        title=name.upper(),
        aggregate=_rate,
        of_sums=True,
        error_rate=True,
        style="percent",
        libraries=("jiwer", *["whisper-normalizer"] * settings.normalize),
        signature=f"normalizer:{kind}",
        corrections=legacy.error_rate_corrections(count, language, settings),
    )


def _kind(settings: MetricSettings, is_english: bool) -> str:
    if not settings.normalize:
        return "none"
    return "english" if is_english else "basic"


def _errors_and_length(
    align: Callable[[str, str], Any], normalize: Normalizer, output: str, references: Sequence[str]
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
