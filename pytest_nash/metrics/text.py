"""Splitting text into words and sentences, in any script."""

import regex

# Scripts written without spaces count a character as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+", regex.VERSION1)
UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
SENTENCE_END = regex.compile(r"""(?<=[.!?]["')\]]?)\s+|(?<=[。！？])|\n""")
LONG_CODES = {"eng": "en", "zho": "zh", "yue": "zh", "jpn": "ja", "kor": "ko"}


def spaced(text: str) -> str:
    """With spaces around each character that counts as a word."""
    return str(UNSPACED_CHARACTER.sub(r" \g<0> ", text))


def words(text: str) -> list[str]:
    return list(WORD.findall(text.lower()))


def sentences(text: str) -> list[str]:
    return [sentence for sentence in SENTENCE_END.split(text) if sentence.strip()]


def short_code(language: str | None) -> str:
    """Of the languages that a metric treats apart, from de, de_DE or deu_Latn. English is the default."""
    code = regex.split("[-_]", language or "en")[0].lower()
    return LONG_CODES.get(code, str(code))
