"""Finding the two columns of a table that hold an old and a new model's outputs."""

import re
from collections.abc import Sequence
from statistics import fmean

from pytest_nash.suite.guessing import roles
from pytest_nash.suite.guessing.table import Table

AGES = {
    **dict.fromkeys(("old", "before", "baseline", "previous", "prev", "base", "control", "prod", "production"), -2),
    "last": -1,
    **dict.fromkeys(("new", "after", "candidate", "this", "current", "latest", "treatment"), 1),
}
PERIODS = {"v", "week", "weeks", "month", "run", "s"}
VERSION = re.compile(r"(?:^|[\W_])v(\d+(?:\.\d+)*)(?:$|[\W_])", re.IGNORECASE)
SURE_WORDS = {"output", "outputs", "response", "completion", "reply", "pred", "predicted", "prediction", "generated"}
# A column with one of these may as well hold a choice, a reference or a model's name.
UNSURE_WORDS = {*roles.OUTPUTS, "model", "result", "translation", "transcript", "hypothesis", "hyp"} - SURE_WORDS
MIN_RESEMBLANCE = 0.2  # the share of the references' words that such a column must have


def pair(table: Table) -> list[str]:
    """Return the old and the new column, or nothing unless exactly two columns seem to hold models' outputs."""
    free = roles.free_columns(table, ())
    names = [name for name in free if _may_be_output(name)]
    references = [*table.named, *roles.named_references(free, roles.EXPECTED)]
    references += [name for name in free if name.lower() in roles.OUTPUTS]
    guesses = [[name for name in names if _is_dated(name)]]
    if references:
        qualified = [name for name in names if name not in references]
        guesses.append([name for name in qualified if roles.words(name) & SURE_WORDS])
        unsure = [name for name in qualified if roles.words(name) & UNSURE_WORDS]
        guesses.append([name for name in unsure if any(_resembles(table, name, other) for other in references)])
    found = next((guess for guess in guesses if len(guess) == 2), [])
    has_other_columns = len(free) + len(table.named) > len(found)
    return sorted(found, key=_age) if has_other_columns else []


def _may_be_output(name: str) -> bool:
    not_outputs = {*roles.EXPECTED, *roles.METADATA_WORDS, *roles.INPUTS, "name", "version", "date", "latency", "cost"}
    is_path = re.search(r"\D\.|\.\D", name)  # which `gpt-4.1_output` is not
    return not is_path and roles.words(name).isdisjoint(not_outputs - {"hypothesis"}) and name.lower() != "model"


def _is_dated(name: str) -> bool:
    """Tell whether a name says which of two versions wrote the column, and nothing else."""
    words = roles.words(name)
    return bool(words & AGES.keys() or VERSION.search(name)) and words <= {*AGES, *PERIODS, *SURE_WORDS, *UNSURE_WORDS}


def _age(name: str) -> tuple[int, Sequence[int]]:
    version = VERSION.search(name)
    numbers = [int(number) for number in version[1].split(".")] if version else []
    return sum(AGES.get(word, 0) for word in roles.words(name)), numbers


def _resembles(table: Table, column: str, reference: str) -> bool:
    shares = []
    for row in table.head:
        written, expected = (set(re.findall(r"\w+", " ".join(table.cell(row, name)))) for name in (column, reference))
        shares.append(len(written & expected) / max(1, len(expected)))
    return fmean(shares) >= MIN_RESEMBLANCE
