"""Running a suite's regular expressions under a time limit, as a bad one can take hours on one sentence."""

from collections.abc import Iterator
from contextlib import contextmanager

import regex

from pytest_nash.core.errors import NashError
from pytest_nash.core.text import clipped

TIME_LIMIT_S = 2.0


def last_match(pattern: str, text: str, place: str) -> str | None:
    """Find the last match, and return its first matched group or else all of it. Return None for no match."""
    with _explain_timeout(pattern, text, place):
        matches = list(regex.finditer(pattern, text, timeout=TIME_LIMIT_S))
    if not matches:
        return None
    last = matches[-1]
    groups: list[str] = [group for group in last.groups() if group is not None]
    return groups[0] if groups else str(last[0])


def remove_matches(pattern: str, text: str, place: str) -> str:
    """Return the text without the pattern's matches."""
    with _explain_timeout(pattern, text, place):
        return str(regex.sub(pattern, "", text, timeout=TIME_LIMIT_S))


@contextmanager
def _explain_timeout(pattern: str, text: str, place: str) -> Iterator[None]:
    """Turn a timeout into an error that names the pattern and the text."""
    try:
        yield
    except TimeoutError:
        raise NashError(
            f"{place}: the pattern '{pattern}' takes over {TIME_LIMIT_S:g} s on {clipped(text, 60)!r}. "
            "Rewrite it with no repetition inside a repetition."
        ) from None
