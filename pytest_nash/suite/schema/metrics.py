"""The `metrics` section of a suite file: each metric's name, and any settings and limits of its own."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from pytest_nash.suite.schema.limits import FIELDS, Overridable
from pytest_nash.suite.schema.types import JsonObject, Section, listed

OWN_KEYS = ("min_retention", "min_score", "max_error_rate", "max_quality_drop")
_OWN_FIELDS = {key: FIELDS[key] for key in OWN_KEYS}


def _check_question(question: str) -> str:
    if not question.strip():
        raise ValueError("give a question that yes or no answers, such as 'Is the output polite?'")
    return question.strip()


Question = Annotated[str, AfterValidator(_check_question)]


class MetricLimits(create_model("MetricKeys", __base__=Section, **_OWN_FIELDS)):  # type: ignore[misc]
    """The limits that one metric can have for itself. Only those that the file sets count."""


class MetricGates(Overridable, MetricLimits):
    """A metric's `gates`, which has the same sections as the suite's."""

    quick: MetricLimits = MetricLimits()
    standard: MetricLimits = MetricLimits()
    paper: MetricLimits = MetricLimits()
    sample: MetricLimits = MetricLimits()


class MetricEntry(Section):
    name: str
    judge: Question | None = None  # a yes-or-no question about each output, for `--nash-judge`
    json_schema: str | JsonObject | None = None  # what each output must fit: a file beside the suite, or the schema
    gate: bool = True  # if not, the metric is only shown
    gates: MetricGates = MetricGates()
    model: str | None = None  # the entailment model of `faithfulness`: a Hub name, or a folder beside the suite
    revision: str | None = None  # of that model on the Hub

    @property
    def is_defined_here(self) -> bool:
        """Whether the suite itself says what the metric is, so that its name is not looked up."""
        return self.judge is not None or self.json_schema is not None

    def doubts(self, effort: str, on_sample: bool) -> list[str]:
        """Return a notice for each limit of this metric that only other efforts have."""
        unstated = [key for key in OWN_KEYS if key not in self.gates.stated(effort, on_sample)]
        elsewhere = {key: self.gates.only_at_other_efforts(key, effort) for key in unstated}
        return [f"{key} of {self.name} {words}" for key, words in elsewhere.items() if words]


def _expand_bare_name(value: Any) -> Any:
    """Read a bare metric name as `{name: NAME}`. A schema without a name is named `json_schema`."""
    if not isinstance(value, dict):
        return {"name": value}
    return {"name": "json_schema"} | value if "json_schema" in value else value


def _check_entries(entries: list[MetricEntry]) -> list[MetricEntry]:
    """Return the entries without exact repeats. Raise if they contradict each other or themselves."""
    by_name: dict[str, MetricEntry] = {}
    for entry in entries:
        first_of_name = by_name.setdefault(entry.name, entry)
        if first_of_name != entry:
            raise ValueError(f"'{entry.name}' is listed twice, with different settings: remove or rename one")
        if (entry.model or entry.revision) and entry.name != "faithfulness":
            raise ValueError(f"`model` and `revision` are for faithfulness: remove them from '{entry.name}'")
        if (entry.model or entry.revision) and entry.judge:
            raise ValueError(f"--nash-judge names the judge: remove `model` and `revision` from '{entry.name}'")
        if entry.judge and entry.json_schema is not None:
            raise ValueError(f"'{entry.name}' has both `judge` and `json_schema`: give each a metric of its own")
        if not entry.gate and entry.gates.model_fields_set:
            raise ValueError(f"'{entry.name}' has both `gates` and `gate: false`: remove one")
    if not entries[0].gate:
        raise ValueError("the first metric is always gated: move the one with `gate: false` down")
    return list(by_name.values())


MetricEntries = Annotated[
    list[Annotated[MetricEntry, BeforeValidator(_expand_bare_name)]],
    BeforeValidator(listed),
    Field(min_length=1),
    AfterValidator(_check_entries),
]
