"""The share of outputs that are JSON and fit a schema. Nothing that a schema refers to is fetched."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from pytest_nash.core import json_values
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, MetricSettings, RowScore
from pytest_nash.core.model import Output
from pytest_nash.core.text import clipped
from pytest_nash.metrics import structured
from pytest_nash.suite import patterns

MAX_ERRORS = 20  # that are read for one output
SHOWN_LENGTH = 200


def make(name: str, settings: MetricSettings) -> Metric:
    schema = settings.schema
    place = settings.schema_place
    validator = _validator(schema, place)

    def batch_scores(examples: Sequence[Example], outputs: Sequence[Output]) -> list[RowScore]:
        try:
            return [_score(validator, output.text) for output in outputs]
        except (regex.error, re.error) as error:
            raise NashError(f"{place} has a pattern that is not valid ({error}). Mend it.") from None
        except (Unresolvable, RecursionError):
            raise NashError(f"{place}: its references lead nowhere, or in a circle. Mend them.") from None

    return Metric(name, batch_scores=batch_scores, libraries=("jsonschema",), signature=f"schema:{digest(schema, 8)}")


def _validator(schema: Any, place: str) -> Any:
    """Check a schema, and return its validator."""
    draft: Any = validators.validator_for(schema if isinstance(schema, dict) else {}, default=Draft202012Validator)
    if not isinstance(schema, dict) or not schema.keys() & (draft.VALIDATORS.keys() - {"format"}):
        raise NashError(f"{place} is no schema that an output could fail. Start it with, say, `type: object`.")
    nothing_else: Registry[Any] = Registry()  # the default registry would download what a `$ref` names
    try:
        draft.check_schema(schema, format_checker=None)  # which would refuse a pattern with \p{L}
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        _check_references(resource, nothing_else.resolver_with_root(resource))
    except SchemaError as error:
        raise NashError(
            f"{place} is not a valid JSON schema: {clipped(error.message, SHOWN_LENGTH)}. Mend it."
        ) from None
    except Unresolvable as error:
        raise NashError(
            f"{place} refers to '{error.ref}', which it does not hold. Nothing is fetched, so copy that under `$defs`."
        ) from None
    with_time_limit = validators.extend(draft, {"pattern": _pattern_in_time})  # type: ignore[no-untyped-call]
    return with_time_limit(schema, registry=nothing_else)


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    """Raise Unresolvable if a schema refers to anything outside itself."""
    resolver = resolver.in_subresource(resource)
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for inner in resource.subresources():
        _check_references(inner, resolver)


def _pattern_in_time(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Check `pattern` as the library does, but under a time limit."""
    if isinstance(value, str) and patterns.last_match(pattern, value, "json_schema") is None:
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _score(validator: Any, output: str) -> RowScore:
    try:
        value = json_values.find(output)
    except ValueError as error:
        return structured.not_json(error)
    try:
        errors = list(islice(validator.iter_errors(value), MAX_ERRORS))
    except OverflowError:
        return RowScore([0.0], "it has a number that is too large to check")
    if not errors:
        return RowScore([1.0])
    faults = dict.fromkeys(field for error in errors for field in _fields_at_fault(error))
    explanation = f"{structured.field_name(errors[0].absolute_path)}: {clipped(errors[0].message, SHOWN_LENGTH)}"
    return RowScore([0.0], explanation, faults=tuple(faults))


def _fields_at_fault(error: Any) -> list[str]:
    """Return the field that an error is about or, for `required`, the fields that are missing."""
    path = list(error.absolute_path)
    if error.validator == "required" and isinstance(error.validator_value, list):
        return [structured.field_name([*path, key]) for key in error.validator_value if key not in error.instance]
    return [structured.field_name(path)]
