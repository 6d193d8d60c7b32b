"""How the built-in metrics scored before they were corrected, to tell whether an old baseline still applies.

Each function returns one metric's corrections, the oldest first. The metric passes in the code that it shares with its
earlier versions, so importing this module imports no metric's libraries. An argument `on_raw_text` is the metric's
function for one row, without the step that now prepares its texts.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

from pytest_nash.core.metric import Correction, MetricSettings, RowStats, Stats
from pytest_nash.metrics.text import sentences, spaced

# These take a function that splits or normalises a text, and then a row's output and targets.
StatsWithSplitter = Callable[[Callable[[str], list[str]], str, Sequence[str]], Stats]
StatsWithNormalizer = Callable[[Callable[[str], str], str, Sequence[str]], Stats]

# The end of the reason for each correction that made a metric pass its texts through `text.comparable`.
COMPARABLE_TEXT = "now counts a Lao, Khmer or Burmese character as a word, and ignores how an accent is encoded"
WHOLE_NUMBER = re.compile(r"\A(\s*-?\d+)\.0\s*\Z")
# Before revision 2, only these codes under a suite's `languages` gave BLEU a tokenizer other than 13a.
CODES_WITH_A_TOKENIZER = ("zh", "zho", "yue", "ja", "jpn", "ko", "kor", "other")


def accuracy_corrections(matches: StatsWithSplitter) -> tuple[Correction, ...]:
    spacing = "accuracy now ignores spaces in Chinese, Japanese and Thai, and takes 3.0 for 3"
    numbers = "accuracy now takes 12,000 for 12000 and 7.50 for 7.5, and ignores how an accent is encoded"
    return (
        Correction(1, partial(matches, str.split), spacing),
        Correction(2, partial(matches, _words_with_whole_numbers), numbers),
    )


def _words_with_whole_numbers(text: str) -> list[str]:
    """Split an answer into words as revision 1 did, which took 3.0 for 3 but changed no other number."""
    text = WHOLE_NUMBER.sub(r"\1", text)
    return spaced(text).split()


def rouge_corrections(on_raw_text: RowStats) -> tuple[Correction, ...]:
    return (Correction(2, on_raw_text, f"ROUGE {COMPARABLE_TEXT}"),)


def f1_corrections(on_raw_text: RowStats) -> tuple[Correction, ...]:
    return (Correction(2, on_raw_text, f"F1 drops the punctuation of every script, and {COMPARABLE_TEXT}"),)


def meteor_corrections(meteor: StatsWithSplitter, on_raw_text: RowStats) -> tuple[Correction, ...]:
    splitting = "METEOR now counts a Chinese, Japanese or Thai character as a word, and ends no sentence at Mr. or U.S."
    return (
        Correction(1, partial(meteor, sentences), splitting),
        Correction(2, on_raw_text, f"METEOR {COMPARABLE_TEXT}"),
    )


def translation_corrections(on_raw_text: RowStats, signature: str, settings: MetricSettings) -> tuple[Correction, ...]:
    """Return the corrections of BLEU or chrF. `signature` is the metric's current one."""
    reason = (
        "BLEU now splits words as the script of the references needs, and it and chrF ignore how an accent is encoded"
    )
    code = re.split("[-_]", settings.language or "")[0].lower()
    earlier_signature = signature
    if code not in CODES_WITH_A_TOKENIZER:
        earlier_signature = re.sub(r"tok:[^|]+", "tok:13a", signature)
    return (Correction(2, on_raw_text, reason, earlier_signature),)


def error_rate_corrections(
    count_errors: StatsWithNormalizer, language: str | None, settings: MetricSettings
) -> tuple[Correction, ...]:
    """Return the corrections of WER or CER. `language` is the short code of the language that the suite names."""
    reason = (
        "error rates now keep accents, vowel signs and words in parentheses, follow the language of the references, "
        "and ignore spaces in a script that needs none"
    )
    if not settings.normalize:
        kind = "none"
    elif language in (None, "en"):
        kind = "english"
    else:
        kind = "basic"
    earlier = partial(count_errors, _whisper_normalizer(kind))
    return (Correction(2, earlier, reason, f"normalizer:{kind}"),)


def _whisper_normalizer(kind: str) -> Callable[[str], str]:
    """Return Whisper's unmodified normaliser of this kind, which scored the baselines before revision 2."""
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    if kind == "english":
        normalize = EnglishTextNormalizer()
        return lambda text: str(normalize(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))
    return BasicTextNormalizer() if kind == "basic" else str
