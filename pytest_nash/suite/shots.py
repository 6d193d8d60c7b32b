"""Worked examples that go before a question: a slice's own, from a text file or from its training rows."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.suite import cells, preprocess
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.schema.data import SLICE
from pytest_nash.suite.schema.prompts import Shots
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source


@dataclass(frozen=True)
class Preamble:
    shots: tuple[str, ...]
    heading: str = ""

    def before(self, question: str, fits: Callable[[str], bool]) -> tuple[str, int]:
        """The input, and how many shots were dropped from the end to make it fit. The heading goes last."""
        for kept in range(len(self.shots), -1, -1):
            if fits(text := "\n\n".join(filter(None, [self.heading, *self.shots[:kept], question]))):
                return text, len(self.shots) - kept
        return question, len(self.shots)


def from_file(suite: Suite, source: Source, shots: Shots, name: str) -> Preamble:
    file = str(shots.file).replace(SLICE, name)
    if SLICE in str(shots.file) and (re.search(r"[/\\]", name) or not name.strip(".")):
        raise NashError(f"the slice '{name}' cannot be part of a file's name. Rename it, or drop `shots.file`.")
    try:
        with open_text(path := source.beside(file, shots.base), source.reading) as opened:
            lines = opened.read().splitlines()
    except (OSError, UnreachableError) as error:
        raise NashError(
            f"Cannot read the shots {file} ({error}). Add that file, or correct `shots` in {suite.path}."
        ) from None
    if shots.after is not None and shots.after in (bare := list(map(str.strip, lines))):
        lines = lines[bare.index(shots.after) + 1 :]
    start = rf"^(?={re.escape(shots.start)})" if shots.start else r"\A|\n\s*\n"
    heading, *found = map(str.strip, re.split(start, "\n".join(lines).strip(), flags=re.MULTILINE))
    if len(found := list(filter(None, found))) < shots.count:
        raise NashError(f"{path} has {len(found)} example(s), not {shots.count}. Correct `shots` in {suite.path}.")
    return Preamble(tuple(found[: shots.count]), heading)


def fetch(suite: Suite, source: Source) -> None:
    """Every file that a strategy may read."""
    if files := [strategy.shots for strategy in suite.spec.strategies if strategy.shots and strategy.shots.file]:
        entries = preprocess.entries(suite, source, "validation")
        for shots, name in product(files, {cells.slice_name(suite, entry.row, entry.place) for entry in entries}):
            from_file(suite, source, shots, name)


def from_rows(
    suite: Suite, source: Source, family: str, count: int, names: Collection[str], scored: Collection[str]
) -> dict[str, Preamble]:
    """Each slice's training rows with the lowest keys, but for those that ask a scored question."""
    kept: dict[str, list[tuple[str, str]]] = {name: [] for name in names}
    for entry in preprocess.entries(suite, source, "train"):
        place, row = entry.place, entry.row
        name, references = cells.slice_name(suite, row, place), cells.references(suite, family, row, place)
        if name in kept and references and (prompt := cells.prompt(suite, family, row, place)) not in scored:
            kept[name] = sorted({*kept[name], (entry.key, f"{prompt} {references[0]}")})[:count]
    for name, lowest in kept.items():
        if len(lowest) < count:
            where = f" in the slice '{name}'" if name else ""
            raise NashError(
                f"{source.origin} has {len(lowest)} training row(s){where}, too few for {count} shots. "
                f"Add some, or lower `shots.count` in {suite.path}."
            )
    return {name: Preamble(tuple(text for _, text in lowest)) for name, lowest in kept.items()}
