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
from pytest_nash.suite import assertion_checks
from pytest_nash.suite.discovery import SUFFIXES
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.schema.prompts import Prompting
from pytest_nash.suite.schema.suite import Spec, Suite

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 20_000  # with every alias written out
ERROR_RATES = ("wer", "cer")  # among the built-in metrics

Location = tuple[int | str, ...]  # the keys and list positions that lead to a value in a suite file


def load_suite(path: Path, calibrate_on: Sequence[str] = (), registry: Registry | None = None) -> Suite:
    """Read a suite under its first strategy, with the suites that it is calibrated on.

    `calibrate_on` replaces the file's key of that name. With no registry, no metric or strategy is looked up.
    """
    suite, document = _parse(path, registry)
    if calibrate_on:
        names = calibrate_on
        place = "--nash-calibrate-on"
    else:
        names = suite.spec.calibrate_on
        line = _line(document, ("calibrate_on",))
        place = f"{path}:{line}: calibrate_on"
    calibration = tuple(_calibration_suite(path.parent, name, place, registry) for name in dict.fromkeys(names))
    return replace(suite, calibration=calibration)


def by_strategy(suite: Suite, registry: Registry) -> list[Suite]:
    """Return a copy of the suite for each of its strategies. All share the model pruned under the first one."""
    distinct = {prompting.name: prompting for prompting in suite.spec.strategies}
    later_strategies = list(distinct.values())[1:]
    suites = [suite]
    for prompting in later_strategies:
        calibrated_as_first = replace(suite, calibration=suite.calibration_suites)
        suites.append(_with_strategy(calibrated_as_first, prompting, registry))
    return suites


def _with_strategy(suite: Suite, prompting: Prompting, registry: Registry) -> Suite:
    """Return the suite under one strategy, together with the hook of that name if there is one."""
    hook = registry.entries("strategy").get(prompting.name)
    strategy = Strategy(prompting.name, hook) if hook else None
    if strategy and prompting.sampling and strategy.calls_model:
        raise NashError(f"{suite.path}: a hook's strategy is named '{prompting.name}' too. Rename one of them.")
    return replace(suite, prompting=prompting, strategy=strategy)


def _calibration_suite(folder: Path, name: str, place: str, registry: Registry | None) -> Suite:
    """Read the suite in `folder` that `calibrate_on` names."""
    siblings = {file.stem: file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES}
    if name not in siblings:
        raise NashError(f"{place}: no suite '{name}' in the folder {folder.name}. {suggest(name, siblings)}")
    file = siblings[name]
    suite, _ = _parse(file, registry)
    if suite.spec.calibrate_on and name not in suite.spec.calibrate_on:
        raise NashError(f"{place}: {file.name} has a `calibrate_on` itself. Name the suite with the training rows.")
    return suite


def _parse(path: Path, registry: Registry | None) -> tuple[Suite, Any]:
    """Read and check one suite file. Return the suite, and the YAML document, which knows its line numbers."""
    if not path.stem.strip("."):
        raise NashError(f"{path}: a suite's baselines go in a folder of its name, so it needs one. Rename the file.")
    document = _read_yaml(path)
    spec = _validate(document, path)
    first_strategy = spec.strategies[0]
    if registry is None:
        return _with_metric_kinds(Suite(path, spec, prompting=first_strategy), registry), document

    for location, kind, name in _registry_names(spec):
        try:
            registry.get(kind, name)
        except NashError as error:
            raise NashError(f"{path}:{_line(document, location)}: {error}") from None
    suite = _with_metric_kinds(Suite(path, spec), registry)
    if suite.has_assertions:
        assertion_checks.check_keys(suite)
    return _with_strategy(suite, first_strategy, registry), document


def _with_metric_kinds(suite: Suite, registry: Registry | None) -> Suite:
    """Return the suite with a record of which metrics are built in, and of whether the first is an error rate.

    A hook's metric replaces a built-in one of the same name. With no registry, no metric counts as a hook's.
    """
    entries = suite.spec.metrics
    names = [entry.name for entry in entries if not entry.is_defined_here]
    registered = {name: registry.get("metric", name) for name in names} if registry else {}
    # `gives_way` marks a built-in metric.
    from_hooks = {name: metric for name, metric in registered.items() if not getattr(metric, "gives_way", False)}
    built_in = frozenset(names).difference(from_hooks)

    first_name = entries[0].name
    first_from_hook = from_hooks.get(first_name)
    is_error_rate = first_name in built_in and first_name in ERROR_RATES
    if isinstance(first_from_hook, Metric):
        is_error_rate = first_from_hook.error_rate
    return replace(suite, built_in_metrics=built_in, gates_error_rate=is_error_rate)


def _validate(document: Any, path: Path) -> Spec:
    """Check a document against the schema. The error lists every problem, each with its line."""
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        messages = []
        for problem in error.errors():
            line = _line(document, problem["loc"])
            messages.append(f"{path}:{line}: {_describe(problem)}")
        raise NashError("\n".join(messages)) from None


def _registry_names(spec: Spec) -> Iterator[tuple[Location, HookKind, str]]:
    """Yield the location, kind and name of each metric and strategy that the registry must have."""
    for entry in spec.metrics:
        if not entry.is_defined_here:
            yield ("metrics",), "metric", entry.name
    if spec.published and spec.published.metric:
        yield ("published", "metric"), "metric", spec.published.metric
    for prompting in spec.strategies:
        if prompting.needs_hook:
            yield ("strategies",), "strategy", prompting.name
    if spec.follow_up:
        for name in spec.follow_up.metrics:
            yield ("follow_up", "metrics"), "metric", name


def _line(document: Any, location: Location) -> int:
    """Return the line number, from 1, of the key at a location. For a missing key, use its nearest parent's."""
    line = 0
    node = document
    for key in location:
        try:
            key_line = node.lc.data[key][0]  # ruamel.yaml keeps each key's line and column in `lc`
            node = node[key]
        except (AttributeError, LookupError, TypeError):
            break
        line = key_line
    return line + 1


def _describe(error: ErrorDetails) -> str:
    """Reword one of pydantic's errors for the author of a suite."""
    location = error["loc"]
    given = error["input"]
    # "default" is left out, as the schema adds that key around a lone prompt or lone labels.
    key = ".".join(part for part in location if isinstance(part, str) and part != "default")
    subject = key or "the suite"
    if error["type"] == "extra_forbidden":
        section = location[:-1]
        unknown = location[-1]
        if section[-1:] == ("prompt",) and given is None:  # as in `prompt: {text}`
            return f'prompt: put it in quotes, as in "{{{unknown}}}": YAML reads bare braces as a mapping.'
        return f"unknown key '{key}'. {suggest(str(unknown), _known_keys(section))}"
    if error["type"] == "missing":
        return f"the key '{key}' is required. Add it."
    if location == ("nash",):
        return f"this release reads `nash: 1`, not {given!r}. Correct it, or upgrade pytest-nash."
    if error["type"] == "model_type":
        return f"{subject}: expected a mapping with keys from: {', '.join(_known_keys(location))}."
    problem = error["msg"].removeprefix("Value error, ")
    if isinstance(given, dict):
        return f"{subject}: {problem}."
    is_share = error["type"] == "less_than" and error["ctx"]["lt"] == 1
    if is_share and isinstance(given, int | float):
        return f"{subject}: {problem}, not {given!r}. For {given:g} points of 100, write {given:g}%."
    return f"{subject}: {problem}, not {given!r}."


def _known_keys(location: Location) -> list[str]:
    """Return the keys that the section at a location may have."""
    section: type[BaseModel] = Spec
    for parent, key in pairwise(("", *location)):
        if not isinstance(key, str) or parent == "clean":  # a list position, or a column's name
            continue
        annotation = section.model_fields[key].annotation
        section = next(_sections(annotation))
    return [field.alias or name for name, field in section.model_fields.items()]


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic models inside a type annotation, such as `Shots` for `Shots | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections(inner)


def _read_yaml(path: Path) -> Any:
    """Read a YAML file into a document with line numbers. No tag in the file can make it build an object."""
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
    """Refuse YAML that is nested too deeply, or that has too many values once its aliases are written out."""
    count = 0
    sizes_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # each one's anchor, and the count when it was opened
    for event in YAML().parse(text):
        if isinstance(event, events.AliasEvent):
            is_recursive = any(anchor == event.anchor for anchor, _ in open_collections)
            count += MAX_VALUES if is_recursive else sizes_by_anchor.get(event.anchor, 1)
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, count_before = open_collections.pop()
            sizes_by_anchor[anchor] = count - count_before
        else:
            count += 1

        is_too_deep = len(open_collections) > MAX_DEPTH
        if is_too_deep or count > MAX_VALUES:
            limit = f"{MAX_DEPTH} levels of nesting" if is_too_deep else f"{MAX_VALUES:,} values"
            raise NashError(f"{path}:{event.start_mark.line + 1}: past the limit of {limit}. Simplify the suite.")
