"""What an item's verdict is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nash.core import gates
from pytest_nash.core.check import Check
from pytest_nash.core.gates import Kind
from pytest_nash.gate.baselines import Nearest


@dataclass(frozen=True)
class ItemIdentity:
    """What an item measures.

    Only runs with the same signature are compared. The provenance is what may change between such runs.
    """

    kind: Kind
    suite_file: Path
    signature: dict[str, Any]
    provenance: dict[str, Any]
    baseline_file: Path


@dataclass(frozen=True)
class Evidence:
    """The gates' verdicts, and what is known of the item's baseline."""

    checks: list[Check]
    old_provenance: dict[str, Any] | None  # None without a baseline
    advice: Callable[[list[Check]], str]  # how to get the rows or rounds that these undecided gates need
    storable: bool = True
    old_file: Path | None = None  # the baseline that was compared with
    figures: str = ""  # the main figures, as "old baseline's -> this run's"
    is_due: bool = False  # an update stores even a passing run, as its rows or format differ from the baseline's
    needs_floor: str | None = None  # why the run is not stored until the suite sets min_retention
    breakdown: str | None = None  # why the result is stored only by force
    repair: str = "mend the model"  # the advice to show if there is a `breakdown`
    details: dict[str, str] = field(default_factory=dict)  # more lines for the message, by their labels
    needs_baseline: bool = True  # False if `must_pass` decides every row, on the only gated metric
    outdated: str | None = None  # why the stored baseline was set aside
    nearest: Nearest | None = None  # the most similar baseline, if the item has none

    @property
    def has_baseline(self) -> bool:
        return self.old_provenance is not None

    @property
    def calls_for_a_baseline(self) -> bool:
        """Whether `--nash-update` stores the run: it is new, red, for review, better, or due."""
        return not self.has_baseline or self.is_due or any(check.calls_for_a_baseline for check in self.checks)

    @property
    def failed(self) -> list[Check]:
        """The failed checks, the main cause first."""
        failed = [check for check in self.checks if check.verdict == "fail"]
        return sorted(failed, key=lambda check: gates.priority(check.gate))

    @property
    def undecided(self) -> list[Check]:
        return [check for check in self.checks if check.verdict == "inconclusive"]
