"""A call of a tool: reading one in the forms that servers, logs and models write, and writing it as text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pytest_nash.core import json_values

OPENING = "<tool_call>"
CLOSING = "</tool_call>"
LEADING_MARK = re.compile(r"^(\[TOOL_CALLS\]|<\|python_tag\|>)")  # Mistral's and Llama's
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str = "{}"  # JSON text, as it was written
    id: str = field(default="", compare=False)

    @property
    def parsed_arguments(self) -> Any:
        """The value of the arguments, or their text if that is not JSON."""
        try:
            return json_values.parse(self.arguments.strip() or "{}")
        except ValueError:
            return self.arguments

    def __str__(self) -> str:
        """Return the call as most chat models write it. Calls with equal arguments give equal text."""
        name = json_values.written(self.name)
        arguments = json_values.written(self.parsed_arguments)
        body = f'{{"name": {name}, "arguments": {arguments}}}'.replace("<", "\\u003c")  # so that it holds no tag
        return f"{OPENING}{body}{CLOSING}"


def from_json(value: Any) -> tuple[ToolCall, ...]:
    """Read one call or a list of them, in OpenAI's form or as `{name, arguments}`. Raise ValueError for all else."""
    entries = value if isinstance(value, list) else [value]
    return tuple(_one_from_json(entry) for entry in entries)


def _one_from_json(entry: Any) -> ToolCall:
    function = (entry.get("function") or entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call has no name")
    given = [function[key] for key in ARGUMENT_KEYS if key in function]
    if not given and function.keys() - {"name", "id", "type"}:  # any object may have a name
        raise ValueError("a tool call has no arguments")
    arguments = given[0] if given and given[0] is not None else {}
    text = arguments if isinstance(arguments, str) else json_values.written(arguments)
    return ToolCall(function["name"], text, str(entry.get("id") or ""))


def split(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """Take the calls out of a text, and return the rest with them. They are in tags, or are the whole text as JSON."""
    if OPENING in text:
        return split_tagged(text)
    with suppress(ValueError):
        value = json_values.find(LEADING_MARK.sub("", text.strip()))
        calls = from_json(value)
        entries = value if isinstance(value, list) else [value]
        if calls and all(entry.keys() & {"function", *ARGUMENT_KEYS} for entry in entries):  # or it may be an answer
            return "", calls
    return text, ()


def tagged(text: str) -> str:
    """Write a JSON text of calls as an output's calls are written. Any other text stays as it is."""
    rest, calls = split(text)
    return joined(rest, calls) if calls else text


def split_tagged(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """Take the calls in tags out of a text, and return the rest with them. A tag that holds no call stays text."""
    rest, *parts = text.split(OPENING)
    calls: tuple[ToolCall, ...] = ()
    for part in parts:
        body, _, after = part.partition(CLOSING)
        try:
            calls += from_json(json_values.parse(body))
            rest += after
        except ValueError:
            rest += OPENING + part
    return rest.strip(), calls


def are_in(text: str) -> bool:
    """Tell whether a text holds calls in tags."""
    return OPENING in text and bool(split_tagged(text)[1])


def joined(text: str, calls: Sequence[ToolCall]) -> str:
    """Return a text and some calls as one text, with each call on a line of its own."""
    lines = [text] if text else []
    return "\n".join(lines + [str(call) for call in calls])
