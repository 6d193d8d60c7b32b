"""`summary.md`, which is also GitHub's job summary."""

import re
from collections.abc import Sequence

from pytest_nash.core.results import ResultRow
from pytest_nash.core.text import clipped, sanitize
from pytest_nash.report import breakdown
from pytest_nash.report.run import Run
from pytest_nash.report.table import header, notes, rows

# GitHub drops a summary that is larger than 1 MiB.
MAX_BLOCK = 20_000  # characters
MAX_FAILURES = 40


def summary(run: Run) -> str:
    """Return the content of `summary.md`."""
    parts = [f"## pytest-nash: {run.headline}"]
    fallen_groups = breakdown.fallen_groups(run.worst_first)[:MAX_FAILURES]
    if fallen_groups:
        parts += ["### Where the score fell", "\n".join(f"- {escape(sentence)}" for sentence in fallen_groups)]
    changes = breakdown.changes(run.failed_results)
    if changes:
        parts += ["### What changed", table(changes)]

    failures = run.failures
    if failures:
        parts.append("### Failures")
        parts += [code_block(failure) for failure in failures[:MAX_FAILURES]]
        if len(failures) > MAX_FAILURES:
            parts.append(f"{len(failures) - MAX_FAILURES} more are in `results.json`.")

    if run.results:
        if failures:
            parts.append("### Results")
        parts.append(results_table(run.results))
    for caption, cells in breakdown.tables(run.results):
        parts += [escape(caption), table(cells)]

    note_lines = notes(run.results)
    if note_lines:
        parts += ["### Notes", code_block("\n".join(note_lines))]
    return "\n\n".join(parts) + "\n"


def results_table(results: Sequence[ResultRow]) -> str:
    """Return the table of a run's results in Markdown."""
    return table([header(results), *rows(results)])


def table(cells: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table of the cells, escaped. Their first row is the header."""
    lines = [[escape(cell) for cell in row] for row in cells]
    rule = ["---"] * len(lines[0])
    lines.insert(1, rule)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def escape(text: str) -> str:
    """Return the text on one line, with a backslash before each character that Markdown or GitHub would act on."""
    one_line = " ".join(sanitize(text).split())
    return re.sub(r"[\\`*_\[\]<>|&~!#@$:]", r"\\\g<0>", one_line)


def code_block(text: str) -> str:
    """Return the text as a code block, with a fence that is longer than any run of backticks in the text."""
    longest_run = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{clipped(sanitize(text), MAX_BLOCK)}\n{fence}"
