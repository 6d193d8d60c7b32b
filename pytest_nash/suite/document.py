"""A suite file's YAML, within limits that keep a stray or hostile file from taking the machine."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.suite.encodings import open_text

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 20_000  # with every alias written out


def read(path: Path) -> Any:
    """With line numbers. No tag makes it build an object."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise NashError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a suite. Move rows to a data file.")
        with open_text(path) as file:
            text = file.read()
        _check_size(text, path)
        return YAML().load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NashError(
            f"{path}:{line}: not valid YAML: {error.problem}. "
            "Indent with spaces, and quote text that holds ': ' or braces."
        ) from None
    except (YAMLError, OSError, ValueError, TypeError, AssertionError) as error:
        raise NashError(f"{path}: cannot be read ({first_line(error)}). Mend it, and save it as UTF-8.") from None


def _check_size(text: str, path: Path) -> None:
    count, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in YAML().parse(text):
        if isinstance(event, events.AliasEvent):
            inside = any(anchor == event.anchor for anchor, _ in opened)
            count += MAX_VALUES if inside else sizes.get(event.anchor, 1)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        else:
            opened += [(event.anchor, count)] if isinstance(event, events.CollectionStartEvent) else []
            count += 1
        if len(opened) > MAX_DEPTH or count > MAX_VALUES:
            limit = f"{MAX_DEPTH} levels of nesting" if len(opened) > MAX_DEPTH else f"{MAX_VALUES:,} values"
            raise NashError(f"{path}:{event.start_mark.line + 1}: past the limit of {limit}. Simplify the suite.")
