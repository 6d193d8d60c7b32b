"""Putting a run beside its baseline, on the rows that both have."""

from collections.abc import Mapping
from dataclasses import replace

from pytest_nash.core.check import Check
from pytest_nash.core.digest import digest
from pytest_nash.core.example import Example
from pytest_nash.core.roles import Role
from pytest_nash.gate.measurement import FirstLook, Measurement, Scores
from pytest_nash.gate.rules import for_review

MIN_SHARED = 0.5  # the shared rows must be at least this share of the baseline's rows, and of a first look's


def still_there(old: Measurement, found: Mapping[str, Example]) -> Measurement:
    """Return the baseline's rows that the data still has, under the keys that they have today.

    `found` has today's examples, by their keys in the baseline.
    """
    kept = old.only([key for key in old.keys if key in found])
    first_look = old.first_look
    if first_look:
        keys = [found[key].key for key in first_look.keys if key in found]
        is_complete = len(keys) == len(first_look.keys)  # its hashes cover all of its rows
        first_look = FirstLook(keys, first_look.outputs if is_complete else {})
    return replace(kept, keys=[found[key].key for key in kept.keys], first_look=first_look)


def paired(run: Measurement, baseline: Measurement) -> tuple[Measurement, Measurement]:
    """Return the run and the baseline on the rows that both have, in the run's order."""
    old = baseline.only(run.keys)
    now = run.only(old.keys)
    if old.first_look and old.keys:
        candidate = _with_outputs(now, old, "pruned")
        reference = _with_outputs(now, old, "dense") if old.reference else None
        old = replace(old, candidate=candidate, reference=reference)
    return now, old


def _with_outputs(now: Measurement, old: Measurement, role: Role) -> Scores:
    """Return one model's figures from a format 1 baseline, with each row's output hash filled in where possible.

    Format 1 has just one hash, of all the first look's outputs. Unless that hash differs from this run's, a row with
    the baseline's score and length is taken to have the baseline's output.
    """
    new = now.models[role]
    stored = old.models[role]
    assert old.first_look is not None
    if stored.texts:
        return stored
    first_texts = now.only(old.first_look.keys).models[role].texts
    can_check = role in old.first_look.outputs and first_texts and len(first_texts) == len(old.first_look.keys)
    if can_check and digest(first_texts) != old.first_look.outputs[role]:
        return stored
    outputs = []
    for row, output in enumerate(new.outputs):
        has_same_score = new.first.shown(row, now.metric) == stored.first.shown(row, now.metric)
        outputs.append(output if has_same_score and new.tokens[row] == stored.tokens[row] else "")
    return replace(stored, outputs=outputs)


def changed_outputs(now: Measurement, old: Measurement) -> int | None:
    """Count the candidate's outputs that differ from the baseline's, or return None if the count is unknown.

    A format 1 baseline without texts can tell only that no output changed.
    """
    changed = now.candidate.changed_since(old.candidate)
    if changed and old.first_look and not old.candidate.texts:
        return None
    return changed


def too_few_shared(shared: int, stored: int, first_look: int, is_red: bool) -> list[Check]:
    """Return a check for review if the data lost most of the baseline's rows, or the baseline is far too small.

    `shared`, `stored` and `first_look` count the rows in both the data and the baseline, in the baseline, and in a
    run's first look. With `is_red`, the check fails.
    """
    if shared < MIN_SHARED * stored:
        cause = f"only {shared:,} of the baseline's {stored:,} rows are unchanged in the data"
    elif shared < MIN_SHARED * first_look:
        cause = f"the baseline has only {shared:,} of today's rows, and a run scores at least {first_look:,}"
    else:
        return []
    return [for_review(Check("shared_rows", "inconclusive", f"{cause}, so it says little of this run"), is_red)]
