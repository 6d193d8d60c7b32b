"""Drawing the rows to score. Only those drawn are held in memory."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import SILENCE, Example
from pytest_nash.core.text import clipped
from pytest_nash.suite import (
    asking,
    assertion_checks,
    cells,
    chats,
    known_rows,
    preprocess,
    shots,
    slices,
    splitting,
    templates,
)
from pytest_nash.suite.files.rows import Row
from pytest_nash.suite.known_rows import KnownRows, RowEdits, RowMatcher
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source

ID_COLUMNS = ("id", "idx", "qid", "question_id")
ID_NAME = re.compile(r"(^|[_ ])id$", re.IGNORECASE)
# In data of more rows than this, a baseline cannot tell new rows from those that it did not score.
MAX_REMEMBERED_ROWS = 100_000
NAMED_ROWS = 3  # the most rows that a notice names
# A list written as text, such as ['a', 'b'] or [1, 2].
WRITTEN_LIST = re.compile(r"""\[(["'].*["']|[\d\s,.-]+)\]""", re.DOTALL)


@dataclass(frozen=True)
class ExampleSet:
    """The examples that were drawn from a suite's rows, and what was learned in drawing them."""

    examples: list[Example]
    notices: list[str]
    chances: dict[str, float] = field(default_factory=dict)  # by slice: the accuracy of guessing
    preambles: dict[str, shots.Preamble] = field(default_factory=dict)  # by slice, if the strategy has shots
    available: int = 0  # examples in all, drawn or not
    # A short hash of each available example, or None if there are too many.
    all_rows: Sequence[int] | None = field(default=None, compare=False)
    edits: RowEdits | None = None  # since a baseline, if its rows were drawn first


_Usable = tuple[preprocess.Entry, Example]


class _Ranked(NamedTuple):
    rank: str  # rows are drawn in the order of this text, lowest first
    example: Example


@dataclass
class _Tally:
    """What one pass over the validation rows has counted."""

    answers: slices.Answers
    usable: int = 0
    unusable: int = 0
    unusable_places: list[str] = field(default_factory=list)  # of the first few
    assertion_problems: list[str] = field(default_factory=list)
    short_hashes: "array[int]" = field(default_factory=lambda: array("L"))


def validation_sample(
    suite: Suite, source: Source, family: str, limit: int, known: KnownRows | None = None
) -> ExampleSet:
    """Draw up to `limit` validation examples, evenly across slices, and lowest hash first.

    The file's order does not matter, and a larger limit only adds examples.
    With a baseline, its `known` rows and those that were added since are drawn first in each slice.
    """
    tally = _Tally(slices.Answers(suite, family))
    usable = _usable_examples(suite, source, family, tally)
    matcher = RowMatcher(known) if known else None
    ranked = _rank_examples(usable, matcher, suite, family)
    rows_in_last_look = max(limit, known.last_look) if known else limit
    drawn = slices.evenly(ranked, rows_in_last_look, lambda row: (row.rank, row.example.slice))
    if known:  # this look's rows are drawn from those of the last look
        drawn = slices.evenly(drawn, limit, _order_in_looks)
    assertion_checks.refuse(tally.assertion_problems)
    examples = _with_distinct_keys([with_length(row.example) for row in drawn])
    if not examples:
        wanted = f" with a reference in {suite.spec.reference}" if suite.spec.reference else ""
        raise NashError(f"{source.origin} has no validation row{wanted}. Add some.")

    notices = [
        splitting.notice(suite, source),
        *source.reading.notices,
        _unusable_rows_notice(suite, tally),
        _written_lists_notice(suite, examples),
        _missed_slices_notice(len(tally.answers.seen), limit),
        _check_answer_patterns(suite, examples),
    ]
    preambles = find_preambles(suite, source, family, examples)
    chances = tally.answers.chances if suite.spec.reference else {}
    return ExampleSet(
        examples,
        [notice for notice in notices if notice],
        chances,
        preambles,
        available=tally.usable,
        all_rows=tally.short_hashes if tally.usable <= MAX_REMEMBERED_ROWS else None,
        edits=matcher.edits() if matcher else None,
    )


def _order_in_looks(row: _Ranked) -> tuple[str, str]:
    """Return a row's sort key and its slice.

    Stored and new rows sort together by hash, so that each look is a fair sample of them. Other rows come last.
    """
    is_passed_over = row.rank.startswith(known_rows.PASSED_OVER)
    return f"{is_passed_over:d}{row.example.key}", row.example.slice


def _rank_examples(
    usable: Iterable[_Usable], matcher: RowMatcher | None, suite: Suite, family: str
) -> Iterator[_Ranked]:
    """Yield each example with the text that it is sorted by: its key, or its rank among a baseline's rows."""
    if matcher is None:
        yield from (_Ranked(example.key, example) for _, example in usable)
        return
    stored_columns = matcher.known.asked_columns
    names_other_columns = stored_columns not in (None, asked_columns(suite, family))
    for entry, example in usable:
        identity = example.identity
        if stored_columns is not None and names_other_columns:
            # Identify the row as the baseline did, by the columns that the baseline's prompt named.
            with suppress(NashError):  # the row no longer has those columns
                identity = known_rows.identity(_asked_texts(suite, stored_columns, entry), example.targets)
        yield _Ranked(matcher.rank(example, identity), example)


def _usable_examples(suite: Suite, source: Source, family: str, tally: _Tally) -> Iterator[_Usable]:
    """Yield the entry and the example of each validation row that can be scored. Count every row in `tally`."""
    for entry in preprocess.entries(suite, source, "validation"):
        example = make_example(suite, family, entry)
        if example is None:
            tally.unusable += 1
            if tally.unusable <= NAMED_ROWS:
                tally.unusable_places.append(entry.place)
            continue
        if suite.has_assertions:
            tally.assertion_problems += assertion_checks.problems(suite, example, entry.place)
        first_target = example.targets[0] if example.targets else ""
        tally.answers.note(example.slice, first_target)
        tally.usable += 1
        if tally.usable <= MAX_REMEMBERED_ROWS:
            tally.short_hashes.append(known_rows.short_hash(example.identity))
        yield entry, example


def with_length(example: Example) -> Example:
    """Return the example with its clip's length in milliseconds as its size, if it has a clip.

    Only the clips that are drawn are decoded, so this is where a damaged clip raises.
    """
    if example.audio:
        return replace(example, size=round(1000 * example.audio.seconds))
    return example


def _with_distinct_keys(examples: list[Example]) -> list[Example]:
    """Number the keys of repeated rows: KEY, KEY-2, KEY-3 and so on."""
    keys = known_rows.numbered(example.key for example in examples)
    return [replace(example, key=key) for example, key in zip(examples, keys, strict=True)]


def _unusable_rows_notice(suite: Suite, tally: _Tally) -> str | None:
    if not tally.unusable:
        return None
    places = "; ".join(tally.unusable_places)
    if tally.unusable > NAMED_ROWS:
        places += "; ..."
    missing = "reference" if suite.spec.reference else "input"
    if suite.spec.replies_are_targets:
        missing = "question, or no last turn by the assistant"
    return f"left out {tally.unusable} row(s) with no {missing}: {places}"


def _written_lists_notice(suite: Suite, examples: list[Example]) -> str | None:
    """Return a notice if a target looks like a list, and the suite does not say whether to parse its column."""
    if suite.has_json_targets or suite.spec.replies_are_targets:
        return None
    undeclared = [column for column in suite.spec.reference if column not in suite.spec.data.literals]
    if undeclared and any(WRITTEN_LIST.fullmatch(example.targets[0]) for example in examples):
        key = f"`data.literals: {{{undeclared[0]}: true}}`"
        return f"some references look like lists, but are scored as text; {key} parses them, and false ends this notice"
    return None


def _missed_slices_notice(slice_count: int, limit: int) -> str | None:
    missed = slice_count - limit
    if missed > 0:
        return f"{missed} of {slice_count} slices have no row among the {limit}; raise --nash-limit"
    return None


def _check_answer_patterns(suite: Suite, examples: list[Example]) -> str | None:
    """Return a notice if the `answer` pattern empties some examples' targets. Raise if it empties them all."""
    if not suite.spec.reference:
        return None
    with_targets = [example for example in examples if any(example.targets)]
    emptied = [example for example in with_targets if not suite.answers(example.targets)]
    if not emptied:
        return None
    if len(emptied) == len(with_targets):
        target = clipped(emptied[0].targets[0], 60)
        raise NashError(
            f"{suite.path}: `answer` narrows every reference to nothing, such as {target!r}. "
            "Use a pattern that cannot match empty text, with + in place of *."
        )
    return f"`answer` narrows the references of {len(emptied)} row(s) to nothing, so they score 0"


def make_example(suite: Suite, family: str, entry: preprocess.Entry) -> Example | None:
    """Turn an entry into an example. Return None if it lacks the target that the suite needs, or is all blank."""
    place, row, record, suffix = entry
    targets = cells.targets(suite, family, row, place)
    if not targets and suite.gates_error_rate and cells.has_written_target(suite, record, place):
        targets = SILENCE  # a blank transcript means a silent clip, and not a missing target
    if not targets and suite.spec.reference:
        return None
    has_content = any(targets) or suite.spec.audio or _has_input_text(suite, family, row, place)
    asked = asking.model_input(suite, family, row, place) if has_content else None
    if asked is None or (suite.spec.messages and not asked.messages):
        return None

    key = entry.key
    row_id = _row_id(suite, row, place)
    columns = asked_columns(suite, family)
    return Example(
        key=key,
        id=(row_id + suffix) if row_id else key,
        input=asked.text,
        targets=targets,
        size=sum(len(cells.text(value)) for value in record.values()),
        slice=cells.slice_name(suite, row, place),
        follow_up=make_example(suite.follow_up, family, entry) if suite.follow_up else None,
        audio=asked.audio,
        row=row,
        identity=known_rows.identity(_asked_texts(suite, columns, entry), targets),
        columns=tuple(columns),
        chat_column=suite.spec.messages,
        messages=asked.messages,
        request=asked.request,
    )


def asked_columns(suite: Suite, family: str) -> list[str]:
    """Return the columns that the suite's prompt and system prompt name, or that hold its chats."""
    return sorted(set(templates.columns(suite.text_template(family))))


def _asked_texts(suite: Suite, columns: Sequence[str], entry: preprocess.Entry) -> list[str]:
    """Return what the model is asked, without the prompt's wording: the row's cells in `columns`, and its clip."""
    # Prefer the raw record, so that editing the suite's `clean` does not change a row's identity.
    # An entry made by `examples` has a suffix, and needs the row, as the record lacks the cells that `examples` makes.
    row = entry.row if entry.suffix else entry.record
    asked = [cells.text(cells.asked_texts(row, column, entry.place, suite.spec.messages)) for column in columns]
    if suite.spec.audio:
        asked.append(str(cells.clip(suite, entry.row)))
    return asked or [entry.key]  # with no column and no clip, the row is known by its key


def _has_input_text(suite: Suite, family: str, row: Row, place: str) -> bool:
    """Tell whether any column that the prompt names has text in this row."""
    columns = asked_columns(suite, family)
    return any(any(cells.asked_texts(row, column, place, suite.spec.messages)) for column in columns)


def _row_id(suite: Suite, row: Row, place: str) -> str | None:
    """Return a row's id: the suite's `id` column or, by default, the first column with a name like "id"."""
    if suite.spec.id:
        return cells.text(cells.texts(row, suite.spec.id, place))
    column = id_column(suite, row)
    return cells.text(row[column]) if column else None


def id_column(suite: Suite, row: Row) -> str | None:
    """Return the column that names a row: the suite's `id`, or else the row's first with a name like "id"."""
    if suite.spec.id:
        return suite.spec.id
    for column in (*ID_COLUMNS, *row):
        is_id = column in ID_COLUMNS or ID_NAME.search(str(column))
        if is_id and isinstance(row.get(column), str | int | float) and cells.text(row[column]):
            return column
    return None


def find_preambles(suite: Suite, source: Source, family: str, examples: list[Example]) -> dict[str, shots.Preamble]:
    """Return the shots for each slice that the examples are in, or nothing if the strategy has no shots."""
    wanted = suite.prompting.shots
    if wanted is None:
        return {}
    slice_names = sorted({example.slice for example in examples})
    if wanted.file:
        return {name: shots.from_file(suite, source, wanted, name) for name in slice_names}
    scored_inputs = {example.asked.question for example in examples}
    return shots.from_rows(suite, source, family, wanted.count, slice_names, scored_inputs)


def without_absent_replies(suite: Suite, source: Source) -> Suite:
    """Return a suite of chats without its `reference`, if that is their last turns and no chat ends with a reply."""
    column = suite.spec.messages
    if column is None or not suite.spec.replies_are_targets:
        return suite
    entries = preprocess.entries(suite, source, "validation")
    if any(chats.read(entry.row, column, entry.place).reply for entry in entries):
        return suite
    return replace(suite, spec=suite.spec.model_copy(update={"reference": []}))
