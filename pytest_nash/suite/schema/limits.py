"""The `gates` section of a suite file. Its keys come from the table in `core/gates.py`."""

from typing import Annotated, Any

from pydantic import Field, create_model

from pytest_nash.core import gates
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.gates import Gate, Kind
from pytest_nash.suite.schema.types import Number, Seconds, Section, Size

LIKELY_PERCENT = 2  # a share this large was probably meant as a percentage
TYPES = {"seconds": Seconds, "bytes": Size}  # by unit. Any other is a Number
SAMPLE = "sample"
OVERRIDES = (*EFFORTS, SAMPLE)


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


def _sets(section: Section, key: str) -> bool:
    """Tell whether the file gives a limit a value in this section. A default does not count."""
    return key in section.model_fields_set and getattr(section, key) is not None


class Overridable(Section):
    """General limits, with a section of limits that replace them for each effort and for the bundled sample."""

    def stated(self, effort: str, on_sample: bool) -> dict[str, Any]:
        """Return the limits that the file gives for a run, even as null. The sample's override the effort's."""
        values = self.model_dump(exclude_unset=True, exclude=set(OVERRIDES))
        values |= getattr(self, effort).model_dump(exclude_unset=True)
        if on_sample:
            values |= getattr(self, SAMPLE).model_dump(exclude_unset=True)
        return values

    def sets_anywhere(self, key: str) -> bool:
        """Tell whether any section sets this limit."""
        sections = [self, *(getattr(self, name) for name in OVERRIDES)]
        return any(_sets(section, key) for section in sections)

    def only_at_other_efforts(self, key: str, effort: str) -> str | None:
        """Return the words that say so, if a limit is set for other efforts and not mentioned for this one."""
        other_efforts = [name for name in EFFORTS if _sets(getattr(self, name), key)]
        if not other_efforts or key in self.stated(effort, on_sample=False):
            return None
        return f"is set only for {' and '.join(other_efforts)} effort, so this {effort} run does not use it"


class Gates(Overridable, Limits):
    """A suite's limits."""

    quick: Limits = Limits()
    standard: Limits = Limits()
    paper: Limits = Limits()
    sample: Limits = Limits()

    def at(self, effort: str, on_sample: bool = False) -> Limits:
        """Return the limits of a run, with the defaults of those that the file does not give."""
        limits: Limits = Limits.model_construct(**self.stated(effort, on_sample))
        return limits

    def mentions(self, key: str, effort: str, on_sample: bool) -> bool:
        """Tell whether the suite gives a key for this run, even as null."""
        return key in self.stated(effort, on_sample)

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
        elsewhere = self.only_at_other_efforts(key, effort)
        return [f"{key} {elsewhere}"] if elsewhere else []
