"""Asking whether a download can be had, in seconds, and once per host that does not answer."""

from pathlib import Path
from urllib.parse import urlsplit

from requests import RequestException, Response

from pytest_nash.core.errors import RefusedError, UnreachableError
from pytest_nash.store import http

PROBE_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 60.0
BLOCK = 2**20


class Network:
    """Remembers the hosts that did not answer. The Hub's own client would retry each for minutes."""

    def __init__(self) -> None:
        self._silent: dict[str, str] = {}

    def probe_hub(self, url: str) -> None:
        from huggingface_hub import constants, get_token

        if constants.HF_HUB_OFFLINE:
            raise UnreachableError("HF_HUB_OFFLINE is set")
        token = get_token()
        with self._get(url, PROBE_TIMEOUT_S, {"Authorization": f"Bearer {token}"} if token else {}) as answer:
            if token and answer.history:  # a redirect is an answer, even if its target wants the token
                return
            wanted = f": if it is private or gated, set HF_TOKEN to {'another' if token else 'a'} token"
            _check(answer, url, wanted if answer.status_code in (401, 403) else "")

    def download(self, url: str, target: Path) -> None:
        with self._get(url, PROBE_TIMEOUT_S, {}) as answer:
            _check(answer, url)
        with self._get(url, READ_TIMEOUT_S, {}) as answer, target.open("wb") as file:
            _check(answer, url)
            try:
                file.writelines(answer.iter_content(BLOCK))
            except RequestException as error:
                raise UnreachableError(f"the download broke off: {http.root_cause(error)}") from None

    def _get(self, url: str, timeout: float, headers: dict[str, str]) -> Response:
        if (host := urlsplit(url).netloc) not in self._silent:
            try:
                return http.client().get(url, headers=headers, timeout=timeout, stream=True)
            except RequestException as error:
                self._silent[host] = f"no answer from {host}: {http.root_cause(error)}"
        raise UnreachableError(self._silent[host])


def _check(answer: Response, url: str, remedy: str = "") -> None:
    if not answer.ok:
        kind = UnreachableError if answer.status_code in http.TEMPORARY else RefusedError
        raise kind(f"{urlsplit(url).netloc} answered {answer.status_code}{remedy}")
