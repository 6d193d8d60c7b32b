"""Reading a JSON value from what a model wrote, and writing one so that equal values give equal text."""

import json
import re
from contextlib import suppress
from typing import Any

from pytest_nash.core.text import without_surrogates

CODE_FENCE = re.compile(r"^[ \t]*```[\w-]*\s(.*?)```[ \t]*$", re.DOTALL | re.MULTILINE)
MAX_FENCES = 100  # with more marks than this a text is not searched, as unclosed fences take quadratic time
MAX_DEPTH = 100


def _refuse_constant(name: str) -> None:
    """Raise for NaN and Infinity, which Python's decoder takes and JSON does not have."""
    raise ValueError(name)


def _number(text: str) -> int | float:
    """Read a number with a point or an exponent. 2.0 is the same number as 2."""
    number = float(text)
    return int(number) if number.is_integer() else number


DECODER = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_number)


def parse(text: str) -> Any:
    """Return the value of a text that is JSON. Raise ValueError for any other text."""
    try:
        value = DECODER.decode(text.strip())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if _is_too_deep(value):
        raise ValueError("it is nested too deeply")
    return value


def find(text: str) -> Any:
    """Return the value of a text that is JSON, or else of its last code fence that is. Raise ValueError if none is."""
    fenced = CODE_FENCE.findall(text) if text.count("```") <= MAX_FENCES else []
    with suppress(ValueError):
        return parse(text)
    for block in reversed(fenced):
        with suppress(ValueError):
            return parse(block)
    return parse(fenced[-1] if fenced else text)  # which raises, with the place of the fault


def is_structure(text: str) -> bool:
    """Tell whether a text holds a JSON object or array."""
    try:
        return isinstance(find(text), dict | list)
    except ValueError:
        return False


def written(value: Any) -> str:
    """Return a value as JSON on one line, with sorted keys. A value that JSON lacks, such as a date, becomes text."""
    return without_surrogates(json.dumps(value, ensure_ascii=False, sort_keys=True, default=str))


def are_equal(first: Any, second: Any) -> bool:
    """Tell whether two parsed values are the same. Unlike in Python, true is not 1."""
    return written(first) == written(second)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = [each.values() if isinstance(each, dict) else each for each in level if type(each) in (dict, list)]
        level = [inner for container in containers for inner in container]
        if not level:
            return False
    return True
