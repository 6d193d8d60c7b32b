"""A quality item's baseline, matched with the rows that the data has today."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pytest_nash.core.digest import digest
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric
from pytest_nash.gate import pairing, quality_file
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.other_metrics import OtherMetrics
from pytest_nash.measure.data import RunData
from pytest_nash.runner.item import Item
from pytest_nash.suite.known_rows import RowEdits


@dataclass(frozen=True)
class StoredRows:
    """A quality baseline, and which of its rows today's data still has."""

    baseline: Baseline
    whole: Measurement  # all of the baseline's rows, under its own keys
    shared: Measurement  # the baseline's rows that the data still has, under today's keys
    edits: RowEdits
    other_metrics: OtherMetrics
    data: RunData  # the run's data, set to draw the baseline's rows first

    @property
    def count(self) -> int:
        """The number of the baseline's rows."""
        return len(self.whole.keys)

    @property
    def targets(self) -> dict[str, str] | None:
        """The baseline's outputs by key, if they serve as the targets."""
        if not self.shared.texts_are_targets:
            return None
        return dict(zip(self.shared.keys, self.shared.candidate.texts or [], strict=True))


def rows_hash(examples: Sequence[Example]) -> str:
    """Return the hash by which a baseline of format 1 names its rows and their targets."""
    return digest([(example.key, example.targets) for example in examples], 12)


def find(
    item: Item, applicable: Sequence[Baseline], gated: Sequence[Metric], first_look: Sequence[Example]
) -> StoredRows | None:
    """Match the item's baseline with the data, or return None if it has no baseline.

    Of several format 1 baselines, take the one most like today's rows.
    """
    if not applicable:
        return None
    baseline = max(applicable, key=partial(_likeness, first_look)) if len(applicable) > 1 else applicable[0]
    others = baseline.parsed(partial(OtherMetrics.of, gated[1:]))
    stored = baseline.parsed(partial(quality_file.from_json, metrics=[gated[0], *others.comparable]))
    planned = item.data.planned_rows[:1] if stored.texts_are_targets else item.data.planned_rows
    known = baseline.parsed(partial(quality_file.known_rows, planned=planned))
    data = item.data.with_first(known)
    edits = data.sample(item.job.suite, item.first).edits
    assert edits is not None
    if _has_other_targets(baseline, edits):
        edits = RowEdits({}, edits.added, changed=len(edits.found), removed=edits.removed)
    shared = pairing.still_there(stored, edits.found)
    return StoredRows(baseline, stored, shared, edits, others, data)


def _likeness(first_look: Sequence[Example], baseline: Baseline) -> tuple[bool, int, int]:
    """Return a sort key for a format 1 baseline: whether it has just these rows, how many of them, and its size."""
    rows = baseline.content["rows"]
    is_of_these_rows = baseline.content["first_look"]["rows"] == rows_hash(first_look)
    return is_of_these_rows, sum(example.key in rows for example in first_look), len(rows)


def _has_other_targets(baseline: Baseline, edits: RowEdits) -> bool:
    """Tell whether a format 1 baseline was scored against other targets than today's. Its keys cannot show that."""
    if not baseline.is_format_1:
        return False
    first_look = baseline.content["first_look"]
    keys = list(baseline.content["rows"])[: first_look["examples"]]
    if not all(key in edits.found for key in keys):
        return False
    return bool(rows_hash([edits.found[key] for key in keys]) != first_look["rows"])
