"""Downloads that fail within seconds if a host does not answer, and that do not ask such a host again."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from requests import RequestException, Response

from pytest_nash.core import secrets
from pytest_nash.core.errors import RefusedError, UnreachableError
from pytest_nash.core.text import shown_size
from pytest_nash.store import http

PROBE_TIMEOUT_S = 5.0
READ_TIMEOUT_S = 60.0
BLOCK = 2**20
MAX_DOWNLOAD = 50 * 10**9  # bytes
MAX_UNSIZED = 10**9  # bytes, of a download whose server does not state its size


class Network:
    """A downloader that remembers silent hosts and failed downloads, so that each item does not ask again."""

    def __init__(self) -> None:
        # The message for each host that did not answer. The Hub's own client would retry such a host for minutes.
        self._silent_hosts: dict[str, str] = {}
        self._failed_downloads: dict[str, UnreachableError] = {}  # by URL

    def probe_hub(self, url: str) -> None:
        """Raise an error within seconds if a file on the Hugging Face Hub cannot be fetched."""
        from huggingface_hub import constants, get_token

        if constants.HF_HUB_OFFLINE:
            raise UnreachableError("HF_HUB_OFFLINE is set")
        token = get_token()
        secrets.remember(token or "")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with self._get(url, PROBE_TIMEOUT_S, headers) as answer:
            if token and answer.history:  # the Hub redirected, so it is reachable, even if the target wants the token
                return
            remedy = ""
            if answer.status_code in (401, 403):
                article = "another" if token else "a"
                remedy = f": if it is private or gated, set HF_TOKEN to {article} token"
            _check_status(answer, url, remedy)

    def download(self, url: str, target: Path) -> None:
        """Download a URL to a file. A URL that was unreachable before raises the same error at once."""
        if url in self._failed_downloads:
            raise self._failed_downloads[url]
        try:
            self._download(url, target)
        except UnreachableError as error:
            self._failed_downloads[url] = error
            raise

    def _download(self, url: str, target: Path) -> None:
        """Probe the URL with a short time-out, and then download it with a longer one."""
        with self._get(url, PROBE_TIMEOUT_S, {}) as answer:
            _check_status(answer, url)
        with self._get(url, READ_TIMEOUT_S, {}) as answer, target.open("wb") as file:
            _check_status(answer, url)
            try:
                file.writelines(_blocks(answer, url))
            except RequestException as error:
                raise UnreachableError(f"the download from {_host(url)} broke off: {http.root_cause(error)}") from None

    def _get(self, url: str, timeout: float, headers: dict[str, str]) -> Response:
        """Send a GET request. Raise UnreachableError if the host does not answer, or failed to answer before."""
        secrets.remember_url(url)
        host = _host(url)
        if host not in self._silent_hosts:
            try:
                return http.client().get(url, headers=headers, timeout=timeout)
            except ValueError:  # its text is not shown, as it would quote a part of the password
                remedy = "write any / ? # or @ in a password as %2F %3F %23 or %40"
                raise RefusedError(f"a URL at {host} is not valid: {remedy}") from None
            except RequestException as error:
                self._silent_hosts[host] = f"no answer from {host}: {http.root_cause(error)}"
        raise UnreachableError(self._silent_hosts[host])


def _check_status(answer: Response, url: str, remedy: str = "") -> None:
    """Raise an error for a failed status: UnreachableError if it is temporary, and otherwise RefusedError."""
    if answer.ok:
        return
    message = f"{_host(url)} answered {answer.status_code}{remedy}"
    if answer.status_code in http.TEMPORARY_STATUSES:
        raise UnreachableError(message)
    raise RefusedError(message)


def _blocks(answer: Response, url: str) -> Iterator[bytes]:
    """Yield the blocks of a download. Raise RefusedError if it passes the limit on its size."""
    stated_size = answer.raw.length_remaining or 0  # before it is decompressed
    if stated_size > MAX_DOWNLOAD:
        raise RefusedError(f"the file at {_host(url)} is over {shown_size(MAX_DOWNLOAD)}, the limit for a download")
    size = 0
    for block in answer.iter_content(BLOCK):
        size += len(block)
        if size > max(stated_size, MAX_UNSIZED):
            limit = f"{shown_size(MAX_UNSIZED)}, the limit for a download that does not state its size"
            raise RefusedError(f"{_host(url)} sent over {limit}")
        yield block


def _host(url: str) -> str:
    """Return the host and the port, without the user and the password."""
    location = urlsplit(secrets.masked_message(url)).netloc
    _, _, host = location.rpartition("@")
    return host
