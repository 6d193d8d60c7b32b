"""The language that a metric is to assume: the one that the suite names, or else what its targets show."""

from collections.abc import Sequence

import regex

from pytest_nash.metrics.text import WITHOUT_SPACES, words

# FLORES and NLLB name a language by three letters, and Chinese by its variety.
LONG_CODES = {
    **dict.fromkeys(("eng", "english"), "en"),
    **dict.fromkeys(("jpn", "japanese"), "ja"),
    **dict.fromkeys(("kor", "korean"), "ko"),
    **dict.fromkeys(("tur", "turkish"), "tr"),
    **dict.fromkeys(("aze", "azj", "azerbaijani"), "az"),
    **dict.fromkeys(("zho", "chi", "cmn", "yue", "wuu", "nan", "hak", "lzh", "chinese", "mandarin", "cantonese"), "zh"),
}
# Words that are frequent in English, and rare in other languages.
ENGLISH_WORDS = regex.compile(
    "the|and|of|that|with|you|this|it|have|from|they|which|would|there|were|what|not|his|she|are|my|please|"
    "one|two|three|four|five|seven|eight|nine"
)
MIN_ENGLISH_SHARE = 0.04  # of the words. English prose has about 0.2
MIN_UNSPACED_SHARE = 0.3  # of the words, where each character of a script without spaces counts as a word
MIN_KANA_SHARE = 0.1  # of the Chinese and Japanese characters
HAN = regex.compile(r"\p{Han}")
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


def short_code(language: str) -> str:
    """Shorten a language's code, as de_DE and de-AT to `de`. A code in LONG_CODES becomes its two letters."""
    code = str(regex.split("[-_]", language)[0].lower())
    return LONG_CODES.get(code, code)


def is_english(targets: Sequence[str]) -> bool:
    """Return whether enough of the targets' words are frequent English ones. With no words, return True."""
    all_words = [word for target in targets for word in words(target)]
    english_words = [word for word in all_words if ENGLISH_WORDS.fullmatch(word)]
    return len(english_words) >= MIN_ENGLISH_SHARE * len(all_words)


def unspaced_script(targets: Sequence[str]) -> str | None:
    """Return `zh`, `ja` or `other` if much of the text is in a script that has no spaces between its words."""
    text = " ".join(targets)
    unspaced = len(WITHOUT_SPACES.findall(text))
    if unspaced <= MIN_UNSPACED_SHARE * len(words(text)):
        return None
    han = len(HAN.findall(text))
    kana = len(KANA.findall(text))
    is_mostly_another_script = 2 * (han + kana) < unspaced
    if is_mostly_another_script:
        return "other"
    return "ja" if kana >= MIN_KANA_SHARE * (han + kana) else "zh"
