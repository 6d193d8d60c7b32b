"""Drawing the rows to score. Only those drawn are held in memory."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import SILENCE, Example
from pytest_nash.core.text import clipped
from pytest_nash.suite import cells, preprocess, shots, slices, splitting, templates
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source

ID_COLUMNS = ("id", "idx", "qid", "question_id")
NAMED_ROWS = 3
WRITTEN_LIST = re.compile(r"""\[(["'].*["']|[\d\s,.-]+)\]""", re.DOTALL)


@dataclass(frozen=True)
class ExampleSet:
    examples: list[Example]
    notices: list[str]
    chances: dict[str, float] = field(default_factory=dict)  # by slice
    preambles: dict[str, shots.Preamble] = field(default_factory=dict)  # by slice, if the strategy has shots
    available: int = 0  # examples in all, drawn or not


def validation_sample(suite: Suite, source: Source, family: str, limit: int) -> ExampleSet:
    """The rows with the lowest hashes: a sample that no process, file order or larger limit reshuffles."""
    available, unusable, places, answers = 0, 0, [], slices.Answers(suite, family)

    def usable() -> Iterator[Example]:
        nonlocal available, unusable
        for entry in preprocess.entries(suite, source, "validation"):
            if example := make_example(suite, family, entry):
                answers.note(example.slice, next(iter(example.targets), ""))
                available += 1
                yield example
            elif (unusable := unusable + 1) <= NAMED_ROWS:
                places.append(entry.place)

    examples, seen = [], Counter[str]()
    for example in map(with_length, slices.evenly(usable(), limit, lambda example: (example.key, example.slice))):
        seen[example.key] += 1
        examples.append(
            replace(example, key=f"{example.key}-{seen[example.key]}") if seen[example.key] > 1 else example
        )
    if not examples:
        wanted = f" with a reference in {suite.spec.reference}" if suite.spec.reference else ""
        raise NashError(f"{source.origin} has no validation row{wanted}. Add some.")
    notices = [splitting.notice(suite, source), *source.reading.notices]
    if unusable:
        named = "; ".join(places) + ("; ..." if unusable > NAMED_ROWS else "")
        notices.append(
            f"left out {unusable} row(s) with no {'reference' if suite.spec.reference else 'input'}: {named}"
        )
    undeclared = [column for column in suite.spec.reference if column not in suite.spec.data.literals]
    if undeclared and any(WRITTEN_LIST.fullmatch(example.targets[0]) for example in examples):
        key = f"`data.literals: {{{undeclared[0]}: true}}`"
        notices.append(
            f"some references look like lists, but are scored as text; {key} parses them, and false ends this notice"
        )
    if (missed := len(answers.seen) - limit) > 0:
        notices.append(f"{missed} of {len(answers.seen)} slices have no row among the {limit}; raise --nash-limit")
    notices.append(_unanswerable(suite, examples) if suite.spec.reference else None)
    preambles = find_preambles(suite, source, family, examples)
    chances = answers.chances if suite.spec.reference else {}
    return ExampleSet(examples, list(filter(None, notices)), chances, preambles, available)


def with_length(example: Example) -> Example:
    """Only the clips that are drawn are decoded. A damaged one is met here."""
    return replace(example, size=round(1000 * example.audio.seconds)) if example.audio else example


def _unanswerable(suite: Suite, examples: list[Example]) -> str | None:
    written = [example for example in examples if any(example.targets)]
    lost = [example for example in written if not suite.answers(example.targets)]
    if lost and len(lost) == len(written):
        reference = clipped(lost[0].targets[0], 60)
        raise NashError(
            f"{suite.path}: `answer` narrows every reference to nothing, such as {reference!r}. "
            "Use a pattern that cannot match empty text, with + in place of *."
        )
    return f"`answer` narrows the references of {len(lost)} row(s) to nothing, so they score 0" if lost else None


def make_example(suite: Suite, family: str, entry: preprocess.Entry) -> Example | None:
    place, row, record, suffix = entry
    references = cells.references(suite, family, row, place)
    if not references and suite.gates_error_rate and cells.has_written_reference(suite, record, place):
        references = SILENCE
    if not references and suite.spec.reference:
        return None
    if not (any(references) or suite.spec.audio) and not any(
        any(cells.texts(row, name, place)) for name in templates.columns(suite.template(family))
    ):
        return None
    key, row_id = entry.key, next(filter(None, (cells.text(row.get(column)) for column in ID_COLUMNS)), None)
    return Example(
        key,
        row_id + suffix if row_id else key,
        cells.prompt(suite, family, row, place),
        references,
        sum(len(cells.text(value)) for value in record.values()),
        cells.slice_name(suite, row, place),
        make_example(suite.follow_up, family, entry) if suite.follow_up else None,
        audio=cells.clip(suite, row),
        row=row,
    )


def find_preambles(suite: Suite, source: Source, family: str, examples: list[Example]) -> dict[str, shots.Preamble]:
    if (wanted := suite.prompting.shots) is None:
        return {}
    names = sorted({example.slice for example in examples})
    if wanted.file:
        return {name: shots.from_file(suite, source, wanted, name) for name in names}
    return shots.from_rows(suite, source, family, wanted.count, names, {example.input for example in examples})
