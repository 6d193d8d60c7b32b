"""Finding the schema of a `json_schema` metric: in the suite, in a file beside it, or in its `response_format`."""

from typing import Any

from pytest_nash.core import json_values
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.loader import MAX_BYTES
from pytest_nash.suite.schema.metrics import MetricEntry
from pytest_nash.suite.schema.suite import Suite


def find(suite: Suite, entry: MetricEntry) -> tuple[Any, str]:
    """Return the metric's schema, and what an error calls it."""
    if isinstance(entry.json_schema, dict):
        return _unwrapped(entry.json_schema), f"{suite.path}: the schema of '{entry.name}'"
    if entry.json_schema is None:
        return _requested(suite), f"{suite.path}: the schema in `request`"
    file = suite.path.parent / entry.json_schema
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
        with open_text(file) as opened:
            return _unwrapped(json_values.parse(opened.read())), str(file)
    except (OSError, ValueError) as error:
        raise NashError(
            f"{suite.path}: the schema {entry.json_schema} cannot be read ({first_line(error)}). "
            "Name a JSON file, by its path from the suite's folder."
        ) from None


def _requested(suite: Suite) -> Any:
    response_format = suite.spec.request.get("response_format")
    schema = _unwrapped(response_format)
    if schema is response_format:
        raise NashError(f"{suite.path}: json_schema needs a schema. Write `{{name: valid, json_schema: FILE}}`.")
    return schema


def _unwrapped(value: Any) -> Any:
    """Return the schema within one of OpenAI's wrappers, which as a schema itself would let any output pass."""
    for wrapper in ("json_schema", "function", "schema", "parameters", "input_schema"):
        if isinstance(value, dict) and isinstance(value.get(wrapper), dict):
            value = value[wrapper]
    return value
