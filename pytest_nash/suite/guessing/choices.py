"""Multiple-choice questions: where the choices are, and which of them a target means."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nash.suite import cells
from pytest_nash.suite.columns import folded
from pytest_nash.suite.files.rows import Row
from pytest_nash.suite.guessing.table import MIN_CHOICES, Table, as_list, value_at

LETTERS = string.ascii_uppercase
LIST_COLUMNS = ("choices", "options", "endings", "choicestext", "optionstext")  # names for a column of lists
PREFIXES = ("", "option", "choice", "ending", "op", "options", "choices")  # for a column per choice
NUMBER = re.compile(r"\d+")


@dataclass(frozen=True)
class Choices:
    """The columns that hold a question's choices."""

    columns: list[str]  # a column for each choice, or a single column of lists
    count: int  # the most choices that any row has

    @property
    def is_list(self) -> bool:
        return len(self.columns) == 1

    @property
    def letters(self) -> list[str]:
        return list(LETTERS[: self.count])

    def of(self, row: Row) -> list[str]:
        """Return the texts of a row's choices."""
        if self.is_list:
            values = as_list(value_at(row, self.columns[0]))
            return [cells.text(value).strip() for value in values]
        return [_text_at(row, column) for column in self.columns]


def find(table: Table) -> Choices | None:
    """Find a column of lists such as `choices`, or a run of columns such as `A`, `B`, `C` or `option1`, `option2`."""
    columns = {folded(name): name for name in table.texts}
    for list_name in LIST_COLUMNS:
        if list_name not in columns:
            continue
        column = columns[list_name]
        count = max(len(as_list(value_at(row, column))) for row in table.head)
        if MIN_CHOICES <= count <= len(LETTERS):
            return Choices([column], count)
    for prefix in PREFIXES:
        for marks in (string.ascii_lowercase, "0123456789", "123456789"):
            run = _column_run(columns, prefix, marks)
            if len(run) >= MIN_CHOICES:
                return Choices(run, len(run))
    return None


def _column_run(columns: dict[str, str], prefix: str, marks: str) -> list[str]:
    """List the columns that are named by the prefix and each mark in turn, up to the first that is missing.

    `columns` maps each folded name to the column's own name.
    """
    run = []
    for mark in marks:
        if prefix + mark not in columns:
            break
        run.append(columns[prefix + mark])
    return run


def labels(table: Table, choices: Choices, reference: str, classes: Sequence[str]) -> dict[str, str] | None:
    """Map each value of the column `reference` to its choice's letter. Return None unless all are letters or positions.

    `classes` are the names that the file stores for that column's numbers. With them, positions count from 0.
    """
    answers = {answer.upper() for answer in table.texts.get(reference, ())}
    numbers = {int(answer) for answer in answers if NUMBER.fullmatch(answer)}
    letters = {answer for answer in answers if not NUMBER.fullmatch(answer)}
    if not answers or letters - set(choices.letters):
        return None
    if not numbers:
        return {letter: letter for letter in choices.letters}
    may_count_from_one = not classes and 0 not in numbers
    counts_from_one = may_count_from_one and (bool(letters) or choices.count in numbers)
    first_number = 1 if counts_from_one else 0
    by_number = {str(number): letter for number, letter in enumerate(choices.letters, first_number)}
    if not all(str(number) in by_number for number in numbers):
        return None
    return by_number


def are_quoted(table: Table, choices: Choices, reference: str) -> bool:
    """Return whether every value of the column `reference` is the text of one of its row's choices."""
    answers_with_rows = [(_text_at(row, reference), row) for row in table.head]
    if reference not in table.texts:
        return False
    return all(answer in choices.of(row) for answer, row in answers_with_rows if answer)


def _text_at(row: Row, path: str) -> str:
    return cells.text(value_at(row, path)).strip()


def letter_patterns(letters: Sequence[str]) -> list[str]:
    """Return `answer` patterns for "The answer is B", "B. Paris" and "I would say (B)", in that order of trust."""
    letter = rf"([A-{letters[-1]}])\b(?!(?<=[AI]) [a-z])"  # but not the words "A" and "I"
    announced = rf"(?i:answer(?: is)?)\W+{letter}"
    at_the_start = rf"\A\W*{letter}(?!')"
    set_apart = rf"\b{letter}(?:[.):*]|\Z)"
    return [announced, at_the_start, set_apart]
