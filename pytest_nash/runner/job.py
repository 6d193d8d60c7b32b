"""The work behind one item. No torch, as collection makes these."""

from dataclasses import dataclass

from pytest_nash.config.settings import Variant, mode_of
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.results import Kind, ResultRow, Verdict
from pytest_nash.core.roles import Mode
from pytest_nash.core.text import slug
from pytest_nash.suite.schema.suite import Suite


@dataclass(frozen=True)
class Job:
    suite: Suite
    kind: Kind
    variant: Variant
    label: str = ""  # what the item's id has in brackets
    item_id: str = ""
    peers: int = 1  # collected items of its kind, which share the chance of a false alarm
    decides: bool = True  # without a verdict to reach, it scores the rows of the first look alone

    @property
    def recipe(self) -> Recipe | None:
        """If the job prunes."""
        return self.variant if isinstance(self.variant, Recipe) and self.variant.prunes else None

    @property
    def mode(self) -> Mode:
        return mode_of(self.variant)

    @property
    def group(self) -> str:
        """The same for items that must run in one place: those of one model, or of one latency table."""
        if (recipe := self.recipe) is None:
            return slug(self.suite.name)
        sweep = [] if recipe.needs_latency_table else [str(recipe.goal)]
        return slug("+".join([*(suite.name for suite in self.suite.calibration_suites), *sweep]))

    def row(self, verdict: Verdict, message: str) -> ResultRow:
        """Its result, before anything that was measured is added."""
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
        }
