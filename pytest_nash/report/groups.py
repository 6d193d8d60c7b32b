"""A suite's two items side by side: one line of the closing table, and one section of the page."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nash.core.results import QualityRow, ResultRow, SpeedRow, is_scored, is_timed


@dataclass(frozen=True)
class ItemGroup:
    """The items of one suite and one variant."""

    items: list[ResultRow]

    @property
    def quality(self) -> QualityRow | None:
        return next(filter(is_scored, self.items), None)

    @property
    def speed(self) -> SpeedRow | None:
        return next(filter(is_timed, self.items), None)

    @property
    def leader(self) -> ResultRow:
        """The item that says most about the model and the data."""
        return self.quality or self.speed or self.items[0]


def groups(results: Sequence[ResultRow]) -> list[ItemGroup]:
    grouped: dict[tuple[str, str], dict[str, ResultRow]] = {}
    for result in results:
        grouped.setdefault((result["suite"], result["variant"]), {})[result["kind"]] = result
    return [ItemGroup(list(items.values())) for items in grouped.values()]
