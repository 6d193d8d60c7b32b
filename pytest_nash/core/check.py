"""One gate's verdict, and its form in `results.json`."""

from dataclasses import asdict, dataclass
from typing import Literal, cast

from typing_extensions import TypedDict  # the one that pydantic can validate before Python 3.12

Verdict = Literal["pass", "fail", "inconclusive", "new", "error", "skipped"]


class CheckJson(TypedDict):
    gate: str
    verdict: Verdict
    message: str
    floor: bool
    needs: int | None
    remedy: str | None
    review: bool
    improvement: str | None
    metric: str | None


@dataclass(frozen=True)
class Check:
    """One gate's verdict."""

    gate: str  # its name in `core/gates.py`
    verdict: Verdict
    message: str
    floor: bool = False  # whether the gate has a fixed limit, and so needs no baseline
    needs: int | None = None  # if undecided: the total of rows or rounds that should decide the gate
    remedy: str | None = None  # if undecided, and more rows or rounds would not help: what to do
    review: bool = False  # undecided, but may hide a regression. Strict mode fails it until it is accepted
    improvement: str | None = None  # how the figure moved, if it is clearly better than the baseline's
    metric: str | None = None  # the metric that is checked, or None for the suite's first

    @property
    def calls_for_a_baseline(self) -> bool:
        """Whether an update should store the run: a gate against the baseline failed, is for review or improved."""
        return not self.floor and (self.verdict == "fail" or self.review or self.improvement is not None)

    def to_json(self) -> CheckJson:
        return cast(CheckJson, asdict(self))
