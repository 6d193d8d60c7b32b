"""Prompting strategies: what one is given, and how it asks for calls of the model."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Output


@dataclass(frozen=True)
class Prompt:
    """What a prompting strategy is given. The fields after `family` are for strategies that call the model."""

    text: str  # the suite's prompt, filled in
    row: Mapping[str, Any]
    family: str  # the model's, such as t5, flan-t5 or bart
    seed: int = 0  # the row's, for the strategy's own random choices
    answer: Callable[[str], str] = str  # extracts the answer from an output, by the suite's `answer`
    fits: Callable[[str], bool] = lambda text: True  # whether the model would read all of an input
    note: Callable[[str], None] = lambda text: None  # records a note; the results count each note's rows


@dataclass(frozen=True)
class Call:
    """One output that a strategy asks of the model. A setting left at None follows the suite's `generation`."""

    text: str
    temperature: float = 0
    seed: int | None = None  # which of the row's samples. Default: the call's number within the row
    stop: Sequence[str] | None = None
    max_new_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.stop is not None:
            stops = [self.stop] if isinstance(self.stop, str) else self.stop
            object.__setattr__(self, "stop", tuple(stops))
        stops = self.stop or ()
        if not all(isinstance(text, str) for text in (self.text, *stops)) or "" in stops:
            raise ValueError("a Call's text and stop texts must be strings, and no stop text may be empty")
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"a Call's temperature must be 0 or more, not {self.temperature}")
        if not isinstance(self.seed, int | None):
            raise ValueError(f"a Call's seed must be a whole number, not {self.seed!r}")
        if self.max_new_tokens is not None and not (isinstance(self.max_new_tokens, int) and self.max_new_tokens > 0):
            raise ValueError(f"a Call's max_new_tokens must be 1 or more, not {self.max_new_tokens!r}")

    def decoding(self, suite_decoding: Decoding) -> Decoding:
        """Return the suite's decoding with this call's settings applied. Sampling turns beam search off."""
        max_new_tokens = self.max_new_tokens or suite_decoding.max_new_tokens
        return replace(
            suite_decoding,
            temperature=float(self.temperature),
            num_beams=1 if self.temperature else suite_decoding.num_beams,
            stop=suite_decoding.stop if self.stop is None else tuple(self.stop),
            max_new_tokens=max_new_tokens,
            min_new_tokens=min(max_new_tokens, suite_decoding.min_new_tokens),
        )


Steps = Generator[Sequence[Call], Sequence[Output], str]  # yields calls, is sent their outputs, and returns the answer
MultiCall = Callable[[Prompt], Steps]
