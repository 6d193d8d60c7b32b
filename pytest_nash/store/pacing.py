"""A time-out that a server cannot put off by sending a byte now and then."""

import io
import socket
import time
from functools import cache
from http.client import HTTPResponse
from typing import Any

from requests.adapters import HTTPAdapter

BLOCK = 64_000  # bytes that must arrive within a request's time-out, unless the answer ends sooner


class PacedAdapter(HTTPAdapter):
    """An adapter whose requests time out unless each block of the answer arrives within the time-out."""

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = _paced_connection_class(type(pool).ConnectionCls)
        return pool


@cache
def _paced_connection_class(connection: type) -> type:
    """Return a subclass of a connection class that reads its answers through `_PacedReader`."""
    return type(connection.__name__, (connection,), {"response_class": _PacedResponse})


class _PacedResponse(HTTPResponse):
    """An answer that is read through `_PacedReader`, if its socket has a time-out."""

    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        timeout = sock.gettimeout()
        if timeout:
            paced = _PacedReader(self.fp.detach(), timeout)
            self.fp = io.BufferedReader(paced)


class _PacedReader(io.RawIOBase):
    """A stream that times out if a block arrives too slowly. It is below the HTTP parser, so headers count too."""

    def __init__(self, source: io.RawIOBase, timeout: float) -> None:
        self._source = source
        self._timeout = timeout
        self._start_block()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if self._waited_s > self._timeout:
            raise TimeoutError(f"timed out, with under {BLOCK // 1000} kB in {self._timeout:g} s")
        start = time.monotonic()
        count = self._source.readinto(buffer)
        self._waited_s += time.monotonic() - start
        self._missing_bytes -= count or 0
        if self._missing_bytes <= 0:
            self._start_block()
        return count

    def close(self) -> None:
        self._source.close()
        super().close()

    def _start_block(self) -> None:
        self._missing_bytes = BLOCK
        self._waited_s = 0.0  # time spent waiting for the server, without the time between reads
