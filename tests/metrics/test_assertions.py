"""Assertions in promptfoo's form."""

import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.suite import assertions, patterns

ROW = {"colour": "teal", "empty": ""}


@pytest.mark.parametrize(
    ("cell", "right", "wrong"),
    [
        ("Paris", " Paris\n", "paris"),
        ("note: call back", "note: call back", "call back"),
        ("equals: python", "python", "python3"),
        ("contains:a: b", "so a: b", "A: b"),
        ("icontains: TEAL", "It is Teal.", "red"),
        ("starts-with: Yes", "Yes, it is", "Oh, Yes"),
        ("contains-any: a1, b2,", "b2", "c3"),
        ('contains-all: "1,000", kg', "1,000 kg", "1 and 000 kg"),
        ("icontains-all: A1,B2", "b2 a1", "a1"),
        ("icontains-any: A1,B2", "b2", "c3"),
        (r"regex: ^\d{2}(x)?", "42", "a42"),
        ("regex: ^(x?)", "", None),
        ("is-json", '{"a": [1]}', "NaN"),
        ("is-json", "[]", "[" * 5000),
        ("contains-json", 'Sure { {"a": 1}!', "{a: 1}"),
        ("contains: {{ colour }}", "teal", "{{ colour }}"),
    ],
)
def test_each_kind_and_its_negation(cell, right, wrong):
    assertion = assertions.parse(cell, ROW)
    assert assertion.holds(right)
    assert wrong is None or not assertion.holds(wrong)
    if cell.startswith(assertion.kind):
        negated = assertions.parse(f"not-{cell}", ROW)
        assert not negated.holds(right)
        assert wrong is None or negated.holds(wrong)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *[(f"{kind}: 1", f"`{kind}` would run code") for kind in ("javascript", "fn", "eval", "python")],
        ("not-javascript: 1", "`javascript` would run code"),
        ("file://check.py", "`file://` would"),
        ("not-contains: file://words.txt", "`file://` would"),
        ("llm-rubric: is polite", "`llm-rubric` is not supported"),
        ("similar(0.8): hello", "`similar` is not supported"),
        ("similar:cosine(0.8): hello", "`similar` is not supported"),
        ('is-json: {"type": "object"}', "with a schema"),
        ("contains:", "has no value"),
        ("contains-all: ,", "has no value"),
        ("contains: {{empty}}", "has no value"),
        ("not-contains: {{color}}", "Did you mean 'colour'"),
        ("not-contains: {{colour | upper}}", "a template"),
        ("regex: (", "not valid"),
    ],
)
def test_what_cannot_be_checked_is_refused_by_name(cell, message):
    with pytest.raises(NashError, match=message):
        assertions.parse(cell, ROW)


def test_a_slow_pattern_is_an_error_even_when_negated(monkeypatch):
    monkeypatch.setattr(patterns, "TIME_LIMIT_S", 0.01)
    with pytest.raises(NashError, match="takes over"):
        assertions.parse("not-regex: (a|aa)+$", ROW).holds("a" * 60 + "b")
