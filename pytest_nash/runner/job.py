"""The work behind one item. No torch, as collection makes these."""

from dataclasses import dataclass

from pytest_nash.core.results import Kind
from pytest_nash.core.settings import Goal, slug
from pytest_nash.suite.schema.suite import Suite


@dataclass(frozen=True)
class Job:
    suite: Suite
    kind: Kind
    goal: Goal | None  # None for a candidate
    peers: int = 1  # collected items of its kind, which share the chance of a false alarm
    decides: bool = True  # without a verdict to reach, it scores the rows of the first look alone

    def group(self, method: str) -> str:
        """The same for items that must run in one place: those of one model, or of one latency table."""
        if not self.prunes:
            return slug(self.suite.name)
        sweep = [] if method == "adaptive" else [str(self.goal)]
        return slug("+".join([*(own.name for own in self.suite.calibration_suites), *sweep]))

    @property
    def prunes(self) -> bool:
        return self.goal is not None and self.goal.prunes
