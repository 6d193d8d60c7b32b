"""Drawing the rows to score. Only those drawn are held in memory."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import SILENCE, Example
from pytest_nash.core.text import clipped
from pytest_nash.suite import cells, preprocess, shots, slices, splitting, templates
from pytest_nash.suite.files.rows import Row
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source

ID_COLUMNS = ("id", "idx", "qid", "question_id")
NAMED_ROWS = 3  # the most rows that a notice names
WRITTEN_LIST = re.compile(r"""\[(["'].*["']|[\d\s,.-]+)\]""", re.DOTALL)


@dataclass(frozen=True)
class ExampleSet:
    """The examples that were drawn from a suite's rows, and what was learned in drawing them."""

    examples: list[Example]
    notices: list[str]
    chances: dict[str, float] = field(default_factory=dict)  # by slice: the accuracy of guessing
    preambles: dict[str, shots.Preamble] = field(default_factory=dict)  # by slice, if the strategy has shots
    available: int = 0  # examples in all, drawn or not


@dataclass
class _Tally:
    """What one pass over the validation rows has counted."""

    answers: slices.Answers
    usable: int = 0
    unusable: int = 0
    unusable_places: list[str] = field(default_factory=list)  # of the first few


def validation_sample(suite: Suite, source: Source, family: str, limit: int) -> ExampleSet:
    """Draw the validation rows with the lowest hashes, so no process, file order or larger limit reshuffles them."""
    tally = _Tally(slices.Answers(suite, family))
    usable = _usable_examples(suite, source, family, tally)
    drawn = slices.evenly(usable, limit, lambda example: (example.key, example.slice))
    examples = _with_distinct_keys([with_length(example) for example in drawn])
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
    return ExampleSet(examples, [notice for notice in notices if notice], chances, preambles, tally.usable)


def _usable_examples(suite: Suite, source: Source, family: str, tally: _Tally) -> Iterator[Example]:
    """Yield an example for each validation row that can be scored, and count every row in `tally`."""
    for entry in preprocess.entries(suite, source, "validation"):
        example = make_example(suite, family, entry)
        if example is None:
            tally.unusable += 1
            if tally.unusable <= NAMED_ROWS:
                tally.unusable_places.append(entry.place)
            continue
        first_target = example.targets[0] if example.targets else ""
        tally.answers.note(example.slice, first_target)
        tally.usable += 1
        yield example


def with_length(example: Example) -> Example:
    """Return the example with its clip's length in milliseconds as its size, if it has a clip.

    Only the clips that are drawn are decoded, so this is where a damaged clip raises.
    """
    if example.audio:
        return replace(example, size=round(1000 * example.audio.seconds))
    return example


def _with_distinct_keys(examples: list[Example]) -> list[Example]:
    """Number the keys of repeated rows: KEY, KEY-2, KEY-3 and so on."""
    occurrences = Counter[str]()
    distinct = []
    for example in examples:
        occurrences[example.key] += 1
        number = occurrences[example.key]
        if number > 1:
            example = replace(example, key=f"{example.key}-{number}")
        distinct.append(example)
    return distinct


def _unusable_rows_notice(suite: Suite, tally: _Tally) -> str | None:
    if not tally.unusable:
        return None
    places = "; ".join(tally.unusable_places)
    if tally.unusable > NAMED_ROWS:
        places += "; ..."
    missing = "reference" if suite.spec.reference else "input"
    return f"left out {tally.unusable} row(s) with no {missing}: {places}"


def _written_lists_notice(suite: Suite, examples: list[Example]) -> str | None:
    """Return a notice if a target looks like a list, and the suite does not say whether to parse its column."""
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
    """Return a notice if the suite's `answer` leaves some examples no target. Raise if it does so to all of them."""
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
        targets = SILENCE
    if not targets and suite.spec.reference:
        return None
    if not (any(targets) or suite.spec.audio or _has_input_text(suite, family, row, place)):
        return None

    key = entry.key
    row_id = _row_id(row)
    return Example(
        key=key,
        id=row_id + suffix if row_id else key,
        input=cells.prompt(suite, family, row, place),
        targets=targets,
        size=sum(len(cells.text(value)) for value in record.values()),
        slice=cells.slice_name(suite, row, place),
        follow_up=make_example(suite.follow_up, family, entry) if suite.follow_up else None,
        audio=cells.clip(suite, row),
        row=row,
    )


def _has_input_text(suite: Suite, family: str, row: Row, place: str) -> bool:
    """Tell whether any column that the prompt names has text in this row."""
    prompt_columns = templates.columns(suite.template(family))
    return any(any(cells.texts(row, column, place)) for column in prompt_columns)


def _row_id(row: Row) -> str | None:
    """Return the text of the row's first id column that is not empty."""
    for column in ID_COLUMNS:
        row_id = cells.text(row.get(column))
        if row_id:
            return row_id
    return None


def find_preambles(suite: Suite, source: Source, family: str, examples: list[Example]) -> dict[str, shots.Preamble]:
    """Return the shots for each slice that the examples are in, or nothing if the strategy has no shots."""
    wanted = suite.prompting.shots
    if wanted is None:
        return {}
    slice_names = sorted({example.slice for example in examples})
    if wanted.file:
        return {name: shots.from_file(suite, source, wanted, name) for name in slice_names}
    scored_inputs = {example.input for example in examples}
    return shots.from_rows(suite, source, family, wanted.count, slice_names, scored_inputs)
