"""The HTTP client for a chat server: one call, with its retries, its limits on size and time, and its clock.

It is aiohttp, as the `openai` package takes too much CPU to time a server under load. See `benchmarks/load.py`.
"""

import asyncio
import json
import math
import os
import random
import ssl
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from pytest_nash.backends.external.replies import MALFORMED, Stream
from pytest_nash.core.errors import SettingError
from pytest_nash.core.text import shown_size
from pytest_nash.store import http

T = TypeVar("T")
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
MAX_ANSWER = 8 * 10**6  # bytes, once decompressed
RETRIES = 3  # after a dropped connection or a 5xx. A rate limit is waited out for as long as the time-out
FIRST_PAUSE_S = 0.5  # it doubles with each retry
MAX_PAUSE_S = 16.0
MAX_STALE_S = 0.5  # a connection that was closed already fails within a round trip


class ServerError(Exception):
    """A fault of the server. `problem` is worded to follow the server's name."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.remedy = remedy


@dataclass(frozen=True)
class Answer:
    """What a server sent for one call, and how long that took."""

    status: int
    body: bytes
    seconds: float
    first_token: float  # in seconds. A reply that is not streamed brings its first token with the rest
    stream: Stream | None = None
    retry_after: float | None = None
    was_retried: bool = False

    @property
    def is_rate_limit(self) -> bool:
        """Whether the server asks for patience. A quota that is used up does not come back."""
        asks_to_wait = self.status == 429 or (self.status == 503 and self.retry_after is not None)
        return asks_to_wait and b"insufficient_quota" not in self.body

    @property
    def is_passing_fault(self) -> bool:
        return self.status in http.TEMPORARY_STATUSES and self.status not in (429, 501)  # 501 is "not implemented"


class Client:
    """The connections to one server. Its coroutines run in a thread of its own, so the caller may be in any loop."""

    def __init__(self, url: str, key: str, timeout: float) -> None:
        self._url = urlsplit(url)
        self._timeout = timeout
        self._headers = _key_headers(url, key)
        self._proxy = _proxy(url)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._session = self.run(self._open())

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine, and return its result. An interrupt cancels it."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        self.run(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def call(self, path: str, body: dict[str, Any] | None = None, timeout: float = math.inf) -> Answer:
        """Post a body, or without one get the path, until the answer is final. Return it, whatever its status."""
        timeout = min(timeout, self._timeout)
        deadline = time.monotonic() + timeout
        faults = 0
        retries = 0
        while True:
            pause = min(FIRST_PAUSE_S * 2 ** min(retries, 10), MAX_PAUSE_S) * random.uniform(0.75, 1)
            try:
                answer = await self._send("POST" if body else "GET", path, body, timeout)
            except aiohttp.ClientError as error:
                faults += 1
                if faults > RETRIES:
                    raise _unreachable(error) from None
            else:
                pause = answer.retry_after or pause
                faults += answer.is_passing_fault and not answer.is_rate_limit
                may_retry = answer.is_rate_limit or (answer.is_passing_fault and faults <= RETRIES)
                if not may_retry or time.monotonic() + pause > deadline:
                    return replace(answer, was_retried=retries > 0)
            retries += 1
            await asyncio.sleep(pause)

    async def _open(self) -> aiohttp.ClientSession:
        trusted = _trusted_authorities() if self._url.scheme == "https" else True
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        return aiohttp.ClientSession(
            trace_configs=[tracing],
            connector=aiohttp.TCPConnector(limit=0, ssl=trusted),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # `_send` keeps the time
            proxy=self._proxy,
        )

    async def _send(self, method: str, path: str, body: dict[str, Any] | None, timeout: float) -> Answer:
        """Send one request, and read its whole answer within `timeout` seconds."""
        url = self._url._replace(path=f"{self._url.path}/{path}").geturl()
        start = time.perf_counter()
        try:
            async with asyncio.timeout(timeout), await self._response(method, url, body) as response:
                return await _read(response, start, is_streamed=bool(body and body.get("stream")))
        except TimeoutError:
            remedy = "Raise --nash-timeout, or lower --nash-concurrency"
            raise ServerError(f"gave no answer in {timeout:g} s", remedy) from None

    async def _response(self, method: str, url: str, body: dict[str, Any] | None) -> aiohttp.ClientResponse:
        """Send a request, and return its answer with the body unread.

        A server may close an idle connection unannounced, as llama.cpp does after each stream. That is no failed call,
        so the request goes out again at once, on the same clock.
        """
        start = time.monotonic()
        while True:
            connection = {"is_reused": False}
            try:
                # Redirects are not followed: one could pass the API key on, or drop the request's body.
                return await self._session.request(
                    method, url, json=body, headers=self._headers, allow_redirects=False, trace_request_ctx=connection
                )
            except aiohttp.ClientConnectionError:
                if not connection["is_reused"] or time.monotonic() - start > MAX_STALE_S:
                    raise


async def _note_reuse(session: object, trace: Any, details: object) -> None:
    trace.trace_request_ctx["is_reused"] = True


async def _read(response: aiohttp.ClientResponse, start: float, is_streamed: bool) -> Answer:
    """Read an answer's body, and note when its first token came. `start` is when the request was sent."""
    status = response.status
    if 300 <= status < 400:
        return Answer(status, b"", 0, 0)
    is_stream = status == 200 and is_streamed and response.content_type != "application/json"
    stream = Stream() if is_stream else None
    body = bytearray()
    first_token = None
    async for block in response.content.iter_any():
        arrival = time.perf_counter()
        body += block
        if len(body) > MAX_ANSWER:
            problem = f"answered {status} with over {shown_size(MAX_ANSWER)}, the limit for one answer"
            raise ServerError(problem, "Check the URL, and see its log")
        if stream:
            stream.add(block)
            try:
                if first_token is None and stream.shows_a_token():
                    first_token = arrival - start
            except MALFORMED:
                stream = None  # so the body is read as a whole, and reported
    seconds = time.perf_counter() - start
    return Answer(status, bytes(body), seconds, first_token or seconds, stream, _retry_after(response))


def _retry_after(response: aiohttp.ClientResponse) -> float | None:
    """Return the seconds that the server asks to be left alone for, if it says."""
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = response.headers.get(header)
        if value is None:
            continue
        with suppress(ValueError, TypeError):
            return max(0.0, unit * float(json.loads(value)))
        with suppress(InvalidHeader):
            return Retry().parse_retry_after(value)  # a date
    return None


def _proxy(url: str) -> str | None:
    """Return the environment's proxy for a URL. To a proxy, "localhost" is its own machine, so that gets none."""
    if urlsplit(url).hostname in LOOPBACK:
        return None
    proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    return requests.utils.prepend_scheme_if_needed(proxy, "http") if proxy else None


def _key_headers(url: str, key: str) -> dict[str, str]:
    """Return the headers that carry the key. Azure's URLs with an `api-version` take it in one of their own."""
    if not key:
        return {}
    headers = {"Authorization": f"Bearer {key}"}
    is_azure_key = urlsplit(url).query and key.count(".") != 2  # an Entra token has three parts, and is a bearer
    return {"api-key": key} if is_azure_key else headers


def _trusted_authorities() -> ssl.SSLContext:
    """Return a context that trusts what downloads trust, as a company's proxy may be among that."""
    named = os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE")
    context = ssl.create_default_context()
    place = Path(named or requests.utils.DEFAULT_CA_BUNDLE_PATH)
    try:
        if place.is_dir():
            context.load_verify_locations(capath=place)
        else:
            context.load_verify_locations(place)
    except OSError as error:
        raise SettingError(f"The certificates in {place} cannot be read ({error}). Check REQUESTS_CA_BUNDLE.") from None
    return context


def _unreachable(error: aiohttp.ClientError) -> ServerError:
    cause = " ".join(str(http.root_cause(error)).split()) or type(error).__name__
    return ServerError(f"cannot be reached ({cause})", "Start it, or correct the URL")
