"""Reading a suite file, with errors that give the line."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.extensions import Kind, Registry, Strategy
from pytest_nash.suite import document as yaml
from pytest_nash.suite.detection import SUFFIXES
from pytest_nash.suite.schema import Spec, Suite


def load_suite(path: Path, calibrate_on: Sequence[str] = (), registry: Registry | None = None) -> Suite:
    """Under its first strategy. `calibrate_on` replaces that key. With no registry, no name is looked up."""
    suite, document = _parse(path, registry)
    place = "--nash-calibrate-on" if calibrate_on else f"{path}:{_line(document, ('calibrate_on',))}: calibrate_on"
    names = dict.fromkeys(calibrate_on or suite.spec.calibrate_on)
    return replace(suite, calibration=tuple(_teacher(path.parent, name, place, registry) for name in names))


def by_strategy(suite: Suite, registry: Registry) -> list[Suite]:
    """The suite under each of its strategies. All gate the model that was pruned under the first."""
    others = (Strategy(name, registry.get("strategy", name)) for name in list(dict.fromkeys(suite.spec.strategies))[1:])
    return [suite, *(replace(suite, calibration=suite.teachers, strategy=strategy) for strategy in others)]


def _teacher(folder: Path, name: str, place: str, registry: Registry | None) -> Suite:
    siblings = {file.stem: file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES}
    if (file := siblings.get(name)) is None:
        raise NashError(f"{place}: no suite '{name}' in the folder {folder.name}. {suggest(name, siblings)}")
    suite = _parse(file, registry)[0]
    if suite.spec.calibrate_on and name not in suite.spec.calibrate_on:
        raise NashError(f"{place}: {file.name} has a `calibrate_on` itself. Name the suite with the training rows.")
    return suite


def _parse(path: Path, registry: Registry | None) -> tuple[Suite, Any]:
    if not path.stem.strip("."):
        raise NashError(f"{path}: a suite's baselines go in a folder of its name, so it needs one. Rename the file.")
    document = yaml.read(path)
    try:
        spec = Spec.model_validate(document)
    except ValidationError as error:
        problems = (f"{path}:{_line(document, e['loc'])}: {_describe(e)}" for e in error.errors())
        raise NashError("\n".join(problems)) from None
    if registry is None:
        return Suite(path, spec), document
    named: dict[tuple[str, ...], tuple[Kind, list[str]]] = {
        ("metrics",): ("metric", spec.metrics),
        ("published", "metric"): (
            "metric",
            [spec.published.metric] if spec.published and spec.published.metric else [],
        ),
        ("strategies",): ("strategy", spec.strategies),
    }
    for location, (kind, names) in named.items():
        for name in names:
            try:
                registry.get(kind, name)
            except NashError as error:
                raise NashError(f"{path}:{_line(document, location)}: {error}") from None
    first = spec.strategies[0]
    return Suite(path, spec, strategy=Strategy(first, registry.get("strategy", first))), document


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
    if error["type"] == "model_type":
        return f"{key or 'the suite'}: expected a mapping with keys from: {', '.join(_known_keys(location))}."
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
