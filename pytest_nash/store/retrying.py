"""Trying an HTTP request again, when and as soon as its server allows."""

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.error import HTTPError

T = TypeVar("T")
PAUSES_S = (1.0, 3.0)  # between attempts, unless the server asks for longer ones
MAX_PAUSE_S = 60.0


def is_temporary(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def retrying(request: Callable[[], T], also: tuple[type[Exception], ...] = ()) -> T:
    """`also` are the errors to retry besides a temporary status."""
    for pause in PAUSES_S:
        try:
            return request()
        except HTTPError as error:
            if not is_temporary(error.code) or (asked := _asked_pause(error)) > MAX_PAUSE_S:
                raise
            error.close()
            time.sleep(max(pause, asked))
        except also:
            time.sleep(pause)
    return request()


def _asked_pause(error: HTTPError) -> float:
    """`Retry-After` holds seconds or a date."""
    text = error.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    return 0
