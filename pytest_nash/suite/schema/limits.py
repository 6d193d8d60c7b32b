"""The `gates` section of a suite file. Its keys come from the table in `core/gates.py`."""

from typing import Annotated, Any

from pydantic import Field, create_model

from pytest_nash.core import gates
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.gates import Gate, Kind
from pytest_nash.suite.schema.types import Number, Seconds, Section, Size

LIKELY_PERCENT = 2  # a share this large was probably meant as a percentage
TYPES = {"seconds": Seconds, "bytes": Size}  # by unit. Any other is a Number


def _field(gate: Gate) -> Any:
    """Return the type and the default of a gate's key."""
    bounds: dict[str, Any] = dict(gate.bounds)
    annotation: Any = Annotated[TYPES.get(gate.unit, Number), Field(**bounds)]
    if gate.default is None:
        return annotation | None, None
    return annotation, gate.default


FIELDS = {key: _field(gate) for key, gate in gates.BY_KEY.items()}


class Limits(create_model("Keys", __base__=Section, **FIELDS)):  # type: ignore[misc]
    """Each gate's limit, as an attribute named for its key. A gate that is off has None."""


class Gates(Limits):
    """The general limits, and those that replace them at one effort or on the bundled sample."""

    quick: Limits = Limits()
    standard: Limits = Limits()
    paper: Limits = Limits()
    sample: Limits = Limits()

    @property
    def limits_error_rate(self) -> bool:
        """Whether any section sets `max_error_rate`."""
        return any(limits.max_error_rate for limits in (self, self.quick, self.standard, self.paper, self.sample))

    def at(self, effort: str, on_sample: bool = False) -> Limits:
        """Return the general limits, overridden by those for this effort, and then by those for the sample."""
        values = self.model_dump(include=set(Limits.model_fields))
        values |= getattr(self, effort).model_dump(exclude_unset=True)
        if on_sample:
            values |= self.sample.model_dump(exclude_unset=True)
        limits: Limits = Limits.model_construct(**values)
        return limits

    def mentions(self, key: str, effort: str, on_sample: bool) -> bool:
        """Tell whether the suite gives a key for this run, even as null."""
        sections = [self, getattr(self, effort)]
        if on_sample:
            sections.append(self.sample)
        return any(key in section.model_fields_set for section in sections)

    def doubts(self, kind: Kind, effort: str, on_sample: bool = False) -> list[str]:
        """Return a notice for each limit of this kind of item that does less than it seems to."""
        limits = self.at(effort, on_sample)
        notices = []
        for key in (*gates.keys(kind, "reference"), *gates.keys(kind, "absolute")):
            is_lifted_for_sample = on_sample and key in self.sample.model_fields_set
            if getattr(limits, key) is None and not is_lifted_for_sample:
                notices += self._why_unset(key, effort)
        for key in gates.keys(kind, "baseline"):
            value = getattr(limits, key)
            if gates.BY_KEY[key].unit == "rise" and value >= LIKELY_PERCENT:
                notices.append(f"{key}: {value:g} allows a rise of {value:,.0%}; for {value:g}%, write {value:g}%")
        return notices

    def _why_unset(self, key: str, effort: str) -> list[str]:
        """Return a notice if the suite mentions a limit that this effort does not have."""
        if self.mentions(key, effort, on_sample=False):
            return [f"{key} is empty or null, so there is no such floor"]
        sections = {name: getattr(self, name) for name in EFFORTS}
        other_efforts = [name for name, limits in sections.items() if getattr(limits, key) is not None]
        if other_efforts:
            return [f"{key} is set only for {' and '.join(other_efforts)} effort, so this {effort} run has none"]
        return []
