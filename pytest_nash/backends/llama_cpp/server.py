"""A `llama-server` of our own: on a free loopback port, behind a key that no other process has."""

import json
import re
import secrets
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import requests

from pytest_nash.backends.external import in_flight
from pytest_nash.backends.external.client import Client, ServerError
from pytest_nash.backends.external.refusals import excerpt
from pytest_nash.backends.llama_cpp import programs
from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.text import clipped

HOST = "127.0.0.1"
NAME = "model"
POLL_S = 0.02
LOAD_BYTES_PER_S = 20 * 10**6  # of a slow disk. Loading may take that long, besides --nash-timeout
ATTEMPTS = 5
PORT_TAKEN = "couldn't bind"
FAULT = re.compile(r"error|failed|invalid|unknown|exception", re.IGNORECASE)
# By what the first fault in the log says: the cause, and what to do.
CAUSES = {
    "corrupted or incomplete|failed to read|failed to load model from": "is cut off or damaged. Download it again",
    "unknown model architecture|unknown pre-tokenizer": "is no model that this llama.cpp knows. Update llama.cpp",
    "CLIP cannot be used": "is only a vision projector. Name the language model's file",
    "invalid device": "cannot be put on the GPU by this llama.cpp. Install its CUDA build, or add --nash-device=cpu",
    "failed to allocate|out of memory": "does not fit in memory. Lower timing.batch_size, or free the device",
    "invalid argument": "needs a later llama.cpp. Update it",
}


@dataclass(frozen=True)
class Capacity:
    """What a server is started with."""

    threads: int
    slots: int  # the requests that it works on at once
    context: int  # tokens for each slot

    def options(self, device: str) -> list[str]:
        """Return the options that decide a server's text and speed."""
        sizes = {"--threads": self.threads, "--parallel": self.slots, "--ctx-size": self.slots * self.context}
        counts = [str(part) for option in sizes.items() for part in option]
        return [*counts, "--jinja", "--cache-ram", "0", *programs.device_options(device)]


class Server:
    """A server that has loaded its model."""

    def __init__(self, file: GgufFile, capacity: Capacity, environment: Environment) -> None:
        self.capacity = capacity
        self.key = secrets.token_hex(16)
        self._file = file
        for _ in range(ATTEMPTS):
            port = _free_port()
            self.url = f"http://{HOST}:{port}"
            options = ["--model", file.path, "--alias", NAME, "--host", HOST, "--port", port, "--offline", "--no-webui"]
            options += capacity.options(environment.device)
            self.child = programs.start(programs.SERVER, options, {"LLAMA_API_KEY": self.key})
            try:
                if self._has_loaded(environment.timeout + file.size / LOAD_BYTES_PER_S):
                    self._client = Client(self.url, self.key, environment.timeout)
                    return
            except BaseException:
                self.child.kill()
                raise
            self.child.kill()
            if not self._may_start_next_time():
                break
        raise self._load_error()

    def post(self, path: str, bodies: Sequence[dict[str, Any]], at_once: int = 1) -> list[Any]:
        """Send requests to one of llama.cpp's own endpoints, and return the answers."""

        async def call(body: dict[str, Any]) -> Any:
            answer = await self._client.call(path, body)
            if answer.status != 200 or answer.was_retried:
                raise ServerError(f"failed a call ({answer.status}: {excerpt(answer.body)})", "See its log")
            return json.loads(answer.body.decode(errors="replace"))

        try:
            return self._client.run(in_flight.each(call, bodies, at_once))
        except ServerError as error:
            raise NashError(f"{programs.SERVER} on {self._file.path} {error.problem}. {error.remedy}.") from None

    def stop(self) -> None:
        try:
            self._client.close()
        finally:
            self.child.kill()

    def _has_loaded(self, timeout: float) -> bool:
        """Wait until the server takes our key, which shows that it is ours. Return False if it ends first."""
        deadline = time.monotonic() + timeout
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            session.headers["Authorization"] = f"Bearer {self.key}"
            while self.child.process.poll() is None:
                with suppress(requests.RequestException):
                    if session.get(f"{self.url}/props", timeout=1, allow_redirects=False).status_code == 200:
                        return True
                if time.monotonic() > deadline:
                    problem = f"{programs.SERVER} did not load {self._file.path} in {timeout:.0f} s"
                    raise SettingError(f"{problem}. Raise --nash-timeout.{self.child.stderr_tail()}")
                time.sleep(POLL_S)
        return False

    def _may_start_next_time(self) -> bool:
        """Tell whether another process took the port first, or the server ended before it had written its log."""
        log = self.child.log.text()
        return PORT_TAKEN in log or (self.child.process.returncode == 1 and not FAULT.search(log))

    def _load_error(self) -> SettingError:
        """Return the error with the first fault in the log, as the later ones only follow from it."""
        faults = [line for line in self.child.log.text().splitlines() if FAULT.search(line)]
        if not faults:
            ending = f"{programs.SERVER} ended with code {self.child.process.returncode} as it loaded {self._file.path}"
            return SettingError(f"{ending}. Check that there is memory for it.{self.child.stderr_tail()}")
        causes = (cause for pattern, cause in CAUSES.items() if re.search(pattern, faults[0]))
        cause = next(causes, "cannot be loaded. Name a whole language model, and not an adapter")
        return SettingError(f"{self._file.path} {cause}.\n  stderr    {clipped(faults[0], 300)}")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])
