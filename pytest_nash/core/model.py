"""A model as the gate sees it: text in, text out. No torch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_nash.core.decoding import Decoding

CHECKPOINT = "checkpoint"  # the backend of a folder or a Hub name
PREFIXED = re.compile(r"(\w[\w.+-]+):(.*)", re.DOTALL)  # one letter would be a Windows drive
BATCH_ROWS = 32


@dataclass(frozen=True)
class Execution:
    """How one model is run."""

    dtype: str = "float32"
    runtime: str = "transformers"
    cuda_graphs: bool = False
    projection: str = "full"

    @property
    def changed(self) -> dict[str, str]:
        """What is not at its default. Ids and signatures hold this."""
        runtime = f"{self.runtime}-graphs" if self.cuda_graphs else self.runtime
        chosen = {"dtype": self.dtype, "runtime": runtime, "projection": self.projection}
        return {key: value for key, value in chosen.items() if value != getattr(Execution, key)}


@dataclass(frozen=True)
class ModelSpec:
    """A model as the user named it: `BACKEND:LOCATION`, or else a folder or a Hub name."""

    backend: str
    location: str
    execution: Execution = field(default_factory=Execution)

    @classmethod
    def parse(cls, text: str, execution: Execution) -> "ModelSpec":
        match = PREFIXED.fullmatch(text)
        return cls(match[1], match[2], execution) if match else cls(CHECKPOINT, text, execution)

    def __str__(self) -> str:
        return self.location if self.backend == CHECKPOINT else f"{self.backend}:{self.location}"


@dataclass(frozen=True)
class ModelInfo:
    family: str = "default"  # which of a suite's prompts and labels it gets
    fingerprint: str | None = None  # a hash of all that decides its outputs; without one, they are never cached
    libraries: tuple[str, ...] = ()  # installed distributions, whose versions a baseline records
    max_input_tokens: int | None = None
    in_process: bool = True  # if not, the model's work cannot be told from other load on the machine
    folder: Path | None = None  # what `nash export` reads
    variation: Mapping[str, str] = field(default_factory=dict)  # tells apart models that share a fingerprint


@dataclass(frozen=True)
class Input:
    text: str


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int | None = None  # that were generated, the end token included
    cut_off: bool | None = None  # whether it ran into `max_new_tokens`


@dataclass(frozen=True)
class Likelihood:
    log_probability: float  # of the whole text and its end, in nats
    text: str  # as the model read it: without what it cannot spell, and cut at `max_new_tokens`
    tokens: int | None = None


@dataclass(frozen=True)
class Workload:
    """One batch, ready to be timed."""

    run: Callable[[], object]
    peak_memory: int | None = None  # in bytes
    with_full_projection: Callable[[], "Workload"] | None = None  # for a model that has a shortlist


class Model(ABC):
    """Only `generate` is required. The other methods return None for what a model cannot give."""

    info = ModelInfo()

    @abstractmethod
    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> Sequence[Output | str]:
        """One output for each input, in order."""

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        """For each input, how likely each of its texts is as the output. The loss gates and labels need this."""
        return None

    def count_tokens(self, text: str) -> int | None:
        return None

    def unknown_tokens(self, text: str) -> list[str] | None:
        """The parts of the text that the model's vocabulary cannot spell."""
        return None

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload | None:
        """Generation of exactly `steps` tokens, warmed up. Without it, `generate` is timed as it is."""
        return None

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        """The row numbers of each batch. A pass starts with this, and gives each batch to both methods above."""
        rows = list(range(len(inputs)))
        return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]

    def release(self) -> None:  # noqa: B027
        """Drop what was kept for the pass that has just ended."""


def input_limit(model: Model, decoding: Decoding) -> int:
    """In tokens."""
    return min(decoding.max_input_tokens, model.info.max_input_tokens or decoding.max_input_tokens)
