"""The work behind one item. This module imports no torch, as jobs are made during collection."""

from dataclasses import dataclass

from pytest_nash.config.settings import Variant, mode_of
from pytest_nash.core.check import Verdict
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.results import Kind, ResultRow
from pytest_nash.core.roles import Mode
from pytest_nash.core.text import slug
from pytest_nash.suite.schema.suite import Suite


@dataclass(frozen=True)
class Job:
    """One test: a suite, quality or speed, and the model that is gated."""

    suite: Suite
    kind: Kind
    variant: Variant
    label: str = ""  # what the item's id has in brackets
    item_id: str = ""
    decides: bool = True  # if False, no verdict is needed, and only the first look's rows are scored

    @property
    def recipe(self) -> Recipe | None:
        """The recipe, or None if the job prunes nothing."""
        if isinstance(self.variant, Recipe) and self.variant.prunes:
            return self.variant
        return None

    @property
    def mode(self) -> Mode:
        return mode_of(self.variant)

    @property
    def group(self) -> str:
        """A name shared by items that must run in one process, as they use the same model or latency table."""
        if self.recipe is None:
            return slug(self.suite.name)
        parts = [suite.name for suite in self.suite.calibration_suites]
        if not self.recipe.needs_latency_table:
            parts.append(str(self.recipe.goal))
        return slug("+".join(parts))

    def row(self, verdict: Verdict, message: str) -> ResultRow:
        """Return the job's result, before anything that was measured is added."""
        goal = self.variant.goal if isinstance(self.variant, Recipe) else None
        return {
            "id": self.item_id,
            "suite": self.suite.name,
            "kind": self.kind,
            "variant": self.label,
            "strategy": self.suite.strategy_name,
            "mode": self.mode,
            "file": str(self.suite.path.resolve()),
            "verdict": verdict,
            "message": message,
            "checks": [],
            "notices": [],
            "data": None,
            "sparsity": goal.to_json(None) if goal else None,
            "baseline": None,
            "store": False,
            "to_accept": False,
        }
