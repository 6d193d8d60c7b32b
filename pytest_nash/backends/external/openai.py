"""The `openai` backend: a server with OpenAI's API, such as vLLM, llama.cpp or `transformers serve`."""

import json
import os
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pytest_nash.backends.external import in_flight, replies
from pytest_nash.backends.external.checks import refuse_execution
from pytest_nash.backends.external.client import LOOPBACK, Answer, Client, ServerError
from pytest_nash.backends.external.dialect import Dialect, keeps_cache
from pytest_nash.backends.external.refusals import Refusal, excerpt
from pytest_nash.backends.external.replies import Reply
from pytest_nash.config.raw_options import parse_server
from pytest_nash.core import chat, secrets
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import REFUSED, Input, Model, ModelInfo, ModelSpec, Output
from pytest_nash.core.service import Service, TimedCall
from pytest_nash.hardware import processes

T = TypeVar("T")
DEFAULT_KEY_ENV = "OPENAI_API_KEY"
BATCH_ROWS_PER_REQUEST = 4  # a batch has this many rows for each request that may be open
LIST_TIMEOUT_S = 15.0
MAX_TEMPLATE_TOKENS = 64  # a template's own opening comes before any nonce, and so may be cached
MIN_CUT_TOKENS = 1000  # no server cuts a prompt to fewer tokens than this


def load(spec: ModelSpec, environment: Environment) -> Model:
    """Return the model for `openai:MODEL@URL`. Its API key is read from an environment variable."""
    refuse_execution(spec)
    if spec.key_env and not os.environ.get(spec.key_env):
        # The option's value is not quoted, as it may be the key itself.
        raise SettingError(f"{spec.option('key-env')} names no variable that is set. Give its name, and not the key.")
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
        variation = {"model": f"{name}@{url}"}
        self.info = ModelInfo(in_process=False, variation=variation, runtime="a server", request_fields=None)
        parts = urlsplit(url)
        self._is_local = parts.hostname in LOOPBACK
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self.address = f"{'localhost' if self._is_local else parts.hostname}:{self._port}{parts.path}"
        self.asked_name = name
        self.retried_calls = 0
        self.title = f"the server openai:{name}@{url}"  # in an error
        self._url_host = parts.hostname or ""
        self._key_env = key_env
        self.concurrency = environment.concurrency
        self._new_client = partial(Client, url, key, environment.timeout)
        self._open_client: Client | None = None
        self._dialect = Dialect(name)
        self._replied_names: set[str] = set()

    @property
    def served_name(self) -> str | None:
        return self._dialect.listed_name or ", ".join(sorted(self._replied_names)) or None

    @property
    def may_be_an_alias(self) -> bool:
        is_azure = self._url_host.endswith(".azure.com")  # whose list has no deployments
        return not self._dialect.listed_name and (self._dialect.is_listed or is_azure)

    @property
    def notices(self) -> list[str]:
        return self._dialect.notices

    def service(self) -> Service:
        return self

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        rows = list(range(len(inputs)))
        size = BATCH_ROWS_PER_REQUEST * self.concurrency
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        return self._outputs(inputs, decoding, is_timed=False)

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        return partial(self._outputs, decoding=decoding, is_timed=True)

    def time_calls(
        self, inputs: Sequence[Input], decoding: Decoding, concurrency: int, streams: bool
    ) -> list[TimedCall]:
        async def timed_call(asked: Input) -> TimedCall:
            output, answer = await self._ask(asked, decoding, is_timed=True, streams=streams)
            has_token = answer.stream.has_token if answer.stream else bool(output.written or output.reasoning)
            is_empty = not has_token or output.finish_reason in REFUSED
            return TimedCall(answer.seconds, None, answer.first_token, answer.was_retried, is_empty)

        return self._run(in_flight.timed(timed_call, inputs, concurrency))

    def processes(self) -> list[int]:
        """Return the processes that listen on the server's port, if the server is on this machine."""
        return processes.listening(self._port) if self._is_local else []

    def close(self) -> None:
        if self._open_client:
            self._open_client.close()
        self._open_client = None

    @property
    def _client(self) -> Client:
        """The client. When it is first used, it asks what kind of server this is."""
        if self._open_client is None:
            self._open_client = self._new_client()
            with suppress(ServerError):  # the first call will say what is wrong
                models = self._open_client.run(self._open_client.call("models", timeout=LIST_TIMEOUT_S))
                self._dialect = self._dialect.knowing(models.body)
        return self._open_client

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._client.run(work)
        except ServerError as error:
            raise NashError(f"{self.title} {error.problem}. {error.remedy}.") from None

    def _outputs(self, inputs: Sequence[Input], decoding: Decoding, is_timed: bool) -> list[Output]:
        if decoding.num_beams > 1 or decoding.no_repeat_ngram_size or decoding.min_new_tokens:
            keys = "num_beams, no_repeat_ngram_size and min_new_tokens"
            raise NashError(f"a server has no beam search, and no such rules. Leave {keys} out of `generation`.")
        ask = partial(self._ask, decoding=decoding, is_timed=is_timed)
        return [output for output, _ in self._run(in_flight.each(ask, inputs, self.concurrency))]

    async def _ask(
        self, asked: Input, decoding: Decoding, is_timed: bool, streams: bool = False
    ) -> tuple[Output, Answer]:
        """Request one completion. Return its output, and the answer that held it.

        If the server finds a chat too long, it is sent again without its earliest turn.
        """
        path = "chat/completions" if decoding.chat else "completions"
        turns_dropped = 0
        while True:
            body = self._dialect.body(asked, decoding, is_timed, streams)
            answer = await self._client.call(path, body)
            self.retried_calls += answer.was_retried
            if answer.status == 200:
                output = self._reply(answer, asked, is_timed).output
                is_unparsed = output.without_reasoning().with_calls_read(asked) != output
                return replace(output, turns_dropped=turns_dropped, is_unparsed=is_unparsed), answer
            refusal = Refusal.of(answer)
            reason = refusal.finish_reason
            if reason:
                return Output("", 1, cut_off=reason == "length", finish_reason=reason), answer
            shorter = chat.without_first_turn(asked.messages) if refusal.is_too_long else None
            if shorter:
                asked = asked.with_chat(shorter)
                turns_dropped += 1
            elif refusal.wants_max_completion_tokens and "max_tokens" in body.keys() - asked.request.keys():
                self._dialect = replace(self._dialect, length_field="max_completion_tokens")
            else:
                raise refusal.error(body, self._key_env, asked.example.id if asked.example else None)

    def _reply(self, answer: Answer, asked: Input, is_timed: bool) -> Reply:
        """Read an answer. Raise unless it is one whole completion, of the whole input."""
        try:
            if answer.stream:
                reply = answer.stream.reply()
            else:
                reply = replies.from_completion(json.loads(answer.body.decode("utf-8-sig", errors="replace")))
        except replies.MALFORMED:
            last_event = answer.body.replace(b"data: [DONE]", b"").strip().rpartition(b"\n\n")[2]
            shown = excerpt(last_event if answer.stream else answer.body)
            raise ServerError(f"gave no whole completion: {shown}", "See its log") from None
        if reply.model:
            self._replied_names.add(reply.model)
        _check_was_read_whole(reply, asked)
        if is_timed and not keeps_cache(asked):
            _check_was_not_cached(reply)
        return reply


def _check_was_read_whole(reply: Reply, asked: Input) -> None:
    """Raise if the server counted fewer tokens than the input has words. Ollama cuts long inputs, and says nothing."""
    if reply.prompt_tokens < MIN_CUT_TOKENS:
        return
    words = len(asked.text.split())
    if reply.prompt_tokens + reply.cached_tokens < words:
        problem = f"read only {reply.prompt_tokens:,} tokens of an input of {words:,} words, so it cut the input"
        raise ServerError(problem, "Give it a longer context: for Ollama, set OLLAMA_CONTEXT_LENGTH or num_ctx")


def _check_was_not_cached(reply: Reply) -> None:
    """Raise if most of a timed call's prompt came from the server's prefix cache."""
    if reply.cached_tokens > max(MAX_TEMPLATE_TOKENS, reply.prompt_tokens / 2):
        problem = f"took {reply.cached_tokens:,} tokens of a timed call's prompt from its prefix cache"
        remedy = "Turn that cache off or, to time it with the cache, add `request: {prompt_cache_key: nash}`"
        raise ServerError(problem, remedy)
