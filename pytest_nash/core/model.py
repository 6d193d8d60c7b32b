"""A model as the gate sees it: text in, text out. No torch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pytest_nash.core import reasoning, tool_calls
from pytest_nash.core.audio import Audio
from pytest_nash.core.chat import Chat, Message, transcript
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.service import Service
from pytest_nash.core.tool_calls import ToolCall

if TYPE_CHECKING:
    from pytest_nash.core.example import Example

CHECKPOINT = "checkpoint"  # the backend of a folder or a Hub name
SERVER = "openai"
COMMAND = "command"
RECORDED = "recorded"
GGUF = "gguf-file"
PATHS = (CHECKPOINT, GGUF)  # the backends whose models are named without a prefix
PREFIXED = re.compile(r"(\w[\w.+-]+):(.*)", re.DOTALL)  # BACKEND:LOCATION; one letter would be a Windows drive
BATCH_ROWS = 32
REFUSED = ("refusal", "content_filter")  # the finish reasons of an output that was withheld
TextOrClip = str | Audio  # what an encoder reads


@dataclass(frozen=True)
class Execution:
    """How one model is run."""

    dtype: str = "auto"  # "auto" is the dtype that the model is stored in
    runtime: str = "transformers"
    cuda_graphs: bool = False
    projection: str = "full"
    tf32: bool = False  # for float32 products on a GPU

    @property
    def precision(self) -> str:
        """The precision that a float32 checkpoint is run in."""
        return "float32" if self.dtype == "auto" else self.dtype

    @property
    def runner(self) -> str:
        """The runtime's name, which also shows whether CUDA graphs are used."""
        return f"{self.runtime}-graphs" if self.cuda_graphs else self.runtime

    @property
    def changed(self) -> dict[str, str]:
        """The settings that are not at their default, for ids and signatures. Here float32 is the default."""
        chosen = {"dtype": self.precision, "runtime": self.runner, "projection": self.projection}
        if self.tf32:
            chosen["products"] = "tf32"
        return {key: value for key, value in chosen.items() if value not in ("float32", "transformers", "full")}


@dataclass(frozen=True)
class ModelSpec:
    """A model as the user named it: `BACKEND:LOCATION`, or else a GGUF file, a folder or a Hub name."""

    backend: str
    location: str
    execution: Execution = field(default_factory=Execution)
    role: Literal["dense", "reference", "candidate", "alone", "judge"] = "dense"  # a "dense" one is to be pruned
    asked: frozenset[str] = frozenset()  # which of "dtype" and "runtime" were set for this model, not inherited
    base: Path = Path()  # where a relative path in `location` starts from
    other: "ModelSpec | None" = None  # the run's other model, which may lend its tokenizer
    key_env: str | None = None  # the variable that holds a server's key, if not the usual one

    @classmethod
    def parse(cls, text: str, execution: Execution) -> "ModelSpec":
        match = PREFIXED.fullmatch(text)
        if match:
            return cls(match[1], match[2], execution)
        return cls(GGUF if text.lower().endswith(".gguf") else CHECKPOINT, text, execution)

    def option(self, key: str) -> str:
        """Return the option that sets this model's `dtype`, `runtime` or `key-env`."""
        return f"--nash-{self.role}-{key}" if self.role in ("candidate", "judge") else f"--nash-{key}"

    def __str__(self) -> str:
        return self.location if self.backend in PATHS else f"{self.backend}:{self.location}"


@dataclass(frozen=True)
class ModelInfo:
    """What a model says about itself."""

    family: str = "default"  # which of a suite's prompts and labels it gets
    fingerprint: str | None = None  # a hash of all that decides its outputs; without one, they are never cached
    libraries: tuple[str, ...] = ()  # installed distributions, whose versions a baseline records
    max_input_tokens: int | None = None
    in_process: bool = True  # if not, `Model.processes` says where it runs
    folder: Path | None = None  # what `nash export` reads
    variation: Mapping[str, str] = field(default_factory=dict)  # tells apart models that share a fingerprint
    max_total_tokens: int | None = None  # of an input and its output together
    precision: str | None = None  # the precision that it runs in
    runtime: str | None = None
    own_decoding: Mapping[str, object] = field(default_factory=dict)  # a checkpoint's settings, which are ignored
    notices: tuple[str, ...] = ()  # for every item that uses it
    takes_audio: bool = False  # if not, a suite with audio is an error
    max_audio_seconds: float | None = None  # the length at which a clip is cut
    repeats_samples: bool = False  # whether an input's seed decides its sample
    corrections: tuple[str, ...] = ()  # those of `Model.corrections` that hold on any input
    request_fields: tuple[str, ...] | None = ()  # the fields of a suite's `request` that it takes; None for any
    is_recorded: bool = False  # its outputs were saved earlier, so they cost nothing and never vary


@dataclass(frozen=True)
class Input:
    """What a model is asked."""

    text: str  # the prompt, or the whole chat as one text
    audio: Audio | None = None
    seed: int = 0  # for sampling, if the decoding has a temperature
    example: "Example | None" = field(default=None, compare=False, repr=False)  # None for a strategy's own calls
    messages: Chat = ()  # empty unless the suite has `system` or `messages`
    request: Mapping[str, Any] = field(default_factory=dict, hash=False)  # more fields; None removes one

    @property
    def chat(self) -> Chat:
        """The messages that a chat model is sent. A plain prompt is one message from the user."""
        return self.messages or (Message("user", self.text),)

    @property
    def question(self) -> str:
        """The text of the last turn."""
        return self.chat[-1].content

    def with_chat(self, messages: Chat) -> "Input":
        return replace(self, text=transcript(messages), messages=messages)

    def with_question(self, text: str) -> "Input":
        """Return the input with another text in its last turn."""
        if not self.messages:
            return replace(self, text=text)
        *earlier, last = self.messages
        return self.with_chat((*earlier, replace(last, content=text)))


@dataclass(frozen=True)
class Output:
    """What a model wrote or, under a strategy of many calls, what that strategy returned."""

    text: str
    tokens: int | None = None  # how many were generated, the end token included
    cut_off: bool | None = None  # whether it ran into `max_new_tokens`
    trace: "Trace | None" = field(default=None, repr=False)  # None, unless a strategy made it from many calls
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""  # which is never scored
    finish_reason: str | None = None  # why it ended, if the model says: such as "stop", or one of REFUSED
    turns_dropped: int = 0  # the early turns of a chat that a server had no room for
    is_unparsed: bool = False  # a server left reasoning or a tool call in the text, where an application would meet it

    @property
    def written(self) -> str:
        """The text and the tool calls as one text."""
        return tool_calls.joined(self.text, self.tool_calls)

    def without_reasoning(self) -> "Output":
        """Move any reasoning out of the text. An output that ends inside its reasoning counts as cut off."""
        parts = reasoning.split(self.text)
        if parts.answer == self.text:
            return self
        thoughts = f"{self.reasoning}\n{parts.reasoning}".strip()
        return replace(self, text=parts.answer, reasoning=thoughts, cut_off=parts.is_unfinished or self.cut_off)

    def with_calls_read(self, asked: Input) -> "Output":
        """Move tool calls out of a model's raw text, as a server would, if the input offered tools."""
        if self.tool_calls or not asked.request.get("tools"):
            return self
        output = self.without_reasoning()
        text, calls = tool_calls.split(output.text)
        return replace(output, text=text, tool_calls=calls)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Output":
        """Read an output without a trace, as `asdict` wrote it."""
        calls = tuple(ToolCall(**call) for call in stored["tool_calls"])
        return replace(cls(**stored), tool_calls=calls)


@dataclass(frozen=True)
class Exchange:
    """One call of a model, with its output."""

    step: int  # of the strategy, from 1
    asked: Input
    decoding: Decoding
    output: Output


@dataclass(frozen=True)
class Trace:
    """How a strategy reached its answer for one row."""

    exchanges: Sequence[Exchange]
    notes: Sequence[str]


@dataclass(frozen=True)
class Likelihood:
    """The probability that a model gives to one text as its output."""

    log_probability: float  # of the whole text and its end, in nats
    text: str  # as the model read it: without unknown tokens, and cut at `max_new_tokens`
    tokens: int | None = None


@dataclass(frozen=True)
class Workload:
    """One batch, ready to be timed."""

    run: Callable[[], object]
    peak_memory: int | None = None  # in bytes
    with_full_projection: Callable[[], "Workload"] | None = None  # for a model that has a shortlist


class Model(ABC):
    """A model to gate. Only `generate` is required. The other methods return None for what a model cannot give."""

    info = ModelInfo()

    @abstractmethod
    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> Sequence[Output | str]:
        """Return one output for each input, in order."""

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        """Return the likelihood of each of an input's texts as its output. Loss gates and label scoring need this."""
        return None

    def count_tokens(self, text: str) -> int | None:
        return None

    def unknown_tokens(self, text: str) -> list[str] | None:
        """Return the parts of the text that are not in the model's vocabulary."""
        return None

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload | None:
        """Return warmed-up work that generates exactly `steps` tokens. Without it, `generate` is timed as it is."""
        return None

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        """Return the function that is timed on real inputs. It must keep nothing from one call to the next."""
        return lambda inputs: self.generate(inputs, decoding)

    def expect(self, inputs: Sequence[Input], decoding: Decoding, at_once: int) -> None:  # noqa: B027
        """Get ready to be timed on these inputs, so many at once. This may change `processes`."""

    def processes(self) -> Sequence[int]:
        """Return the ids of the local processes that run a model that is not `in_process`. Children count too."""
        return ()

    def service(self) -> Service | None:
        """Return the server behind the model, if the `openai` backend runs it."""
        return None

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        """Return the row numbers of each batch. A pass gives each batch to `generate`, then to `loglikelihood`."""
        rows = list(range(len(inputs)))
        return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        """Describe what a built-in backend does differently on these inputs since revision 2 of the baselines."""
        return list(self.info.corrections)

    def release(self) -> None:  # noqa: B027
        """Drop what was kept for the pass over the inputs that has just ended."""

    def close(self) -> None:  # noqa: B027
        """Stop whatever was started for the model. This is called at the end of the run."""


def seeds_of(inputs: Sequence[Input], decoding: Decoding) -> list[int]:
    """Return each input's seed, or an empty list if nothing is sampled."""
    return [entry.seed for entry in inputs] if decoding.temperature else []


def input_limit(model: Model, decoding: Decoding) -> int:
    """Return the most tokens of an input that the model reads under this decoding."""
    limits = [decoding.max_input_tokens]
    if model.info.max_input_tokens:
        limits.append(model.info.max_input_tokens)
    if model.info.max_total_tokens is not None:
        limits.append(model.info.max_total_tokens - decoding.max_new_tokens)
    return min(limits)
