"""The work behind one item. No torch, as collection makes these."""

from dataclasses import dataclass

from pytest_nash.core.results import Kind
from pytest_nash.core.settings import Goal
from pytest_nash.suite.schema import Suite


@dataclass(frozen=True)
class Job:
    suite: Suite
    kind: Kind
    goal: Goal | None  # None for a candidate
    peers: int = 1  # collected items of its kind, which share the chance of a false alarm

    @property
    def prunes(self) -> bool:
        return self.goal is not None and self.goal.prunes
