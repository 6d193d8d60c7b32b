"""A suite's regular expressions, under a time limit, as some take hours on one sentence."""

from collections.abc import Iterator
from contextlib import contextmanager

import regex

from pytest_nash.core.errors import NashError
from pytest_nash.core.text import clipped

TIME_LIMIT_S = 2.0


def last_match(pattern: str, text: str, place: str) -> str | None:
    """Its first group that matched, or else all of it."""
    with _in_time(pattern, text, place):
        matches = list(regex.finditer(pattern, text, timeout=TIME_LIMIT_S))
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0]) if matches else None


def removed(pattern: str, text: str, place: str) -> str:
    with _in_time(pattern, text, place):
        return str(regex.sub(pattern, "", text, timeout=TIME_LIMIT_S))


@contextmanager
def _in_time(pattern: str, text: str, place: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise NashError(
            f"{place}: the pattern '{pattern}' takes over {TIME_LIMIT_S:g} s on {clipped(text, 60)!r}. "
            "Rewrite it with no repetition inside a repetition."
        ) from None
