"""Corpus BLEU and chrF, by sacrebleu."""

import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import languages, legacy
from pytest_nash.metrics.text import as_words, on_prepared_text

TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", "other": "char"}


def make(name: str, settings: MetricSettings) -> Metric:
    scorer = CHRF() if name == "chrf" else _bleu(settings)
    cite = partial(_signature, scorer)
    signature = "|".join(cite(1).split("|")[1:-1])  # without the references, which the rows say, and the version
    score = partial(_row_stats, scorer)
    # Where outputs serve as the references, no script is known beforehand.
    unknown_script = not settings.references and "tok:13a" in signature
    return Metric(
        name,
        on_prepared_text(score, as_words if unknown_script else partial(unicodedata.normalize, "NFC")),
        title="chrF" if name == "chrf" else "BLEU",
        aggregate=partial(np.apply_along_axis, partial(_score, scorer), -1),
        of_sums=True,  # BLEU smooths by the count of n-grams
        style="points",
        libraries=("sacrebleu",),
        signature=signature,
        cite=cite,
        corrections=legacy.translation_corrections(score, signature, settings),
    )


def _bleu(settings: MetricSettings) -> BLEU:
    named = languages.short_code(settings.language or "")
    language = named if named in TOKENIZERS else languages.unspaced_script(settings.references)
    try:
        return BLEU(tokenize=TOKENIZERS.get(language or "", "13a"), force=True)
    except RuntimeError:
        raise NashError(f"BLEU needs MeCab for this language. Run: pip install 'sacrebleu[{language}]'") from None


def _row_stats(scorer: Any, output: str, references: Sequence[str]) -> Stats:
    """By the method that sacrebleu's own significance tests use."""
    [stats] = scorer._extract_corpus_statistics([output], [[reference] for reference in references])
    return list(map(float, stats))


def _score(scorer: Any, sums: Any) -> float:
    return float(scorer._compute_score_from_stats([round(count) for count in sums]).score) / 100


def _signature(scorer: Any, references: int | None) -> str:
    scorer.num_refs = references or -1
    return str(scorer.get_signature())
