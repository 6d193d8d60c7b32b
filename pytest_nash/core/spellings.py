"""Finding a known value in a text, however it was escaped, encoded or clipped on its way there."""

import html
import json
import re
from base64 import b64encode
from collections.abc import Iterator
from functools import lru_cache
from os.path import commonprefix

Span = tuple[int, int]
ELLIPSES = ("...", "…")
MIN_CLIPPED_LENGTH = 6  # beside an ellipsis, this many characters of a value count as the value
MIN_BASE64_LENGTH = 8


def spans(value: str, text: str) -> Iterator[Span]:
    """Yield the start and the end of each place where the text holds the value. They may overlap."""
    for pattern in _patterns(value):
        for match in pattern.finditer(text):
            yield match.span()
    if any(ellipsis in text for ellipsis in ELLIPSES):
        if "://" not in value:  # every URL starts alike
            yield from _clipped_spans(value, text)
        # The same search on the reversed value and text finds the value's end after an ellipsis.
        for start, end in _clipped_spans(value[::-1], text[::-1]):
            yield len(text) - end, len(text) - start


def _clipped_spans(value: str, text: str) -> Iterator[Span]:
    """Yield the places where the value's start is followed by an ellipsis, as in the arguments of a traceback."""
    for match in re.finditer(re.escape(value[:MIN_CLIPPED_LENGTH]), text):
        start = match.start()
        shared = commonprefix([value, text[start : start + len(value)]])  # noqa: RUF071 (no paths)
        end = start + len(shared)
        if text.startswith(ELLIPSES, end):
            yield start, end


@lru_cache(maxsize=1024)
def _patterns(value: str) -> list[re.Pattern[str]]:
    """Return a pattern for the value, and one for each of its base64 forms."""
    patterns = []
    for form in (value, *_base64_forms(value)):
        pattern = "".join(_character_pattern(character) for character in form)
        patterns.append(re.compile(pattern))
    return patterns


def _character_pattern(character: str) -> str:
    """Return a pattern for one character: as it is, or as JSON, Python, a URL or HTML escapes it, even twice."""
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    in_json = json.dumps(character)[1:-1].removeprefix("\\")
    escapes = [character, f"u{code:04x}", f"x{code:02x}", in_json]
    after_backslash = "|".join(re.escape(escape) for escape in escapes)

    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    html_by_number = f"&#(?:x0*{code:x}|0*{code});"
    backslashed = rf"\\{{1,4}}(?:{after_backslash})"
    html_by_name = re.escape(html.escape(character))
    literal = "[ +]" if character == " " else re.escape(character)
    distinct_forms = dict.fromkeys([in_url, html_by_number, backslashed, html_by_name, literal])
    return f"(?i:{'|'.join(distinct_forms)})"


def _base64_forms(value: str) -> Iterator[str]:
    """Yield the base64 characters that depend on the value alone, for each of the three offsets that it can have."""
    content = value.encode(errors="replace")
    for offset in range(3):
        encoded = b64encode(bytes(offset) + content).decode()
        # A byte has 8 bits, and a base64 character has 6.
        start = (8 * offset + 5) // 6  # rounded up
        end = 8 * (offset + len(content)) // 6
        if end - start >= MIN_BASE64_LENGTH:
            yield encoded[start:end]
