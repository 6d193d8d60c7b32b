"""Choosing the metrics for references that are JSON values or tool calls."""

from collections.abc import Sequence

from pytest_nash.core import json_values, tool_calls
from pytest_nash.suite import structured_targets
from pytest_nash.suite.guessing.table import Table, value_at

MIN_JSON_SHARE = 0.9  # of the references


def references(table: Table, column: str) -> list[str]:
    """Return a column's cells as JSON texts, or nothing unless they hold objects. Lists of texts are alternatives."""
    by_row = [structured_targets.json_texts(value_at(row, column)) for row in table.head]
    texts = [text for of_row in by_row for text in of_row]
    filled = sum(bool(table.cell(row, column)) for row in table.head)
    has_objects = any(_has_object(text) for text in texts)
    if not has_objects or len(texts) < MIN_JSON_SHARE * filled:
        return []
    is_named_for_calls = any(word in column.lower() for word in ("tool", "call", "function"))
    return [tool_calls.tagged(text) if is_named_for_calls or "arguments" in text else text for text in texts]


def metrics(targets: Sequence[str], for_text: str) -> list[str]:
    """Return the metrics for these targets, that for the commonest kind first. `for_text` is that for plain text."""
    others = [target for target in targets if not tool_calls.are_in(target)]
    has_calls = len(others) < len(targets)
    if has_calls:
        others = [target for target in others if target != "[]"]  # which says that no call is expected
    found = []
    if others:
        json_share = sum(map(json_values.is_structure, others)) / len(others)
        is_json = json_share >= MIN_JSON_SHARE and any(map(_has_object, others))
        found = ["json_fields", "json"] if is_json else [for_text]
    if has_calls:
        found.insert(len(found) if 2 * len(others) > len(targets) else 0, "tool_calls")
    return found


def _has_object(text: str) -> bool:
    if not json_values.is_structure(text):
        return False
    value = json_values.find(text)
    return isinstance(value, dict) or any(isinstance(entry, dict) for entry in value)
