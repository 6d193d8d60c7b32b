"""Targets that are more than plain text: a logged reply, a JSON value, or tool calls. Each becomes one text."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pytest_nash.core import json_values, reasoning, tool_calls
from pytest_nash.core.errors import NashError
from pytest_nash.core.text import clipped
from pytest_nash.suite import chats
from pytest_nash.suite.columns import dig
from pytest_nash.suite.files import literals
from pytest_nash.suite.files.rows import Row
from pytest_nash.suite.schema.suite import JSON_METRICS, Suite


def read(suite: Suite, row: Row, column: str, place: str) -> list[str] | None:
    """Return the targets in a `reference` cell, or None if the cell is to be read as plain text."""
    if column == suite.spec.messages:
        reply = chats.read(row, column, place).reply
        return [reply.written] if reply else []
    if suite.spec.messages and column in chats.RESPONSES:
        reply = chats.response(row, column, place)
        return [reply.written] if reply else []
    cell = dig(row, column, place)
    if isinstance(cell, dict) and cell.get("role") == "assistant":
        reply = chats.response(row, column, place)
        return [reply.written] if reply else []
    if not suite.has_json_targets:
        return None
    has_calls = "tool_calls" in suite.built_in_metrics
    return [_as_calls(suite, text, place) if has_calls else text for text in json_texts(cell)] or None


def json_texts(cell: Any) -> list[str]:
    """Return a cell's JSON values as texts. A list is one value, unless each entry is the text of a value itself."""
    if isinstance(cell, str) and not json_values.is_structure(cell):
        with suppress(ValueError):
            cell = literals.parse(cell) if literals.has_python_quoting(cell) else cell  # as pandas writes one
    if not isinstance(cell, dict | list):
        return [cell] if isinstance(cell, str) and json_values.is_structure(cell) else []
    are_texts = bool(cell) and all(isinstance(entry, str) and json_values.is_structure(entry) for entry in cell)
    return list(cell) if isinstance(cell, list) and are_texts else [json_values.written(cell)]


def _as_calls(suite: Suite, text: str, place: str) -> str:
    """Write a JSON reference as an output's calls are written, or raise if only `tool_calls` could score it.

    Unread, it would say that no call is expected.
    """
    if not suite.built_in_metrics.isdisjoint(JSON_METRICS):
        return tool_calls.tagged(text)
    try:
        return tool_calls.joined("", tool_calls.from_json(json_values.find(text))) or "[]"
    except ValueError as error:
        raise NashError(
            f"{place}: the reference {clipped(text, 60)!r} is no list of calls, as {error}. "
            'Write each as {"name": ..., "arguments": {...}}.'
        ) from None


def check(suite: Suite, targets: Sequence[str], place: str) -> None:
    """Raise if a metric compares JSON values, and a target is neither one nor a tool call.

    A logged reply may be anything. One that is not JSON is compared as text.
    """
    if suite.built_in_metrics.isdisjoint(JSON_METRICS) or suite.spec.messages:
        return
    for target in targets:
        try:
            if not tool_calls.are_in(target):
                json_values.find(suite.answer(reasoning.split(target).answer))
        except ValueError as error:
            raise NashError(
                f"{place}: the reference {clipped(target, 60)!r} is not JSON ({error}). Mend that row, or remove it."
            ) from None
