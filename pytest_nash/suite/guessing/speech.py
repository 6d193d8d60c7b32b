"""The transcripts and the language of a table of clips."""

import re
from collections.abc import Sequence

from pytest_nash.suite.columns import folded
from pytest_nash.suite.guessing import roles
from pytest_nash.suite.guessing.table import Table

TRANSCRIPTS = ("text", "sentence", "transcript", "transcription", "dialogue", "translation", *roles.EXPECTED)
SPEECH_METADATA = {"speaker", "gender", "age", "accent", "accents", "domain", "variant", "segment", "pnc", "taskname"}
LANGUAGE_COLUMNS = ("sourcelang", "sourcelanguage", "locale", "lang", "language")
LANGUAGE = re.compile(r"[A-Za-z]{2,}(?:[-_]\w+)*")
# Common in English, and rare or absent in other languages.
ENGLISH_WORDS = frozenset({
    "the", "and", "of", "you", "that", "it", "with", "this", "are", "have", "they", "she", "his", "what",
    "from", "were", "not", "be", "there", "would", "which", "your", "when", "been", "please", "how", "our",
})  # fmt: skip
MIN_ENGLISH_SHARE = 0.08  # the share of those words that marks English; English prose has about a fifth


def transcripts(table: Table, free: Sequence[str]) -> str | None:
    """Return the `free` column that can hold the transcripts, or None. Raise NashError if several can."""
    excluded_words = SPEECH_METADATA | roles.METADATA_WORDS | roles.MODEL_OUTPUT_WORDS
    texts = [name for name in free if roles.words(name).isdisjoint(excluded_words)]
    texts = [name for name in texts if not table.holds_clips(name)]
    candidates = roles.named_references(texts, (*TRANSCRIPTS, "output"))
    if not candidates:  # no column is named like a transcript, so any column of text could be it
        candidates = [name for name in texts if not table.is_numeric(name)]
    return roles.sole_candidate(table, candidates) if candidates else None


def language(table: Table, reference: str | None) -> tuple[str | None, str]:
    """Return the language of the clips, or None, and a phrase that says how it was found or why it was not."""
    columns = {folded(name): name for name in table.texts}
    language_columns = [columns[name] for name in LANGUAGE_COLUMNS if name in columns]
    for column in language_columns:
        tags = sorted(set(table.texts[column]))
        if not all(LANGUAGE.fullmatch(tag) for tag in tags):
            continue
        without_regions = {re.split("[-_]", tag)[0].lower() for tag in tags}
        if len(without_regions) > 1:
            return None, f"'{column}' names several, and a suite has one"
        tag = "en" if tags[0].lower() == "english" else tags[0]
        return tag, f"from '{column}'"
    if reference is None:
        return None, "no column gives it"
    if _reads_as_english(table.column(reference)):
        return "en", "a guess; edit `languages`"
    return None, "the transcripts do not read as English"


def _reads_as_english(texts: Sequence[str]) -> bool:
    """Return whether enough of the texts' words are common English ones."""
    words = re.findall(r"\w+", " ".join(texts).lower())
    english_words = [word for word in words if word in ENGLISH_WORDS]
    return bool(words) and len(english_words) >= MIN_ENGLISH_SHARE * len(words)
