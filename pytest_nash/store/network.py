"""Asking whether a download can be had, in seconds, and once per host that does not answer."""

import shutil
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from pytest_nash.core.errors import RefusedError, UnreachableError
from pytest_nash.store.retrying import is_temporary, retrying

PROBE_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 60.0


class Network:
    """Remembers the hosts that did not answer. The Hub's own client would retry each for minutes."""

    def __init__(self) -> None:
        self._silent: dict[str, str] = {}

    def probe_hub(self, url: str) -> None:
        from huggingface_hub import constants, get_token

        if constants.HF_HUB_OFFLINE:
            raise UnreachableError("HF_HUB_OFFLINE is set")
        request = Request(url)
        if token := get_token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            self._open(request, PROBE_TIMEOUT_S).close()
        except UnreachableError as error:
            if not isinstance(answer := error.__cause__, HTTPError):
                raise
            if token and answer.url != url:  # a redirect is an answer, even if its target wants the token
                return
            if answer.code in (401, 403):
                wanted = "another token" if token else "a token"
                raise RefusedError(f"{error}: if it is private or gated, set HF_TOKEN to {wanted}") from None
            raise

    def download(self, url: str, target: Path) -> None:
        self._open(Request(url), PROBE_TIMEOUT_S).close()
        with self._open(Request(url), READ_TIMEOUT_S) as response, target.open("wb") as file:
            try:
                shutil.copyfileobj(response, file)
            except (TimeoutError, ConnectionError, HTTPException) as error:
                raise UnreachableError(f"the download broke off: {error}") from None
            if response.length:
                raise UnreachableError(f"the download broke off {response.length} bytes early")

    def _open(self, request: Request, timeout: float) -> Any:
        host = urlsplit(request.full_url).netloc
        if host not in self._silent:
            try:
                return retrying(lambda: urlopen(request, timeout=timeout))
            except HTTPError as error:
                error.close()
                kind = UnreachableError if is_temporary(error.code) else RefusedError
                raise kind(f"{host} answered {error.code}") from error
            except (OSError, HTTPException) as error:
                self._silent[host] = f"no answer from {host}: {getattr(error, 'reason', error)}"
        raise UnreachableError(self._silent[host])
