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

KEY = "OPENAI_API_KEY"
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
BROKEN_OFF = ("abort", "error", "content_filter")  # reasons for an end that leave a part of an answer
QUOTED = 300
MAX_ANSWER = 8 * 10**6  # bytes, once decompressed


def load(spec: ModelSpec, environment: Environment) -> Model:
    refuse_execution(spec)
    if not (key := os.environ.get(KEY, "").strip()).isascii() or not key.isprintable():
        raise SettingError(f"{KEY} holds a line break, or another character that no key has. Set it again.")
    secrets.remember(key)
    return ServerModel(*parse_server(spec.location), key, environment)


class ServerModel(Model):
    def __init__(self, name: str, url: str, key: str, environment: Environment) -> None:
        self.info = ModelInfo(in_process=False, variation={"model": f"{name}@{url}"}, runtime="a server")
        self._name, self._url, self._key = name, url, key
        self._timeout, self._concurrency = environment.timeout, environment.concurrency
        self._is_local = urlsplit(url).hostname in LOOPBACK
        self._pool: ThreadPool | None = None  # its threads, unlike an executor's, do not hold up the exit
        self._clients = threading.local()

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        rows, size = list(range(len(inputs))), 4 * self._concurrency
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        if decoding.num_beams > 1 or decoding.no_repeat_ngram_size or decoding.min_new_tokens:
            keys = "num_beams, no_repeat_ngram_size and min_new_tokens"
            raise NashError(f"a server has no beam search, and no such rules. Leave {keys} out of `generation`.")
        self._pool = self._pool or ThreadPool(self._concurrency)
        answers = self._pool.imap(lambda entry: self._ask(entry, decoding), inputs)
        try:
            return [answers.next(self._timeout) for _ in inputs]
        except BaseException as error:
            self.close()  # which drops the requests that are not yet sent
            if isinstance(error, PoolTimeoutError):
                raise self._silent() from None
            raise

    def processes(self) -> list[int]:
        parts = urlsplit(self._url)
        return processes.listening(parts.port or (443 if parts.scheme == "https" else 80)) if self._is_local else []

    def close(self) -> None:
        if self._pool:
            self._pool.terminate()
        self._pool = None

    def _ask(self, entry: Input, decoding: Decoding) -> Output:
        body: dict[str, Any] = {"model": self._name, "max_tokens": decoding.max_new_tokens, "temperature": 0}
        body |= {"messages": [{"role": "user", "content": entry.text}]} if decoding.chat else {"prompt": entry.text}
        body |= {"temperature": decoding.temperature, "top_p": 1, "seed": entry.seed} if decoding.temperature else {}
        body |= {"stream": False} | ({"stop": list(decoding.stop)} if decoding.stop else {})
        url = f"{self._url}{'/chat' * decoding.chat}/completions"
        try:  # a redirect would take the key along, or lose the body
            answer = self._client().post(url, json=body, timeout=self._timeout, allow_redirects=False, auth=self._sign)
            with answer:
                received = http.body(answer, MAX_ANSWER)
        except (RequestException, ValueError) as error:
            if isinstance(cause := http.root_cause(error), TimeoutError):
                raise self._silent() from None
            raise self._fault(f"cannot be reached ({cause})", "Start it, or correct the URL") from None
        if received is None:
            what = f"answered {answer.status_code} with over {shown_size(MAX_ANSWER)}, the limit for one answer"
            raise self._fault(what, "Check the URL, and see its log")
        if answer.status_code != 200:
            remedies = {401: f"Check {KEY}", 403: f"Check {KEY}", 404: "Check the model's name, and the URL's path"}
            remedy = remedies.get(answer.status_code, "See its log")
            raise self._fault(f"answered {answer.status_code}: {_quoted(received)}", remedy)
        return self._output(received, decoding)

    def _output(self, received: bytes, decoding: Decoding) -> Output:
        try:
            content = json.loads(received.decode("utf-8-sig", errors="replace"))
            [choice] = content["choices"]
            text, reason = (
                choice["message"]["content"] if decoding.chat else choice["text"],
                choice.get("finish_reason"),
            )
            tokens = (content.get("usage") or {}).get("completion_tokens")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            text = reason = tokens = None
        if not isinstance(text, str) or reason in BROKEN_OFF:
            raise self._fault(f"gave no whole completion: {_quoted(received)}", "See its log")
        tokens = max(1, tokens) if isinstance(tokens, int) else None
        return Output(decoding.before_stop(well_formed(text)).strip(), tokens, reason == "length" if reason else None)

    def _client(self) -> Session:
        if not hasattr(self._clients, "client"):
            self._clients.client = http.client(retry_silence=True)
            self._clients.client.trust_env = not self._is_local  # a proxy's loopback address is another machine's
        client: Session = self._clients.client
        return client

    def _sign(self, request: PreparedRequest) -> PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _silent(self) -> NashError:
        return self._fault(
            f"gave no answer in {self._timeout:g} s", "Raise --nash-timeout, or lower --nash-concurrency"
        )

    def _fault(self, what: str, remedy: str) -> NashError:
        return NashError(f"the server openai:{self._name}@{self._url} {what}. {remedy}.")


def _quoted(received: bytes) -> str:
    text = secrets.masked(received.decode(errors="replace"))  # while a key's own spaces are as they were
    return clipped(" ".join(text.split(maxsplit=QUOTED)), QUOTED) or "(nothing)"
