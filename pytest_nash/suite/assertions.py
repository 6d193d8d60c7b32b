"""Assertions in the form of promptfoo's CSV files, such as `icontains: teal`: reading one, and testing an output."""

import csv
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import regex

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import clipped
from pytest_nash.suite import cells, patterns

METRIC = "assertions"
COLUMN = re.compile(r"__expected\d*")  # as promptfoo names its columns of assertions
# The form is [not-]KIND[(THRESHOLD)][: VALUE]. A cell of any other form, or of no known kind, is a text to equal.
FORM = re.compile(r"(?P<negation>not-)?(?P<kind>[a-z0-9-]+)(?:\([\d.]+\))?(?::(?P<value>.*))?", re.DOTALL)
VARIABLE = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
TEMPLATE_STARTS = ("{{", "{%")
CODE_STARTS = ("file://", "package:")  # of a value that promptfoo loads, and may run
CODE_KINDS = ("javascript", "fn", "eval", "python", "ruby", "webhook")
UNSUPPORTED_KINDS = (
    "agent-rubric", "answer-relevance", "bleu", "classifier", "contains-html", "contains-sql", "contains-xml",
    "context-faithfulness", "context-recall", "context-relevance", "conversation-relevance", "cost", "factuality",
    "finish-reason", "g-eval", "gleu", "grade", "guardrails", "is-html", "is-refusal", "is-sql",
    "is-valid-function-call", "is-valid-openai-function-call", "is-valid-openai-tools-call", "is-xml", "latency",
    "levenshtein", "llm-rubric", "meteor", "model-graded-closedqa", "model-graded-factuality", "moderation",
    "perplexity", "perplexity-score", "pi", "rouge-n", "search-rubric", "similar", "skill-used", "tool-call-f1",
    "trace-error-spans", "trace-span-count", "trace-span-duration", "trajectory", "word-count",
)  # fmt: skip
SHOWN_LENGTH = 80

Test = Callable[[str, Sequence[str]], bool]  # takes an output and an assertion's values


def _contains(combine: Callable[[list[bool]], bool], output: str, values: Sequence[str]) -> bool:
    return combine([value in output for value in values])


def _contains_in_any_case(combine: Callable[[list[bool]], bool], output: str, values: Sequence[str]) -> bool:
    return _contains(combine, output.lower(), [value.lower() for value in values])


def _refuse_constant(name: str) -> None:
    """Raise for NaN and Infinity, which Python's decoder takes and JSON does not have."""
    raise ValueError(name)


_JSON = json.JSONDecoder(parse_constant=_refuse_constant)


def _is_json(output: str, values: Sequence[str]) -> bool:
    with suppress(ValueError, RecursionError):
        _JSON.decode(output)
        return True
    return False


def _contains_json(output: str, values: Sequence[str]) -> bool:
    """Tell whether a JSON object starts anywhere in the output."""
    for brace in re.finditer(r"\{", output):
        with suppress(ValueError, RecursionError):
            _JSON.raw_decode(output, brace.start())
            return True
    return False


TESTS: dict[str, Test] = {
    "equals": lambda output, values: output == values[0],
    "contains": partial(_contains, all),
    "contains-all": partial(_contains, all),
    "contains-any": partial(_contains, any),
    "icontains": partial(_contains_in_any_case, all),
    "icontains-all": partial(_contains_in_any_case, all),
    "icontains-any": partial(_contains_in_any_case, any),
    "starts-with": lambda output, values: output.startswith(values[0]),
    "regex": lambda output, values: patterns.last_match(values[0], output, "regex") is not None,
    "is-json": _is_json,
    "contains-json": _contains_json,
}


@dataclass(frozen=True)
class Assertion:
    """One check of an output."""

    kind: str  # a key of TESTS
    values: tuple[str, ...]
    is_negated: bool = False

    def holds(self, output: str) -> bool:
        """Tell whether the output meets the assertion. Space around the output does not count."""
        return TESTS[self.kind](output.strip(), self.values) != self.is_negated

    def __str__(self) -> str:
        name = f"not-{self.kind}" if self.is_negated else self.kind
        if not self.values:
            return name
        return f"{name}: {clipped(', '.join(self.values), SHOWN_LENGTH)!r}"


def parse(cell: str, row: Mapping[str, Any]) -> Assertion:
    """Read a cell as an assertion, with the row's cells in place of any `{{column}}`.

    Raise NashError if it would run code, is not supported, or lacks its value.
    """
    form = FORM.fullmatch(cell)
    if form is None or form["kind"] not in (*TESTS, *CODE_KINDS, *UNSUPPORTED_KINDS):
        return Assertion("equals", _values("equals", cell, row))
    kind = form["kind"]
    if kind in CODE_KINDS:
        raise NashError(f"`{kind}` would run code, which no data file may do")
    if kind in UNSUPPORTED_KINDS:
        raise NashError(f"`{kind}` is not supported")
    value = (form["value"] or "").strip()
    return Assertion(kind, _values(kind, value, row), is_negated=bool(form["negation"]))


def _values(kind: str, written: str, row: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the values of an assertion of this kind, given the text after its colon."""
    for start in CODE_STARTS:
        if written.startswith(start):
            raise NashError(f"`{start}` would load a file or run code, which no data file may do")
    if kind.endswith("-json"):
        if written:
            raise NashError(f"`{kind}` with a schema is not supported")
        return ()
    if kind == "equals":
        return (_filled(written, row),)
    parts = _split_at_commas(written) if kind.endswith(("-all", "-any")) else [written]
    values = tuple(_filled(part, row) for part in parts if part)
    if not values or not all(values):  # every output contains the empty text
        raise NashError(f"`{kind}` has no value")
    if kind == "regex":
        _check_pattern(values[0])
    return values


def _split_at_commas(written: str) -> list[str]:
    """Split a list of values. A value in double quotes may hold commas."""
    try:
        lines = list(csv.reader(written.splitlines(keepends=True), skipinitialspace=True))
    except csv.Error as error:
        raise NashError(f"its list of values cannot be read ({error})") from None
    return [part.strip() for line in lines for part in line]


def _filled(value: str, row: Mapping[str, Any]) -> str:
    """Return the value with the row's cells in place of any `{{column}}`. Raise for any other template."""
    without_variables = VARIABLE.sub("", value)
    if any(start in without_variables for start in TEMPLATE_STARTS):
        raise NashError("a template other than {{column}} is not supported")

    def cell_of(variable: re.Match[str]) -> str:
        column = variable[1]
        if column not in row:
            raise NashError(f"there is no column '{column}'. {suggest(column, row)}".removesuffix("."))
        return cells.text(row[column]).strip()

    return VARIABLE.sub(cell_of, value)


def _check_pattern(pattern: str) -> None:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise NashError(f"`regex` has a pattern that is not valid ({error})") from None
