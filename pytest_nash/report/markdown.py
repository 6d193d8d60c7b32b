"""`summary.md`, which is also GitHub's job summary."""

import re
from collections.abc import Sequence

from pytest_nash.core.results import ResultRow
from pytest_nash.core.text import clipped, sanitize
from pytest_nash.report import breakdown
from pytest_nash.report.run import Run
from pytest_nash.report.table import header, notes, rows

MAX_BLOCK = 20_000  # GitHub drops a summary that passes 1 MiB
MAX_FAILURES = 40


def summary(run: Run) -> str:
    parts = [f"## pytest-nash: {run.headline}"]
    if changes := breakdown.changes(run.red):
        parts += ["### What changed", table(changes)]
    if failures := run.failures:
        parts += ["### Failures", *map(_block, failures[:MAX_FAILURES])]
        if len(failures) > MAX_FAILURES:
            parts.append(f"{len(failures) - MAX_FAILURES} more are in `results.json`.")
    if run.results:
        parts += [*["### Results"] * bool(failures), results_table(run.results)]
    for caption, cells in breakdown.tables(run.results):
        parts += [escape(caption), table(cells)]
    if remarks := notes(run.results):
        parts += ["### Notes", _block("\n".join(remarks))]
    return "\n\n".join(parts) + "\n"


def results_table(results: Sequence[ResultRow]) -> str:
    return table([header(results), *rows(results)])


def table(cells: Sequence[Sequence[str]]) -> str:
    titles, *body = ([*map(escape, row)] for row in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in (titles, ["---"] * len(titles), *body))


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!#@$:]", r"\\\g<0>", " ".join(sanitize(text).split()))


def _block(text: str) -> str:
    """Fenced by more backticks than the text holds in a row."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{clipped(sanitize(text), MAX_BLOCK)}\n{fence}"
