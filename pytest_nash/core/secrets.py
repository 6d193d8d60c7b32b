"""The one place that masks secrets. All that is printed or stored passes through it, but nothing that is scored.

A secret is known if it is in the environment, or was given to a `remember` function. In data and outputs, only known
secrets are masked.
"""

import os
import re
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from pytest_nash.core import credentials, spellings
from pytest_nash.core.credentials import Credential
from pytest_nash.core.spellings import Span

T = TypeVar("T")
MASK = "***"
# A shorter value is masked only in its command line or URL, as it would be found all over any other text.
MIN_LENGTH = 6
MIN_WORD_LENGTH = 8  # the same limit for a plain word or number
# The values under these keys of our JSON are not masked. They hold no secret, and are read back to find or to compare
# something.
VERBATIM = frozenset({"signature", "file", "folder", "suite", "kind", "mode", "verdict", "gate", "metric"})
OUR_KEY = re.compile(r"[a-z_]+")
HASH = re.compile(r"[0-9a-f]{8,}")

_values: set[str] = set()  # the remembered secrets
_commands: dict[str, str] = {}  # the command lines that hold a secret, each with its masked form


def remember(*values: str) -> None:
    """Mask these values from now on, except for placeholders and those too short to search for."""
    _values.update(_keep_distinctive(values))


def remember_settings(settings: Mapping[str, Any]) -> None:
    """Mask the secrets among some settings, and among those within them, from now on."""
    for name, value in settings.items():
        if isinstance(value, str):
            remember(*credentials.in_variable(name, value))
        elif isinstance(value, dict):
            remember_settings(value)


def remember_url(url: str) -> None:
    """Mask a URL's password and secret query values from now on."""
    values = _values_of(credentials.in_urls(url))
    remember(*values)


def remember_webhook(url: str) -> None:
    """Mask a webhook's URL from now on, including its path, which is the secret."""
    path = urlsplit(url).path.strip("/")
    if path:
        remember(url)
        last_segment = path.split("/")[-1]
        for part in (path, last_segment):
            if not credentials.PLAIN_WORD.fullmatch(part):
                remember(part)
    remember_url(url)


def remember_command(command: str) -> list[str]:
    """Mask the secrets in a command line from now on, and return them."""
    values = _values_of(credentials.in_command(command))
    if values:
        remember(*values)
        _commands[command] = masked_command(command)
    return values


def masked(text: str) -> str:
    """Return the text with the known secrets masked."""
    return _masked(text, _known())


def masked_message(text: str) -> str:
    """Return an error's text with the known secrets masked, and also the secrets of any URL that it quotes."""
    spans = _spans_of(credentials.in_urls(text))
    return masked(_mask_spans(text, spans))


def masked_command(command: str) -> str:
    """Return a command line with its secrets masked, so that it is the same whatever those secrets are.

    A line without secrets is unchanged. Remembered secrets are not used, as ids and file names are made from the
    result, and must not depend on what ran before.
    """
    found = list(credentials.in_command(command))
    values = _keep_distinctive(_values_of(found)) | _environment_secrets()
    spans = _spans_of(found) + _find_values(command, values)
    return _mask_spans(command, spans)


def masked_json(value: T) -> T:
    """Return a copy of a JSON value with its texts masked, except hashes and the values under `VERBATIM` keys."""
    known = _known()

    def mask_part(part: Any) -> Any:
        if isinstance(part, dict):
            return {mask_key(key): entry if key in VERBATIM else mask_part(entry) for key, entry in part.items()}
        if isinstance(part, list | tuple):
            return type(part)(mask_part(entry) for entry in part)
        if isinstance(part, str) and (part in known or not HASH.fullmatch(part)):
            return _masked(part, known)
        return part

    def mask_key(key: object) -> object:
        if isinstance(key, str) and OUR_KEY.fullmatch(key):
            return key
        return mask_part(key)

    return cast(T, mask_part(value))


@contextmanager
def masking_errors() -> Iterator[None]:
    """Mask any error raised in the block, and its causes. An error that cannot be masked becomes a RuntimeError."""
    try:
        yield
    except Exception as error:
        causes = _with_causes(error)
        for cause in causes:
            _mask_error(cause)
        shown = ""
        for cause in causes:
            shown += "".join(traceback.format_exception_only(cause))
        if masked_message(shown) == shown:  # no secret is left
            raise
        masked_traceback = masked_message("".join(traceback.format_exception(error)))
        raise RuntimeError(masked_traceback) from None


def _with_causes(error: BaseException) -> list[BaseException]:
    """Return an error and every other that its traceback shows: causes, contexts and the members of a group."""
    found = [error]
    for outer in found:  # the list grows during the loop
        inner = [outer.__cause__]
        if not outer.__suppress_context__:
            inner.append(outer.__context__)
        if isinstance(outer, BaseExceptionGroup):
            inner += outer.exceptions
        found += [cause for cause in inner if cause is not None and cause not in found]
    return found


def _mask_error(error: BaseException) -> None:
    """Mask an error's arguments in place, and the attributes that some errors show instead of them."""
    error.args = tuple(masked_message(arg) if isinstance(arg, str) else arg for arg in error.args)
    for name in ("message", "filename", "strerror"):
        text = vars(error).get(name)
        if not text and isinstance(error, OSError):
            text = getattr(error, name, None)
        if isinstance(text, str) and masked_message(text) != text:
            setattr(error, name, masked_message(text))


def _keep_distinctive(values: Iterable[str]) -> frozenset[str]:
    return frozenset(value for value in values if _is_distinctive(value))


def _is_distinctive(value: str) -> bool:
    """Return whether a value is long and unusual enough to be masked wherever it occurs."""
    min_length = MIN_WORD_LENGTH if credentials.PLAIN_WORD.fullmatch(value) else MIN_LENGTH
    return len(value) >= min_length and value != "password" and not credentials.is_placeholder(value)


def _values_of(found: Iterable[Credential]) -> list[str]:
    return [value for credential in found for value in credential.values]


def _spans_of(found: Iterable[Credential]) -> list[Span]:
    return [(credential.start, credential.end) for credential in found]


def _known() -> frozenset[str]:
    """Return the secrets in the environment, and those that were remembered."""
    return _environment_secrets().union(_values)


def _environment_secrets() -> frozenset[str]:
    """Return the environment's secrets. It is read at each use, as a `conftest.py` may set a key at any time."""
    return _secrets_in_variables(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _secrets_in_variables(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    found: list[str] = []
    for name, value in variables:
        found += credentials.in_variable(name, value)
    return _keep_distinctive(found)


def _masked(text: str, values: Collection[str]) -> str:
    """Mask the remembered command lines in a text, the longest first, and then the values."""
    for command in sorted(_commands, key=len, reverse=True):
        whole_command = rf"{re.escape(command)}(?![\w/+=-])"
        text = re.sub(whole_command, lambda match: _commands[match[0]], text)
    return _mask_spans(text, _find_values(text, values))


def _find_values(text: str, values: Collection[str]) -> list[Span]:
    """Return the places where the text holds any of the values, in any spelling."""
    if len(text) < MIN_LENGTH:
        return []
    return [span for value in values for span in spellings.spans(value, text)]


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each span of the text with a mask. Spans that overlap share one mask."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    parts.append(text[position:])
    return "".join(parts)
