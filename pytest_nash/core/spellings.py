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
SHORTEST_PART = 6  # the fewest characters of a value that count as the value, if they are beside an ellipsis
SHORTEST_BASE64 = 8


def spans(value: str, text: str) -> Iterator[Span]:
    """Yield the start and the end of each place where the text holds the value. They may overlap."""
    for pattern in _patterns(value):
        for match in pattern.finditer(text):
            yield match.span()
    if any(ellipsis in text for ellipsis in ELLIPSES):
        if "://" not in value:  # every URL starts alike
            yield from _clipped(value, text)
        # Reversing both finds the value's end after an ellipsis.
        for start, end in _clipped(value[::-1], text[::-1]):
            yield len(text) - end, len(text) - start


def _clipped(value: str, text: str) -> Iterator[Span]:
    """Yield the places where the value's start runs into an ellipsis, as in the arguments of a traceback."""
    for match in re.finditer(re.escape(value[:SHORTEST_PART]), text):
        start = match.start()
        shared = commonprefix([value, text[start : start + len(value)]])  # noqa: RUF071 (no paths)
        end = start + len(shared)
        if text.startswith(ELLIPSES, end):
            yield start, end


@lru_cache(maxsize=1024)
def _patterns(value: str) -> list[re.Pattern[str]]:
    """Return a pattern for the value, and one for each of its base64 forms."""
    patterns = []
    for form in (value, *_in_base64(value)):
        pattern = "".join(_character(character) for character in form)
        patterns.append(re.compile(pattern))
    return patterns


def _character(character: str) -> str:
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


def _in_base64(value: str) -> Iterator[str]:
    """Yield the base64 characters that depend on the value alone, for each of the three offsets that it can have."""
    content = value.encode(errors="replace")
    for offset in range(3):
        encoded = b64encode(bytes(offset) + content).decode()
        # A byte has 8 bits, and a base64 character has 6.
        first = (8 * offset + 5) // 6
        last = 8 * (offset + len(content)) // 6
        if last - first >= SHORTEST_BASE64:
            yield encoded[first:last]
