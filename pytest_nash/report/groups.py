"""Pair each suite's quality and speed results. A pair is one line of the final table, and one section of the page."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nash.core.results import QualityRow, ResultRow, SpeedRow, is_scored, is_timed


@dataclass(frozen=True)
class ItemGroup:
    """The items of one suite and one variant."""

    items: list[ResultRow]

    @property
    def quality(self) -> QualityRow | None:
        """The quality item, if it was scored."""
        return next((item for item in self.items if is_scored(item)), None)

    @property
    def speed(self) -> SpeedRow | None:
        """The speed item, if it was timed."""
        return next((item for item in self.items if is_timed(item)), None)

    @property
    def leader(self) -> ResultRow:
        """The item that describes the group's model and data: the scored one, else the timed one, else the first."""
        return self.quality or self.speed or self.items[0]


def groups(results: Sequence[ResultRow]) -> list[ItemGroup]:
    """Group the results by suite and variant. A group keeps the last result of each kind."""
    grouped: dict[tuple[str, str], dict[str, ResultRow]] = {}
    for result in results:
        by_kind = grouped.setdefault((result["suite"], result["variant"]), {})
        by_kind[result["kind"]] = result
    return [ItemGroup(list(by_kind.values())) for by_kind in grouped.values()]
