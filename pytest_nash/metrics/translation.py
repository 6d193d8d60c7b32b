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

# sacrebleu's tokenizer by language. `other` is any other script without spaces, and all the rest get 13a.
TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", "other": "char"}


def make(name: str, settings: MetricSettings) -> Metric:
    scorer = CHRF() if name == "chrf" else _bleu(settings)
    # Our signature leaves out sacrebleu's first field (the number of targets, known from the rows) and its version.
    fields = _citation(scorer, 1).split("|")
    signature = "|".join(fields[1:-1])
    # Where a model's outputs serve as the targets, their script is not known beforehand.
    is_script_unknown = not settings.references and "tok:13a" in signature
    prepare = as_words if is_script_unknown else _to_nfc
    row_stats = partial(_row_stats, scorer)
    return Metric(
        name,
        on_prepared_text(row_stats, prepare),
        title="chrF" if name == "chrf" else "BLEU",
        aggregate=partial(_corpus_scores, scorer),
        of_sums=True,  # BLEU smooths by the count of n-grams
        style="points",
        libraries=("sacrebleu",),
        signature=signature,
        cite=partial(_citation, scorer),
        corrections=legacy.translation_corrections(row_stats, signature, settings),
    )


def _bleu(settings: MetricSettings) -> BLEU:
    """Return a BLEU scorer with the tokenizer for the suite's language, or else for the script of its targets."""
    named = languages.short_code(settings.language or "")
    language = named if named in TOKENIZERS else languages.unspaced_script(settings.references)
    tokenizer = TOKENIZERS.get(language or "", "13a")
    try:
        return BLEU(tokenize=tokenizer, force=True)
    except RuntimeError:
        raise NashError(f"BLEU needs MeCab for this language. Run: pip install 'sacrebleu[{language}]'") from None


def _to_nfc(text: str) -> str:
    """Normalise a text to NFC, so that an accent is always encoded in the same way."""
    return unicodedata.normalize("NFC", text)


def _row_stats(scorer: Any, output: str, targets: Sequence[str]) -> Stats:
    """Return one row's n-gram counts, from the method that sacrebleu's own significance tests use."""
    target_streams = [[target] for target in targets]
    [counts] = scorer._extract_corpus_statistics([output], target_streams)
    return [float(count) for count in counts]


def _corpus_scores(scorer: Any, sums: Any) -> Any:
    """Turn summed n-gram counts [..., k] into scores [...] from 0 to 1."""

    def score(counts: Any) -> float:
        whole_counts = [round(count) for count in counts]
        return float(scorer._compute_score_from_stats(whole_counts).score) / 100

    return np.apply_along_axis(score, -1, sums)


def _citation(scorer: Any, targets_per_row: int | None) -> str:
    """Return sacrebleu's full signature. `targets_per_row` is None if the number varies between rows."""
    scorer.num_refs = targets_per_row or -1
    return str(scorer.get_signature())
