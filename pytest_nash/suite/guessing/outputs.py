"""Finding the two columns of a table that hold an old and a new model's outputs."""

import re
from collections.abc import Sequence

from pytest_nash.suite.guessing import roles
from pytest_nash.suite.guessing.table import Table

OLD = {"old", "before", "baseline", "previous", "prev", "last", "base", "control", "prod", "production"}
NEW = {"new", "after", "candidate", "this", "next", "latest", "treatment"}
VERSION = re.compile(r"(^|[\W_])v\d+$", re.IGNORECASE)
OUTPUT_WORDS = {*roles.OUTPUTS, "reply", "result", "translation", "transcript", "hypothesis", "hyp"}


def pair(table: Table, free: Sequence[str]) -> list[str]:
    """Return the old and the new column, or nothing unless exactly two columns are named like models' outputs."""
    candidates = [name for name in free if "." not in name and _may_be_output(name)]
    marked = [name for name in candidates if _is_marked(name)]
    if len(marked) != 2:
        # `answer_a` and `answer_b` are outputs only beside a reference. Otherwise they may be choices or references.
        has_reference = bool(table.named) or bool(roles.named_references(free, roles.EXPECTED))
        qualified = [
            name for name in candidates if roles.words(name) & OUTPUT_WORDS and name.lower() not in OUTPUT_WORDS
        ]
        marked = qualified if has_reference else []
    if len(marked) != 2:
        return []
    return sorted(marked, key=lambda name: bool(roles.words(name) & NEW) - bool(roles.words(name) & OLD))


def _may_be_output(name: str) -> bool:
    not_outputs = {*roles.EXPECTED, *roles.METADATA_WORDS, *roles.INPUTS, "name", "version", "date", "latency", "cost"}
    return roles.words(name).isdisjoint(not_outputs - {"hypothesis"}) and name.lower() != "model"


def _is_marked(name: str) -> bool:
    """Tell whether a name says that a model wrote the column, or which of two versions did."""
    words = roles.words(name)
    is_versioned = bool(words & (OLD | NEW) or VERSION.search(name))
    has_only_such_words = words <= OLD | NEW | OUTPUT_WORDS | {"v", "week", "weeks", "month", "run", "s"}
    return bool(words & roles.MODEL_OUTPUT_WORDS) or (is_versioned and has_only_such_words)
