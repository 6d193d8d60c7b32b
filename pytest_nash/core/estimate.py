"""A measured value with its interval, and its form in `results.json`."""

from dataclasses import dataclass

from typing_extensions import TypedDict  # the one that pydantic can validate before Python 3.12

Interval = list[float]  # low, high


class EstimateJson(TypedDict):
    value: float
    interval: Interval


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> list[float]:
        return [self.low, self.high]

    def to_json(self) -> EstimateJson:
        return {"value": self.value, "interval": self.interval}

    @classmethod
    def from_json(cls, stored: EstimateJson) -> "Estimate":
        return cls(stored["value"], *stored["interval"])
