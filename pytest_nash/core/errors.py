"""Errors that are shown as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from pytest_nash.core.secrets import masked_message


class NashError(Exception):
    """A fault in the input or the environment. Its text names the place and the remedy, and holds no secret."""

    def __init__(self, *args: object) -> None:
        masked_args = [masked_message(arg) if isinstance(arg, str) else arg for arg in args]
        super().__init__(*masked_args)


class SettingError(NashError):
    """An option that no suite can run with."""


class UnreachableError(NashError):
    """A download that cannot be fetched from this machine."""


class RefusedError(UnreachableError):
    """A download that the server denies or does not have. Trying again would not help."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else all of them."""
    choices = list(known)
    by_folded_name = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), by_folded_name, n=1)
    if matches:
        return f"Did you mean '{by_folded_name[matches[0]]}'?"
    return f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """Return the masked first line of a library's error, to quote in a message, or its type if it has no text."""
    lines = masked_message(str(error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__
