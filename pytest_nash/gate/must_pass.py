"""The gate on the rows that must pass. It is exact: it has no interval, and needs no baseline."""

from dataclasses import replace

from pytest_nash.core.check import Check
from pytest_nash.core.gates import MUST_PASS
from pytest_nash.core.results import MustPassJson
from pytest_nash.core.text import clipped
from pytest_nash.gate.measurement import DIGITS, Measurement, Scores
from pytest_nash.suite.schema.limits import Limits

NAMED_ROWS = 10  # in a message. The results have them all
SHOWN_LENGTH = 80
REASON_LENGTH = 240
REMEDY = "mend the model, or correct or unmark those rows (--nash-update and `nash accept` waive none)"


def are_all_best(scores: Scores) -> bool:
    """Tell whether every row's gated score is 1, to the digits that are stored."""
    return all(round(score, DIGITS) >= 1 for score in scores.score)


def check(found: MustPassJson) -> Check:
    """Return the gate's verdict. A failure names the rows, and says why each failed."""
    rows = found["rows"]
    failed = found["failed"]
    if not failed:
        return Check(MUST_PASS, "pass", f"{rows:,} of {rows:,} rows that must pass are right", floor=True)
    lines = [f"{len(failed):,} of {rows:,} rows that must pass failed"]
    for row in failed[:NAMED_ROWS]:
        name = " ".join(row["row"].split())
        reason = " ".join(clipped(row["reason"], REASON_LENGTH).split())
        lines.append(f"  row       {name}: {clipped(row['output'], SHOWN_LENGTH)!r}: {reason}")
    if len(failed) > NAMED_ROWS:
        lines.append(f"  and       {len(failed) - NAMED_ROWS:,} more, which --nash-report=DIR lists in results.json")
    return Check(MUST_PASS, "fail", "\n".join(lines), floor=True)


def advised(found: Check, run: Measurement, limits: Limits) -> Check:
    """Return the check, reworded to advise `must_pass` if `min_score: 1` is undecided although every row is right."""
    asks_for_every_row = found.gate == "min_score" and limits.min_score == 1
    if not asks_for_every_row or found.verdict != "inconclusive" or not are_all_best(run.candidate):
        return found
    rows = f"{len(run.keys):,}"
    message = (
        f"{rows} of {rows} rows are right, but {rows} rows cannot prove a score of 1.0. "
        "To require just these rows, set `must_pass: true`"
    )
    return replace(found, message=message, needs=None, remedy="remove min_score, and set `must_pass: true`")
