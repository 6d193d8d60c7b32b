"""Reading a suite file, with errors that give the line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pytest_nash.core.errors import NashError, first_line, suggest
from pytest_nash.core.hooks import HookKind, Registry, Strategy
from pytest_nash.core.metric import Metric
from pytest_nash.suite.discovery import SUFFIXES
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.schema.prompts import Prompting
from pytest_nash.suite.schema.suite import Spec, Suite

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 20_000  # with every alias written out
ERROR_RATES = ("wer", "cer")  # of the built-in metrics


def load_suite(path: Path, calibrate_on: Sequence[str] = (), registry: Registry | None = None) -> Suite:
    """Under its first strategy. `calibrate_on` replaces that key. With no registry, no name is looked up."""
    suite, document = _parse(path, registry)
    place = "--nash-calibrate-on" if calibrate_on else f"{path}:{_line(document, ('calibrate_on',))}: calibrate_on"
    names = dict.fromkeys(calibrate_on or suite.spec.calibrate_on)
    return replace(suite, calibration=tuple(_calibration_suite(path.parent, name, place, registry) for name in names))


def by_strategy(suite: Suite, registry: Registry) -> list[Suite]:
    """The suite under each of its strategies. All gate the model that was pruned under the first."""
    others = list({prompting.name: prompting for prompting in suite.spec.strategies}.values())[1:]
    return [
        suite,
        *(_under(replace(suite, calibration=suite.calibration_suites), prompting, registry) for prompting in others),
    ]


def _under(suite: Suite, prompting: Prompting, registry: Registry) -> Suite:
    hook = registry.entries("strategy").get(prompting.name)
    if hook and prompting.sampling and Strategy(prompting.name, hook).calls_model:
        raise NashError(f"{suite.path}: a hook's strategy is named '{prompting.name}' too. Rename one of them.")
    return replace(suite, prompting=prompting, strategy=hook and Strategy(prompting.name, hook))


def _calibration_suite(folder: Path, name: str, place: str, registry: Registry | None) -> Suite:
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
    document = _read_yaml(path)
    try:
        spec = Spec.model_validate(document)
    except ValidationError as error:
        problems = (f"{path}:{_line(document, e['loc'])}: {_describe(e)}" for e in error.errors())
        raise NashError("\n".join(problems)) from None
    if registry is None:
        is_error_rate = spec.metrics[0] in ERROR_RATES
        return Suite(path, spec, prompting=spec.strategies[0], gates_error_rate=is_error_rate), document
    named: dict[tuple[str, ...], tuple[HookKind, list[str]]] = {
        ("metrics",): ("metric", spec.metrics),
        ("published", "metric"): (
            "metric",
            [spec.published.metric] if spec.published and spec.published.metric else [],
        ),
        ("strategies",): ("strategy", [prompting.name for prompting in spec.strategies if prompting.needs_hook]),
        ("follow_up", "metrics"): ("metric", spec.follow_up.metrics if spec.follow_up else []),
    }
    for location, (kind, names) in named.items():
        for name in names:
            try:
                registry.get(kind, name)
            except NashError as error:
                raise NashError(f"{path}:{_line(document, location)}: {error}") from None
    suite = Suite(path, spec, gates_error_rate=_is_error_rate(spec.metrics[0], registry))
    return _under(suite, spec.strategies[0], registry), document


def _is_error_rate(name: str, registry: Registry) -> bool:
    """Tell whether lower is better. A project's plain function is a score, even under a built-in metric's name."""
    entry = registry.get("metric", name)
    if isinstance(entry, Metric):
        return entry.error_rate
    is_built_in = getattr(entry, "gives_way", False)
    return is_built_in and name in ERROR_RATES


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
        if location[-2:-1] == ("prompt",) and error["input"] is None:
            return f'prompt: put it in quotes, as in "{{{location[-1]}}}": YAML reads bare braces as a mapping.'
        return f"unknown key '{key}'. {suggest(str(location[-1]), _known_keys(location[:-1]))}"
    if error["type"] == "missing":
        return f"the key '{key}' is required. Add it."
    if location == ("nash",):
        return f"this release reads `nash: 1`, not {error['input']!r}. Correct it, or upgrade pytest-nash."
    if error["type"] == "model_type":
        return f"{key or 'the suite'}: expected a mapping with keys from: {', '.join(_known_keys(location))}."
    found = "" if isinstance(error["input"], dict) else f", not {error['input']!r}"
    return f"{key or 'the suite'}: {error['msg'].removeprefix('Value error, ')}{found}."


def _known_keys(location: tuple[int | str, ...]) -> list[str]:
    section: type[BaseModel] = Spec
    for before, key in pairwise(("", *location)):
        if not isinstance(key, str) or before == "clean":  # a position, or a column's name
            continue
        section = next(_sections(section.model_fields[key].annotation))
    return [field.alias or name for name, field in section.model_fields.items()]


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections(inner)


def _read_yaml(path: Path) -> Any:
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
