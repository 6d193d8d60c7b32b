"""The table of gates: every limit that a suite can set under `gates`.

The suite's schema, the order of a failure's causes and the reports' units all come from this table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Kind = Literal["quality", "speed"]  # the test that checks a gate
Against = Literal["baseline", "reference", "absolute"]  # a stored run, the reference model, or the limit alone
# A "rise" is a share of the baseline's value with no upper bound, and a "number" has no unit.
Unit = Literal["score", "rise", "number", "seconds", "rows/s", "bytes", "tokens"]

# The values that a limit may take, as pydantic's constraints.
ABOVE_0 = {"gt": 0}
FROM_0 = {"ge": 0}
SHARE = {"ge": 0, "lt": 1}


@dataclass(frozen=True)
class Gate:
    """One limit that a suite can set."""

    key: str  # in a suite file. It starts with `min_` or `max_`
    kind: Kind
    against: Against
    unit: Unit
    bounds: Mapping[str, float] = field(compare=False)  # the values that the limit may take
    default: float | None = None  # without one, the gate runs only if the suite sets it
    title: str = ""  # of the measured figure, in reports
    alias: str = ""  # its name in the results, if several gates share the key

    @property
    def name(self) -> str:
        return self.alias or self.key

    @property
    def is_minimum(self) -> bool:
        return self.key.startswith("min_")


_QUALITY_DROP = Gate("max_quality_drop", "quality", "baseline", "score", SHARE, 0.01)
_DEFECTS = Gate("max_defect_increase", "quality", "baseline", "number", {"ge": 0, "le": 1}, 0.05)
_LOSSES = Gate("max_loss_increase", "quality", "baseline", "rise", FROM_0, 0.03)

# The order is that of a failure's causes: a gate comes before those that may fail as a result of it.
GATES = (
    replace(_QUALITY_DROP, alias="dense_quality_drop"),
    replace(_DEFECTS, alias="refused"),
    replace(_DEFECTS, alias="unparsed"),
    replace(_DEFECTS, alias="empty"),
    replace(_DEFECTS, alias="shortened"),
    Gate("min_retention", "quality", "reference", "number", {"gt": 0, "le": 2}),
    Gate("min_score", "quality", "absolute", "score", {"gt": 0, "le": 1}, title="score"),
    Gate("max_error_rate", "quality", "absolute", "score", {"gt": 0, "lt": 1}, title="error rate"),
    _QUALITY_DROP,
    replace(_DEFECTS, alias="looping"),
    Gate("max_slice_drop", "quality", "baseline", "score", SHARE, 0.05),
    Gate("max_output_tokens", "quality", "absolute", "tokens", ABOVE_0, title="output tokens"),
    Gate("max_length_increase", "quality", "baseline", "rise", FROM_0, 0.25, alias="length"),
    replace(_DEFECTS, alias="cut_off"),
    replace(_LOSSES, alias="reference_loss"),
    replace(_LOSSES, alias="divergence"),
    Gate("min_speedup", "speed", "reference", "number", ABOVE_0),
    Gate("max_p95_latency", "speed", "absolute", "seconds", ABOVE_0, title="p95 latency"),
    Gate("max_p95_first_token", "speed", "absolute", "seconds", ABOVE_0, title="p95 first token"),
    Gate("min_throughput", "speed", "absolute", "rows/s", ABOVE_0, title="throughput"),
    Gate("max_memory", "speed", "absolute", "bytes", ABOVE_0, title="memory"),
    Gate("max_slowdown", "speed", "baseline", "number", SHARE, 0.10),
    Gate("max_latency_increase", "speed", "baseline", "rise", FROM_0, 0.50),
)
BY_NAME = {gate.name: gate for gate in GATES}
BY_KEY = {gate.key: gate for gate in GATES}
MUST_PASS = "must_pass"  # a key of the suite itself, and the name of its check


def priority(name: str) -> int:
    """Return a check's sort key among a failure's causes. `must_pass` is first, and a check with no gate is last."""
    if name == MUST_PASS:
        return -1
    return GATES.index(BY_NAME[name]) if name in BY_NAME else len(GATES)


def keys(kind: Kind, against: Against) -> list[str]:
    """Return the suite keys of the gates that have this `kind` and this `against`."""
    return [key for key, gate in BY_KEY.items() if gate.kind == kind and gate.against == against]
