"""The fields or tools that broke most, for a failure's message."""

from collections import Counter

from pytest_nash.gate.measurement import RARE_DEFECTS, Measurement, MetricRows, Scores

MAX_NAMED = 5


def describe(now: Measurement, old: Measurement | None) -> dict[str, str]:
    """Return a message's line by its label: what is newly wrong since the baseline, or else what is wrong at all.

    Without a baseline, "newly" is against the reference model. A row counts once, however many metrics saw its fault.
    """
    before = old.candidate if old else now.reference
    wrong: set[tuple[int, str]] = set()
    broken: set[tuple[int, str]] = set()
    for name, rows in now.candidate.metrics.items():
        wrong |= _faults(rows)
        if before and name in before.metrics:
            broken |= _faults(rows) - _faults(before.metrics[name])
    for name in RARE_DEFECTS:
        wrong |= _with_defect(now.candidate, name)
        if before:
            broken |= _with_defect(now.candidate, name) - _with_defect(before, name)
    counts = Counter(fault for _, fault in broken or wrong)
    commonest = sorted(counts, key=lambda fault: (-counts[fault], fault))[:MAX_NAMED]
    named = ", ".join(f"{fault} ({counts[fault]:,} of {len(now.keys):,} rows)" for fault in commonest)
    return {"broke" if broken else "wrong": named}


def _with_defect(scores: Scores, name: str) -> set[tuple[int, str]]:
    return {(row, name) for row, has_it in enumerate(scores.defects.get(name, ())) if has_it}


def _faults(rows: MetricRows) -> set[tuple[int, str]]:
    """Return each fault with the number of its row."""
    return {(row, fault) for row, faults in enumerate(rows.faults or ()) for fault in faults}
