"""A finished run: the one thing that every report and alert is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_nash.core.results import ResultRow

ORDER = ("fail", "error", "inconclusive", "new", "skipped", "pass")
RED = ("fail", "error")
CAUSES = {1: "other tests failed", 2: "the run was interrupted", 3: "pytest crashed", 4: "the run could not start"}
UNDECIDED = ("inconclusive", "new")


def in_order(results: Sequence[ResultRow], ids: Sequence[str]) -> list[ResultRow]:
    """As they were collected, whichever worker or shard finished first."""
    places = {item: place for place, item in enumerate(ids)}
    return sorted(results, key=lambda result: places.get(result["id"], len(places)))


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    items: list[str]  # of the whole run
    options: dict[str, Any]


@dataclass(frozen=True)
class Run:
    results: list[ResultRow]
    exit_code: int
    problems: list[str] = field(default_factory=list)  # failures of the run that are no item's
    time: str | None = None
    commit: str | None = None
    baselines: str = "baselines"
    shard: Shard | None = None

    def left_undecided(self, by_kind: bool) -> list[str]:
        """What strict mode refuses: no verdict at all, or none of a kind that was asked for. Storing counts as one."""
        decided = {row["kind"] for row in self.results if row["verdict"] in ("pass", *RED) or row.get("store")}
        asked = {row["kind"] for row in self.results if row["verdict"] != "skipped"}
        if self.results and not decided:
            lacking = ["gate"]
        else:
            lacking = [f"{kind} gate" for kind in sorted(asked - decided) if by_kind]
        return [
            f"no {gate} was decided, which strict mode refuses. The notes give each item's next step."
            for gate in lacking
        ]

    @property
    def red(self) -> list[ResultRow]:
        return [result for result in self.results if result["verdict"] in RED]

    @property
    def failures(self) -> list[str]:
        return [*self.problems, *(f"{result['id']}\n{result['message']}" for result in self.red)]

    @property
    def worst_first(self) -> list[ResultRow]:
        return sorted(self.results, key=lambda result: ORDER.index(result["verdict"]))

    @property
    def status(self) -> str:
        """Follows the exit code, and says `passed` only if something did, and nothing is undecided."""
        if self.exit_code:
            return "failed"
        verdicts = {result["verdict"] for result in self.results}
        return "passed" if "pass" in verdicts and verdicts.isdisjoint(UNDECIDED) else "undecided"

    @property
    def headline(self) -> str:
        counts = Counter(result["verdict"] for result in self.worst_first)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        text = f"{self.status.capitalize()}: {tally or 'no item ran'}"
        text += f" (shard {self.shard.index}/{self.shard.count})" if self.shard else ""
        explained = self.exit_code == 0 or (self.exit_code == 1 and self.failures)
        return text if explained else f"{text}; {CAUSES.get(self.exit_code, f'exit code {self.exit_code}')}"
