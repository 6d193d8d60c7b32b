"""The metrics `json`, for the same value as the reference, and `json_fields`, for the share of its fields."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pytest_nash.core import json_values
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, MetricSettings, RowScore
from pytest_nash.core.model import Output
from pytest_nash.core.text import clipped

Path = tuple[str | int, ...]
NOT_JSON = "not JSON"
MISSING = object()
MAX_EXPLAINED = 3  # fields of one row
SHOWN_LENGTH = 60


def make(name: str, settings: MetricSettings) -> Metric:
    compare = _whole_value if name == "json" else _fields
    return Metric(name, batch_scores=partial(_scores, compare))


def _scores(
    compare: Callable[[Any, Any], RowScore], examples: Sequence[Example], outputs: Sequence[Output]
) -> list[RowScore]:
    """Score each output against the target that suits it best."""
    rows = []
    for example, output in zip(examples, outputs, strict=True):
        scores = [_score(compare, output.text, target) for target in example.targets]
        rows.append(max(scores, key=lambda row: row.stats[0], default=RowScore([0.0])))
    return rows


def _score(compare: Callable[[Any, Any], RowScore], output: str, target: str) -> RowScore:
    try:
        expected = json_values.find(target)
    except ValueError:  # it holds tool calls, or is another model's output
        return RowScore([float(output == target)])
    try:
        value = json_values.find(output)
    except ValueError as error:
        return not_json(error)
    return compare(value, expected)


def not_json(error: ValueError) -> RowScore:
    return RowScore([0.0], f"it is not JSON ({error})", faults=(NOT_JSON,))


def _whole_value(value: Any, expected: Any) -> RowScore:
    return _row_score(float(json_values.are_equal(value, expected)), value, expected, differences(value, expected))


def _fields(value: Any, expected: Any) -> RowScore:
    """Score the share of the expected fields that have their value.

    A field that is left out counts as null. Each extra entry of a list of objects counts as one more wrong field.
    """
    fields = [*_paths(expected), *_extra_entries(value, expected)]
    wrong = [path for path in fields if not _is_right(value, expected, path)]
    return _row_score(1 - len(wrong) / len(fields), value, expected, wrong)


def _is_right(value: Any, expected: Any, path: Path) -> bool:
    found = _at(value, path)
    if found is MISSING and _at(expected, path) is None:
        holder = _at(value, path[:-1])
        return type(value) is type(expected) and (holder is MISSING or isinstance(holder, dict | None))
    return json_values.are_equal(found, _at(expected, path))


def _extra_entries(value: Any, expected: Any) -> Iterator[Path]:
    """Yield the path of each entry that a list of objects has beyond the expected ones."""
    lists = {path[:end] for path in _paths(expected) for end, step in enumerate(path) if isinstance(step, int)}
    for path in sorted(lists, key=str):
        found = _at(value, path)
        if isinstance(found, list):
            yield from ((*path, position) for position in range(len(_at(expected, path)), len(found)))


def differences(value: Any, expected: Any) -> list[Path]:
    """Return the fields in which two values differ, whichever of the two has them."""
    paths = dict.fromkeys([*_paths(expected), *_paths(value)])
    return [path for path in paths if not json_values.are_equal(_at(value, path), _at(expected, path))]


def _row_score(score: float, value: Any, expected: Any, wrong: Sequence[Path]) -> RowScore:
    if score == 1:
        return RowScore([score])
    return RowScore([score], explained(value, expected, wrong), faults=tuple(dict.fromkeys(map(field_name, wrong))))


def explained(value: Any, expected: Any, wrong: Sequence[Path]) -> str:
    """Say what the first wrong fields are, and what they should be."""
    parts = [
        f"{field_name(path)} is {_shown(_at(value, path))}, and should be {_shown(_at(expected, path))}"
        for path in wrong[:MAX_EXPLAINED]
    ]
    if len(wrong) > MAX_EXPLAINED:
        parts.append(f"{len(wrong) - MAX_EXPLAINED} more")
    return "; ".join(parts)


def field_name(path: Sequence[str | int]) -> str:
    """Return a field's name, which is the same for every entry of a list, as in `items[].price`."""
    name = "".join("[]" if isinstance(step, int) else f".{step}" for step in path)
    return clipped(name.removeprefix("."), SHOWN_LENGTH) or "(the whole value)"


def _paths(value: Any, path: Path = ()) -> Iterator[Path]:
    """Yield the path of each field. A list is one field, unless it holds objects."""
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _paths(inner, (*path, key))
    elif isinstance(value, list) and any(isinstance(inner, dict) for inner in value):
        for position, inner in enumerate(value):
            yield from _paths(inner, (*path, position))
    else:
        yield path


def _at(value: Any, path: Path) -> Any:
    """Return the value at a path, or MISSING."""
    for step in path:
        is_in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if not is_in_list and not (isinstance(value, dict) and step in value):
            return MISSING
        value = value[step]
    return value


def _shown(value: Any) -> str:
    return "absent" if value is MISSING else clipped(json_values.written(value), SHOWN_LENGTH)
