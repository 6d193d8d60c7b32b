"""Worked examples that go before a question. Each slice has its own, from a text file or from its training rows."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.suite import asking, cells, preprocess
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.schema.data import SLICE
from pytest_nash.suite.schema.prompts import Shots
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source


@dataclass(frozen=True)
class Preamble:
    """The shots that go before a question, and any heading above them."""

    shots: tuple[str, ...]
    heading: str = ""

    def before(self, question: str, fits: Callable[[str], bool]) -> tuple[str, int]:
        """Return the preamble and the question as one input, and how many shots were dropped to make it fit.

        Shots are dropped from the end, and the heading is dropped only after all of them.
        """
        for kept in range(len(self.shots), -1, -1):
            paragraphs = [self.heading, *self.shots[:kept], question]
            text = "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
            if fits(text):
                return text, len(self.shots) - kept
        return question, len(self.shots)


def from_file(suite: Suite, source: Source, shots: Shots, slice_name: str) -> Preamble:
    """Read a slice's preamble from the text file that `shots` names."""
    file_pattern = str(shots.file)
    is_unsafe_in_path = re.search(r"[/\\]", slice_name) or not slice_name.strip(".")
    if SLICE in file_pattern and is_unsafe_in_path:
        raise NashError(f"the slice '{slice_name}' cannot be part of a file's name. Rename it, or drop `shots.file`.")
    file = file_pattern.replace(SLICE, slice_name)
    try:
        path = source.beside(file, shots.base)
        with open_text(path, source.reading) as opened:
            lines = opened.read().splitlines()
    except (OSError, UnreachableError) as error:
        raise NashError(
            f"Cannot read the shots {file} ({error}). Add that file, or correct `shots` in {suite.path}."
        ) from None

    heading, found = _parse(lines, shots)
    if len(found) < shots.count:
        raise NashError(f"{path} has {len(found)} example(s), not {shots.count}. Correct `shots` in {suite.path}.")
    return Preamble(tuple(found[: shots.count]), heading)


def _parse(lines: list[str], shots: Shots) -> tuple[str, list[str]]:
    """Divide the lines of a shots file into its heading and its shots."""
    stripped_lines = [line.strip() for line in lines]
    if shots.after is not None and shots.after in stripped_lines:
        first_kept = stripped_lines.index(shots.after) + 1
        lines = lines[first_kept:]
    text = "\n".join(lines).strip()
    # Without `start`, empty lines separate the shots, and the split at \A makes the heading empty.
    boundary = rf"^(?={re.escape(shots.start)})" if shots.start else r"\A|\n\s*\n"
    heading, *blocks = re.split(boundary, text, flags=re.MULTILINE)
    return heading.strip(), [block.strip() for block in blocks if block.strip()]


def fetch(suite: Suite, source: Source) -> None:
    """Read every shots file that one of the suite's strategies may need, so that remote ones are downloaded."""
    with_files = [strategy.shots for strategy in suite.spec.strategies if strategy.shots and strategy.shots.file]
    if not with_files:
        return
    entries = preprocess.entries(suite, source, "validation")
    slice_names = {cells.slice_name(suite, entry.row, entry.place) for entry in entries}
    for shots in with_files:
        for name in slice_names:
            from_file(suite, source, shots, name)


def from_rows(
    suite: Suite, source: Source, family: str, count: int, names: Collection[str], scored: Collection[str]
) -> dict[str, Preamble]:
    """Make a preamble for each slice in `names`, from its `count` training rows with the lowest keys.

    A row is skipped if its prompt is among the `scored` inputs.
    """
    kept: dict[str, list[tuple[str, str]]] = {name: [] for name in names}  # by slice: each row's key and its shot
    for entry in preprocess.entries(suite, source, "train"):
        name = cells.slice_name(suite, entry.row, entry.place)
        targets = cells.targets(suite, family, entry.row, entry.place)
        if name not in kept or not targets:
            continue
        prompt = asking.model_input(suite, family, entry.row, entry.place).question
        if prompt not in scored:
            keyed_shot = (entry.key, f"{prompt} {targets[0]}")
            kept[name] = sorted({*kept[name], keyed_shot})[:count]

    preambles = {}
    for name, keyed_shots in kept.items():
        if len(keyed_shots) < count:
            where = f" in the slice '{name}'" if name else ""
            remedy = f"Add some, or lower `shots.count` in {suite.path}."
            if suite.spec.must_pass:
                remedy += " A row that must pass is never a shot, so give the shots a training file of their own."
            raise NashError(
                f"{source.origin} has {len(keyed_shots)} training row(s){where}, too few for {count} shots. {remedy}"
            )
        preambles[name] = Preamble(tuple(shot for _, shot in keyed_shots))
    return preambles
