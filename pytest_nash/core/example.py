"""One row of a suite, ready to be given to a model and scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_nash.core.audio import Audio
from pytest_nash.core.chat import Chat
from pytest_nash.core.model import Input

SILENCE = ("",)  # the targets of a silent clip, on which every word is an error


@dataclass(frozen=True, order=True)
class Example:
    key: str  # a hash of the whole row, which orders the rows and seeds their samples
    id: str  # what people know the row by: its id column, or else its key
    input: str  # the filled-in prompt, or the whole chat as one text
    targets: tuple[str, ...]  # the right outputs, from the suite's `reference` columns
    size: int  # the row's length, whatever the prompt
    slice: str = ""
    follow_up: "Example | None" = None  # a second question about the same row
    shots_dropped: int = 0  # few-shot examples that did not fit in the prompt
    audio: Audio | None = None
    row: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # the row's cells, by column
    identity: str = field(default="", compare=False)  # what a baseline knows it by; see suite/known_rows.py
    columns: tuple[str, ...] = field(default=(), compare=False)  # the columns that its prompt names
    chat_column: str | None = field(default=None, compare=False)  # the one of `columns` that holds its chat
    messages: Chat = field(default=(), compare=False, repr=False)  # as in `Input`
    request: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    turns_dropped: int = 0  # the early turns of its chat that did not fit

    @property
    def asked(self) -> Input:
        """The input that a model is given for this example."""
        return Input(self.input, self.audio, example=self, messages=self.messages, request=self.request)

    def asking(self, asked: Input) -> "Example":
        """Return the example with the text and the messages of another input."""
        return replace(self, input=asked.text, messages=asked.messages)
