"""Text for people: safe to print, clipped, and sizes in bytes."""

import re

from pytest_nash.core.errors import SettingError
from pytest_nash.core.secrets import masked

# From U+2028 to U+2069: the separators, embeddings, overrides and isolates, which break or reorder a line.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The start of a command that a CI runner obeys in a log: "::", "##[" or "##vso[". A space after the match disarms it.
COMMANDS = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.MULTILINE)
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")  # half of a cut emoji, which JSON can hold and a tokenizer cannot
PREFIXES = ["", "k", "M", "G", "T"]
SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)", re.IGNORECASE)


def visible(text: str) -> str:
    """Return the text with its secrets masked, and its control characters written as escapes."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], masked(text))


def sanitize(text: str) -> str:
    """Return the text with no secret, and nothing that a terminal or a CI runner would act on."""
    return COMMANDS.sub(r"\g<0> ", visible(text))


def without_surrogates(text: str) -> str:
    """Return the text with the replacement character in place of any half of a character."""
    return text if text.isascii() else LONE_SURROGATE.sub("\ufffd", text)


def clipped(text: str, length: int) -> str:
    """Shorten a text to `length` characters. It is masked first, as a part of a secret would not be recognised."""
    text = masked(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def parse_size(text: str, flag: str) -> int:
    """Return the bytes in a size such as 20GB or 512MiB. `flag` names the option in an error."""
    match = SIZE.fullmatch(text)
    if not match:
        raise SettingError(f"{flag}={text}: give a size with its unit, such as 20GB or 500MB.")
    number, prefix, binary_mark = match.groups(default="")
    lowercase_prefixes = [known.lower() for known in PREFIXES]
    power = lowercase_prefixes.index(prefix.lower())
    base = 1024 if binary_mark else 1000
    return round(float(number) * int(base**power))


def shown_size(size: int) -> str:
    """Return a number of bytes in a decimal unit, such as 1.5GB."""
    digits = len(str(size))
    power = min(len(PREFIXES) - 1, (digits - 1) // 3)
    number = round(size / 1000**power, 1)
    return f"{number:g}{PREFIXES[power]}B"


def slug(name: str) -> str:
    """Return a form of the name that is safe as one component of a path."""
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-") or "unnamed"
