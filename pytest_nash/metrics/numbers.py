"""Rewriting a numeric answer in a standard form, so that equal numbers become equal text."""

import unicodedata

import regex

# Languages that write 1.234,5 for 1,234.5, by their codes of two and of three letters.
DECIMAL_COMMA = regex.compile(
    "bg|cs|da|de|el|fi|fr|hr|hu|id|it|nb|nl|no|pl|pt|ro|ru|sk|sl|sr|sv|tr|uk|vi|"
    "bul|ces|dan|deu|ell|fin|fra|hrv|hun|ind|ita|nob|nld|pol|por|ron|rus|slk|slv|srp|swe|ukr|vie"
)
# THOUSANDS and POINT are placeholders for the two separators. \p{Sc} is any currency sign.
NUMBER = r"""
    (?P<sign>[-+\u2212]?) (?P<before>\p{Sc}?) \s*
    (?P<whole>
        0 | [1-9][0-9]*
        | [1-9][0-9]{0,2} (?P<separator>[THOUSANDS'\u00a0\u202f\u2009]) [0-9]{3} (?:(?P=separator)[0-9]{3})*
        | [1-9][0-9]? (?:THOUSANDS[0-9]{2})+ THOUSANDS[0-9]{3}  # as in India
        | (?=POINT[0-9])
    )
    (?:POINT(?P<fraction>[0-9]+))? \s* (?P<after>[%\p{Sc}]?) \.?
"""
WITH_POINT = regex.compile(NUMBER.replace("THOUSANDS", ",").replace("POINT", r"\."), regex.VERBOSE)
WITH_COMMA = regex.compile(NUMBER.replace("THOUSANDS", r"\.").replace("POINT", ","), regex.VERBOSE)
DIGIT = regex.compile(r"\d")


def standardize(text: str, language: str | None) -> str:
    """Return a number in its standard form, such as 12000 for "12,000.00", followed by any currency or percent sign.

    Other text stays as it is, and so does a code such as 007. If `language` writes a decimal comma, that reading is
    tried first: in `de`, "1.234" is 1234.
    """
    in_ascii_digits = DIGIT.sub(_ascii_digit, text.strip())
    match = None
    if DECIMAL_COMMA.fullmatch(language or ""):
        match = WITH_COMMA.fullmatch(in_ascii_digits)
    if match is None:
        match = WITH_POINT.fullmatch(in_ascii_digits)
    if match is None:
        return text

    number = "".join(DIGIT.findall(match["whole"])) or "0"
    fraction = (match["fraction"] or "").rstrip("0")
    if fraction:
        number += f".{fraction}"
    if match["sign"] in ("-", "\u2212") and number != "0":
        number = f"-{number}"
    return f"{number}{match['before']}{match['after']}"


def _ascii_digit(digit: regex.Match[str]) -> str:
    return str(unicodedata.decimal(digit[0], 0))
