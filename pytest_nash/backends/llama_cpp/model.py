"""The backend of a GGUF file. It starts a server when one is needed, and again when that one is too small."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pytest_nash.backends.external.checks import refuse_execution
from pytest_nash.backends.external.dialect import LLAMA_CPP, Dialect
from pytest_nash.backends.external.openai import ServerModel
from pytest_nash.backends.llama_cpp import files, programs
from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.backends.llama_cpp.server import NAME, Capacity, Server
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.model import BATCH_ROWS, Input, Model, ModelInfo, ModelSpec, Output, Workload
from pytest_nash.core.service import Service, TimedCall
from pytest_nash.hardware import processes, threads
from pytest_nash.hardware.device import is_gpu

RUNTIME = "llama.cpp"
CONTEXT_STEP = 256  # tokens
TEMPLATE_TOKENS = 256  # at most what a template adds to a short chat, its own system prompt included
MAX_CONTEXT = 2**17
MAX_GROWTH = 2  # a new server keeps the old one's slots and context too, unless that costs so many times the memory
GREEDY = {"temperature": 0, "repeat_penalty": 1, "cache_prompt": False}
Step = tuple[int, dict[int, float]]  # a written token, and the log-probabilities of the likeliest ones in its place


def load(spec: ModelSpec, environment: Environment) -> Model:
    refuse_execution(spec)
    return GgufModel(files.named_by(spec), environment)


class GgufModel(Model):
    """A GGUF file under `llama-server`.

    Rows are scored one at a time, as a row's text depends on the others in its batch, and those on chance.
    """

    notices = ()
    served_name = None
    may_be_an_alias = False

    def __init__(self, file: GgufFile, environment: Environment) -> None:
        self.file = file
        self.info = ModelInfo(
            fingerprint=file.hash,
            variation={"build": programs.build(programs.find(programs.SERVER))},
            in_process=False,
            runtime=RUNTIME,
            repeats_samples=True,
            request_fields=None,
        )
        self.address = self.asked_name = str(file.path)
        self._environment = environment
        self._counted: dict[tuple[Input, bool], int] = {}  # the tokens of long inputs, with and without a template
        self._running: tuple[Server, ServerModel] | None = None
        self._retried_earlier = 0  # by the servers that have been stopped

    @property
    def retried_calls(self) -> int:
        return self._retried_earlier + (self._running[1].retried_calls if self._running else 0)

    def service(self) -> Service:
        return self

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        """The longest rows come first, so that the server is started at most once more for them."""
        rows = sorted(range(len(inputs)), key=lambda row: -_most_tokens(inputs[row]))
        return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding, at_once: int = 1) -> list[Output]:
        """Rows that are sent at once round differently anyway, so they may also share a cached prefix."""
        if at_once > 1:
            inputs = [replace(asked, request={"cache_prompt": True, **asked.request}) for asked in inputs]
        with self._serving(inputs, decoding, at_once) as (_, served):
            served.concurrency = at_once
            return served.generate(inputs, self.as_sent(decoding))

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        def generate(inputs: Sequence[Input]) -> object:
            with self._serving(inputs, decoding, len(inputs)) as (_, served):
                served.concurrency = len(inputs)
                return served.deployed(self.as_sent(decoding))(inputs)

        return generate

    def time_calls(
        self, inputs: Sequence[Input], decoding: Decoding, concurrency: int, streams: bool
    ) -> list[TimedCall]:
        with self._serving(inputs, decoding, concurrency) as (_, served):
            return served.time_calls(inputs, self.as_sent(decoding), concurrency, streams)

    def expect(self, inputs: Sequence[Input], decoding: Decoding, at_once: int) -> None:
        """Start a server of just the size needed, so that its speed and memory do not depend on earlier work."""
        self.close()
        with self._serving(inputs, decoding, at_once):
            pass

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        decoding = replace(decoding, max_new_tokens=max(steps, decoding.max_new_tokens))
        self.expect(inputs, decoding, len(inputs))
        fixed_length = GREEDY | {"n_predict": steps, "ignore_eos": True}
        bodies = [fixed_length | {"prompt": prompt} for prompt in self.prompts(inputs, decoding)]

        def run() -> None:
            with self._serving(inputs, decoding, len(bodies)) as (server, _):
                written = min(answer["tokens_predicted"] for answer in server.post("completion", bodies, len(bodies)))
            if written < steps:
                raise NashError(
                    f"{self.file.path} has room for {written} of the {steps} timed tokens. Shorten the rows."
                )

        run()
        _, peak = processes.resident(processes.with_children(self.processes()))
        return Workload(run, None if is_gpu(self._environment.device) else peak)

    def prompts(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        """Return each input as the model reads it, through its chat template."""
        with self._serving((), decoding, 1) as (server, _):
            return self._prompts(server, inputs, decoding)

    def steps(self, inputs: Sequence[Input], decoding: Decoding, likeliest: int, at_once: int) -> list[list[Step]]:
        """Write each input's output greedily, and return each step with its `likeliest` tokens."""
        settings = GREEDY | {"n_predict": decoding.max_new_tokens, "n_probs": likeliest, "stop": list(decoding.stop)}
        with self._serving(inputs, decoding, at_once) as (server, _):
            bodies = [settings | {"prompt": prompt} for prompt in self._prompts(server, inputs, decoding)]
            answers = server.post("completion", bodies, at_once)
        return [[_step(entry) for entry in answer.get("completion_probabilities", ())] for answer in answers]

    def as_sent(self, decoding: Decoding) -> Decoding:
        """Return the decoding with `chat` off for a model that has no template."""
        return replace(decoding, chat=decoding.chat and self.file.has_chat_template)

    def request(self, asked: Input, decoding: Decoding) -> dict[str, Any]:
        """Return the request that the server gets for an input."""
        return Dialect(NAME, LLAMA_CPP).body(asked, self.as_sent(decoding))

    def context(self, inputs: Sequence[Input], decoding: Decoding) -> int:
        """Return the tokens of a context that has room for any of the inputs, with its output."""
        with self._serving(inputs, decoding, 1) as (server, _):
            return server.capacity.context

    def processes(self) -> list[int]:
        return [self._running[0].child.process.pid] if self._running else []

    def close(self) -> None:
        if self._running:
            self._retried_earlier = self.retried_calls
            (server, served), self._running = self._running, None
            try:
                served.close()
            finally:
                server.stop()

    @contextmanager
    def _serving(self, inputs: Sequence[Input], decoding: Decoding, slots: int) -> Iterator[tuple[Server, ServerModel]]:
        """Yield a server with room for the inputs. An error gets the end of its log."""
        server, served = self._with_room(decoding.max_input_tokens + decoding.max_new_tokens, slots)
        try:
            longest = self._longest(server, inputs, decoding)
            server, served = self._with_room(longest + decoding.max_new_tokens, slots)
            yield server, served
        except SettingError:
            raise
        except NashError as error:
            if server.child.process.poll() is None:
                raise NashError(f"{error}{server.child.stderr_tail()}") from None
            self.close()
            ending = f"{served.title} ended with code {server.child.process.returncode}"
            raise NashError(f"{ending}. Check that there is memory for it.{server.child.stderr_tail()}") from None

    def _longest(self, server: Server, inputs: Sequence[Input], decoding: Decoding) -> int:
        """Return the tokens of the longest input that may be over `max_input_tokens`. Each is counted only once."""
        doubtful = [asked for asked in inputs if _most_tokens(asked) > decoding.max_input_tokens]
        new = [asked for asked in doubtful if (asked, decoding.chat) not in self._counted]
        if new:
            answers = server.post("tokenize", [{"content": text} for text in self._prompts(server, new, decoding)])
            for asked, answer in zip(new, answers, strict=True):
                self._counted[asked, decoding.chat] = len(answer["tokens"])
        return max((self._counted[asked, decoding.chat] for asked in doubtful), default=0)

    def _with_room(self, tokens: int, slots: int) -> tuple[Server, ServerModel]:
        """Return the running server or, if it lacks slots or context or has other threads, a new one."""
        context = min(MAX_CONTEXT, CONTEXT_STEP * math.ceil((tokens + 2) / CONTEXT_STEP))  # with a start and an end
        had = self._running[0].capacity if self._running else Capacity(0, 0, 0)
        capacity = Capacity(threads.count(), max(slots, had.slots), max(context, had.context))
        if capacity.slots * capacity.context > MAX_GROWTH * max(slots * context, had.slots * had.context):
            capacity = Capacity(capacity.threads, slots, context)
        if self._running is None or capacity != had:
            self.close()
            server = Server(self.file, capacity, self._environment)
            served = ServerModel(NAME, f"{server.url}/v1", server.key, self._environment)
            served.title = f"{programs.SERVER} on {self.file.path}"
            self._running = server, served
        return self._running

    def _prompts(self, server: Server, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        if not self.as_sent(decoding).chat:
            return [asked.text for asked in inputs]
        answers = server.post("apply-template", [self.request(asked, decoding) for asked in inputs])
        return [answer["prompt"] for answer in answers]


def _most_tokens(asked: Input) -> int:
    """Return a bound on an input's tokens, none of which is shorter than a byte."""
    return len(asked.text.encode()) + 2 * len(json.dumps(dict(asked.request))) + TEMPLATE_TOKENS


def _step(entry: dict[str, Any]) -> Step:
    return entry["id"], {other["id"]: other["logprob"] for other in entry["top_logprobs"]}
