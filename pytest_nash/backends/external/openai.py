"""The `openai` backend: a server with OpenAI's API, such as vLLM, llama.cpp or `transformers serve`."""

import json
import os
import threading
from collections.abc import Sequence
from multiprocessing import TimeoutError as PoolTimeoutError
from multiprocessing.pool import ThreadPool
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, RequestException, Session

from pytest_nash.backends.external.checks import refuse_execution, well_formed
from pytest_nash.config.raw_options import parse_server
from pytest_nash.core import secrets
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import Input, Model, ModelInfo, ModelSpec, Output
from pytest_nash.core.text import clipped, shown_size
from pytest_nash.hardware import processes
from pytest_nash.store import http

DEFAULT_KEY_ENV = "OPENAI_API_KEY"
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
INCOMPLETE_REASONS = ("abort", "error", "content_filter")  # the finish reasons that leave only a part of an answer
MAX_QUOTED_CHARACTERS = 300  # of a bad answer, in an error message
MAX_ANSWER = 8 * 10**6  # bytes, once decompressed
BATCH_ROWS_PER_THREAD = 4
REMEDIES = {401: "Check {key_env}", 403: "Check {key_env}", 404: "Check the model's name, and the URL's path"}


def load(spec: ModelSpec, environment: Environment) -> Model:
    """Return the model for `openai:MODEL@URL`. Its API key is read from an environment variable."""
    refuse_execution(spec)
    key_env = spec.key_env or DEFAULT_KEY_ENV
    key = os.environ.get(key_env, "").strip()
    if not key.isascii() or not key.isprintable():
        raise SettingError(f"{key_env} holds a line break, or another character that no key has. Set it again.")
    secrets.remember(key)
    name, url = parse_server(spec.location)
    return ServerModel(name, url, key, environment, key_env)


class ServerModel(Model):
    """A model that a server runs. Each input is one request, and several are sent at once."""

    def __init__(self, name: str, url: str, key: str, environment: Environment, key_env: str = DEFAULT_KEY_ENV) -> None:
        self.info = ModelInfo(in_process=False, variation={"model": f"{name}@{url}"}, runtime="a server")
        self._name = name
        self._url = url
        self._key = key
        self._key_env = key_env
        self._timeout = environment.timeout
        self._concurrency = environment.concurrency
        self._is_local = urlsplit(url).hostname in LOOPBACK
        self._pool: ThreadPool | None = None  # unlike a ThreadPoolExecutor, it does not delay Python's exit
        self._clients = threading.local()

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        rows = list(range(len(inputs)))
        size = BATCH_ROWS_PER_THREAD * self._concurrency
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        if decoding.num_beams > 1 or decoding.no_repeat_ngram_size or decoding.min_new_tokens:
            keys = "num_beams, no_repeat_ngram_size and min_new_tokens"
            raise NashError(f"a server has no beam search, and no such rules. Leave {keys} out of `generation`.")
        if self._pool is None:
            self._pool = ThreadPool(self._concurrency)
        answers = self._pool.imap(lambda entry: self._ask(entry, decoding), inputs)
        try:
            return [answers.next(self._timeout) for _ in inputs]
        except BaseException as error:
            self.close()  # closing drops the requests that are not yet sent
            if isinstance(error, PoolTimeoutError):
                raise self._timeout_error() from None
            raise

    def processes(self) -> list[int]:
        """Return the processes that listen on the server's port, if the server is on this machine."""
        if not self._is_local:
            return []
        parts = urlsplit(self._url)
        default_port = 443 if parts.scheme == "https" else 80
        return processes.listening(parts.port or default_port)

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()
        self._pool = None

    def _ask(self, entry: Input, decoding: Decoding) -> Output:
        """Request one completion, and return its output."""
        body = self._request_body(entry, decoding)
        endpoint = "chat/completions" if decoding.chat else "completions"
        received = self._post(f"{self._url}/{endpoint}", body)
        return self._parse_answer(received, decoding)

    def _request_body(self, entry: Input, decoding: Decoding) -> dict[str, Any]:
        """Return the JSON object that asks the server for one completion."""
        body: dict[str, Any] = {"model": self._name, "max_tokens": decoding.max_new_tokens, "temperature": 0}
        if decoding.chat:
            body["messages"] = [{"role": "user", "content": entry.text}]
        else:
            body["prompt"] = entry.text
        if decoding.temperature:
            body["temperature"] = decoding.temperature
            body["top_p"] = 1
            body["seed"] = entry.seed
        body["stream"] = False
        if decoding.stop:
            body["stop"] = list(decoding.stop)
        return body

    def _post(self, url: str, body: dict[str, Any]) -> bytes:
        """Send a request, and return the body of the answer. Any status but 200 is an error."""
        try:
            # Redirects are not followed: one could pass the API key on, or drop the request's body.
            answer = self._client().post(url, json=body, timeout=self._timeout, allow_redirects=False, auth=self._sign)
            with answer:
                received = http.body(answer, MAX_ANSWER)
        except (RequestException, ValueError) as error:
            cause = http.root_cause(error)
            if isinstance(cause, TimeoutError):
                raise self._timeout_error() from None
            raise self._error(f"cannot be reached ({cause})", "Start it, or correct the URL") from None
        if received is None:
            problem = f"answered {answer.status_code} with over {shown_size(MAX_ANSWER)}, the limit for one answer"
            raise self._error(problem, "Check the URL, and see its log")
        if answer.status_code != 200:
            remedy = REMEDIES.get(answer.status_code, "See its log").format(key_env=self._key_env)
            raise self._error(f"answered {answer.status_code}: {_excerpt(received)}", remedy)
        return received

    def _parse_answer(self, received: bytes, decoding: Decoding) -> Output:
        """Return the output that an answer holds. Raise unless it holds exactly one whole completion."""
        try:
            content = json.loads(received.decode("utf-8-sig", errors="replace"))
            [choice] = content["choices"]
            text = choice["message"]["content"] if decoding.chat else choice["text"]
            finish_reason = choice.get("finish_reason")
            usage = content.get("usage") or {}
            tokens = usage.get("completion_tokens")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            text = finish_reason = tokens = None
        if not isinstance(text, str) or finish_reason in INCOMPLETE_REASONS:
            raise self._error(f"gave no whole completion: {_excerpt(received)}", "See its log")
        tokens = max(1, tokens) if isinstance(tokens, int) else None
        cut_off = (finish_reason == "length") if finish_reason else None
        text = decoding.before_stop(well_formed(text))
        return Output(text.strip(), tokens, cut_off)

    def _client(self) -> Session:
        """Return this thread's HTTP client."""
        if not hasattr(self._clients, "client"):
            self._clients.client = http.client(retry_silence=True)
            # Bypass any proxy for a local server: to a proxy, "localhost" is the proxy's own machine.
            self._clients.client.trust_env = not self._is_local
        client: Session = self._clients.client
        return client

    def _sign(self, request: PreparedRequest) -> PreparedRequest:
        """Add the API key to a request, if there is a key."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _timeout_error(self) -> NashError:
        problem = f"gave no answer in {self._timeout:g} s"
        return self._error(problem, "Raise --nash-timeout, or lower --nash-concurrency")

    def _error(self, problem: str, remedy: str) -> NashError:
        return NashError(f"the server openai:{self._name}@{self._url} {problem}. {remedy}.")


def _excerpt(received: bytes) -> str:
    """Return the start of an answer for a message: on one line, and without secrets."""
    # Masking comes first, as joining the words would change any spaces within a key.
    text = secrets.masked(received.decode(errors="replace"))
    one_line = " ".join(text.split(maxsplit=MAX_QUOTED_CHARACTERS))
    return clipped(one_line, MAX_QUOTED_CHARACTERS) or "(nothing)"
