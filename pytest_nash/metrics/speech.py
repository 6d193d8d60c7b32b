"""Word and character error rates over a corpus, by jiwer. A row counts against its nearest target."""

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
    kind = _normalizer_kind(settings, language)
    align = jiwer.process_words if name == "wer" else jiwer.process_characters
    count_errors = partial(_errors_and_length, align)
    return Metric(
        name,
        partial(count_errors, _normalizer(name, kind, language)),
        title=name.upper(),
        aggregate=_rate,
        of_sums=True,
        error_rate=True,
        style="percent",
        libraries=("jiwer", "whisper-normalizer") if settings.normalize else ("jiwer",),
        signature=f"normalizer:{kind}",
        corrections=legacy.error_rate_corrections(count_errors, language, settings),
    )


def _normalizer_kind(settings: MetricSettings, language: str | None) -> str:
    """Return `none`, `english` or `basic`. If the suite names no language, the targets decide."""
    if not settings.normalize:
        return "none"
    is_english = (language == "en") if language else languages.is_english(settings.references)
    return "english" if is_english else "basic"


def _normalizer(name: str, kind: str, language: str | None) -> Normalizer:
    """Return the function that normalises a transcript, and then spaces it for counting words or characters."""
    if kind == "none":
        return str  # leaves a text as it is
    normalize = transcripts.english() if kind == "english" else partial(transcripts.basic, language=language)
    respace = as_words if name == "wer" else transcripts.as_characters
    return lambda text: respace(normalize(text))


def _errors_and_length(
    align: Callable[[str, str], Any], normalize: Normalizer, output: str, targets: Sequence[str]
) -> Stats:
    """Return the output's errors and the target's length, for the target that gives the lowest error rate."""

    def clean(text: str) -> str:
        return " ".join(normalize(text).split())

    def stats_against(target: str) -> list[float]:
        alignment = align(clean(target), clean(output))
        missed = alignment.substitutions + alignment.deletions
        errors = missed + alignment.insertions
        length = missed + alignment.hits
        return [float(errors), float(length)]

    def error_rate(stats: list[float]) -> float:
        errors, length = stats
        return errors / max(1, length)

    return min((stats_against(target) for target in targets), key=error_rate)


def _rate(sums: Any) -> Any:
    """Divide the errors by the targets' length. For empty targets that is the count of insertions, as in jiwer."""
    errors = sums[..., 0]
    length = sums[..., 1]
    return errors / np.maximum(1, length)
