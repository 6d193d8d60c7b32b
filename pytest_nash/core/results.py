"""What measuring yields, and what an item reports."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive", "new", "error", "skipped"]
Kind = Literal["quality", "speed"]


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int
    cut_off: bool


@dataclass(frozen=True)
class Prediction:
    """What a model makes of one example: its output, and its loss on two texts, in nats per word."""

    output: Output
    reference_loss: float
    dense_text_loss: float


@dataclass(frozen=True)
class Round:
    """The seconds that each model took for one batch, and what else used the machine meanwhile."""

    dense: float
    pruned: float
    disturbance: str | None
    not_checked: str | None = None  # why a disturbance could have gone unseen


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @property
    def interval(self) -> list[float]:
        return [self.low, self.high]

    def to_json(self) -> dict[str, Any]:
        return {"value": self.value, "interval": self.interval}


@dataclass(frozen=True)
class Check:
    """One gate's verdict. A floor is a limit from the suite file; the other gates compare with a baseline."""

    gate: str
    verdict: Verdict
    message: str
    floor: bool = False
    needs: int | None = None  # if it is undecided: the rows or rounds, in all, that should decide it
    remedy: str | None = None  # if it is undecided, and no number of them would help


@dataclass(frozen=True)
class Result:
    """An item's outcome. `figures` holds the fields of `results.json` that depend on its kind."""

    suite: str
    kind: Kind
    verdict: Verdict
    message: str
    figures: dict[str, Any] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    examples: list[dict[str, Any]] = field(default_factory=list)
    baseline: dict[str, Any] | None = None  # this run, as a baseline
    store: bool = False  # whether that baseline is to be written

    def to_json(self, item_id: str) -> dict[str, Any]:
        fields = asdict(self)
        figures = fields.pop("figures")
        return {"id": item_id, **fields, **figures}
