"""Reading a suite file, with errors that give the line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pytest_nash.core.errors import NashError, first_line, suggest
from pytest_nash.suite.detection import SUFFIXES
from pytest_nash.suite.schema import Metric, Spec, Suite


def load_suite(path: Path, calibrate_on: Sequence[str] = ()) -> Suite:
    """`calibrate_on` replaces the key of that name."""
    spec, document = _parse(path)
    place = "--nash-calibrate-on" if calibrate_on else f"{path}:{_line(document, ('calibrate_on',))}: calibrate_on"
    names = dict.fromkeys(calibrate_on or spec.calibrate_on)
    return Suite(path, spec, tuple(_teacher(path.parent, name, place) for name in names))


def _teacher(folder: Path, name: str, place: str) -> Suite:
    siblings = {file.stem: file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES}
    if (file := siblings.get(name)) is None:
        raise NashError(f"{place}: no suite '{name}' in the folder {folder.name}. {suggest(name, siblings)}")
    spec = _parse(file)[0]
    if spec.calibrate_on and name not in spec.calibrate_on:
        raise NashError(f"{place}: {file.name} has a `calibrate_on` itself. Name the suite with the training rows.")
    return Suite(file, spec)


def _parse(path: Path) -> tuple[Spec, Any]:
    try:
        document = YAML().load(path.read_bytes())
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NashError(
            f"{path}:{line}: not valid YAML: {error.problem}. "
            "Indent with spaces, and quote text that holds ': ' or braces."
        ) from None
    except (YAMLError, OSError) as error:
        raise NashError(f"{path}: cannot be read ({first_line(error)}). Save it as UTF-8.") from None
    try:
        return Spec.model_validate(document), document
    except ValidationError as error:
        problems = (f"{path}:{_line(document, e['loc'])}: {_describe(e)}" for e in error.errors())
        raise NashError("\n".join(problems)) from None


def _line(document: Any, location: tuple[int | str, ...]) -> int:
    line, node = 0, document
    for key in location:
        try:
            line, node = node.lc.data[key][0], node[key]
        except (AttributeError, LookupError, TypeError):
            break
    return line + 1


def _describe(error: ErrorDetails) -> str:
    location = error["loc"]
    key = ".".join(part for part in location if isinstance(part, str) and part != "default")
    if error["type"] == "extra_forbidden":
        if location[0] == "prompt" and error["input"] is None:
            return f'prompt: put it in quotes, as in "{{{location[-1]}}}": YAML reads bare braces as a mapping.'
        return f"unknown key '{key}'. {suggest(str(location[-1]), _known_keys(location[:-1]))}"
    if error["type"] == "missing":
        return f"the key '{key}' is required. Add it."
    if location == ("nash",):
        return f"this release reads `nash: 1`, not {error['input']!r}. Correct it, or upgrade pytest-nash."
    if key == "metrics" and error["type"] == "literal_error":
        return f"unknown metric '{error['input']}'. {suggest(str(error['input']), get_args(Metric))}"
    if error["type"] == "model_type":
        return f"{key}: expected a mapping with keys from: {', '.join(_known_keys(location))}."
    found = "" if isinstance(error["input"], dict) else f", not {error['input']!r}"
    return f"{key}: {error['msg'].removeprefix('Value error, ')}{found}."


def _known_keys(location: tuple[int | str, ...]) -> list[str]:
    section: type[BaseModel] = Spec
    for key in (key for key in location if isinstance(key, str)):
        annotation = section.model_fields[key].annotation
        section = next(
            t for t in (annotation, *get_args(annotation)) if isinstance(t, type) and issubclass(t, BaseModel)
        )
    return [field.alias or name for name, field in section.model_fields.items()]
