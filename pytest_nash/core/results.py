"""What an item reports. The typed dicts are the rows of `results.json`, key for key.

A key is `NotRequired` only if some rows have nothing to put in it. `store/migrate.py` fills in what older files lack.
"""

from typing import Any, NotRequired, TypeGuard

from typing_extensions import TypedDict  # the one that pydantic can validate before Python 3.12

from pytest_nash.core.check import CheckJson, Verdict
from pytest_nash.core.estimate import Estimate, EstimateJson, Interval
from pytest_nash.core.gates import Kind as Kind
from pytest_nash.core.roles import NAMES, Mode, by_role
from pytest_nash.core.roles import Role as Role
from pytest_nash.core.units import Style

OR_UPDATE = "   (or rerun with --nash-update)"  # ends the line of a message that gives `nash accept`


class StoredFile(TypedDict):
    file: str  # below the baselines folder
    content: dict[str, Any]


class BaselineJson(StoredFile):
    """A result in the form of a baseline, with what `nash accept` needs to store it."""

    latency_table: NotRequired[StoredFile]
    saw: NotRequired[dict[str, str]]  # the item's baselines that the run found: a hash of each, by its file's name
    breakdown: NotRequired[str]  # why it is stored only by force, and what to do
    needs_floor: NotRequired[str]  # why it is not stored until the suite sets min_retention


class DataJson(TypedDict):
    source: str
    examples: int


class SparsityJson(TypedDict):
    """How far a model was pruned. If the pruned model was never made, only the goal is known."""

    requested: float | None
    target_speedup: NotRequired[float]
    requested_encoder: NotRequired[float]
    achieved: float | None
    encoder: NotRequired[float]
    decoder_layers: NotRequired[list[int]]
    hidden: NotRequired[list[int]]  # hidden dimensions: [kept, total]
    layers: NotRequired[dict[str, list[dict[str, list[int]]]]]  # [kept, total], by stack, layer and kind of unit
    references: NotRequired[bool]  # whether it learned from the references of training rows
    model: NotRequired[str]


class ModelJson(TypedDict):
    """Where the candidate is, and how it was run. Results of the first releases say only where it is."""

    folder: str | None
    fingerprint: str | None
    dense: NotRequired[str]
    prompt: NotRequired[str]
    generation: NotRequired[dict[str, Any]]
    choices: NotRequired[list[str]]
    multi_call: NotRequired[bool]  # the prompt is only what its strategy starts from
    execution: NotRequired[dict[str, str]]


class Tracked(TypedDict):
    """The one figure that an item's history follows."""

    title: str
    value: float
    baseline: float | None
    tolerance: float
    rows: NotRequired[str]  # a hash of the rows that a score is of


class HistoryPoint(TypedDict):
    """One past run of an item."""

    time: str
    commit: str | None
    verdict: str
    value: float
    baseline: float | None  # the value that the run was compared with
    rows: NotRequired[str]  # a hash of the rows that a score is of


class LimitJson(TypedDict):
    """An absolute limit, and what was measured against it."""

    limit: float
    value: float | None  # None if it cannot be measured
    low: float | None
    high: float | None  # None if there is too little data for an upper end
    count: int  # of the rows or runs that it rests on
    verdict: Verdict


class HeldTo(TypedDict):
    """What a verdict rests on: the baseline's figure, and the floor under the retention or the speedup."""

    baseline: float | None
    floor: float | None
    examples: NotRequired[int | None]


class PublishedFigure(TypedDict):
    model: str
    score: float
    speedup: float | None


class PublishedJson(TypedDict):
    source: str
    metric: str
    results: list[PublishedFigure]


class ScoreSummary(TypedDict):
    dense: float
    pruned: float
    dense_interval: Interval
    pruned_interval: Interval


class MetricSummary(ScoreSummary):
    retention: float | None
    interval: Interval | None  # of the retention
    examples: NotRequired[int]  # how many were scored; only a follow-up's metric has this key
    corpus: NotRequired[bool]  # the score is not a mean of the rows' scores
    error_rate: NotRequired[bool]  # lower is better; the retention is that of 1 - rate
    style: NotRequired[Style]  # how the score is shown; it is stored on a scale of 0 to 1
    held_to: NotRequired[HeldTo]  # of a gated metric other than the first
    change: NotRequired[EstimateJson]  # of such a metric, since the baseline
    signature: NotRequired[str]  # the metric's settings, to publish with the score


class SliceSummary(ScoreSummary):
    examples: int
    baseline: float | None
    chance: float | None


class CostJson(TypedDict):
    """What a row cost on average. Tokens are null if the model does not count them."""

    calls: float
    input_tokens: float | None
    output_tokens: float | None


class StepJson(TypedDict):
    """The calls of one step that differ only in their seeds."""

    step: int
    input: str
    temperature: float
    outputs: list[str]


class ExampleJson(TypedDict):
    """A line of the report's `examples/`."""

    id: str
    key: str  # a hash of the whole row
    identity: NotRequired[str]  # its key in a baseline of format 2
    input: str
    references: list[str]
    dense: str
    pruned: str
    scores: dict[str, dict[Role, float]]
    stats: NotRequired[dict[str, list[float]]]  # the gated model's, for each corpus metric
    explanations: NotRequired[dict[str, str]]  # of the gated model's scores, by metric
    quotes: NotRequired[dict[str, str]]  # the part of its output that each explanation is about
    evidence: NotRequired[dict[str, str]]  # the passage of the input that each quote was checked against
    slice: NotRequired[str]
    answers: NotRequired[dict[Role, str]]
    reasoning: NotRequired[dict[Role, str]]  # of each model that gave any
    finish_reasons: NotRequired[dict[Role, str]]  # of each model that says why it ended
    follow_up: NotRequired["ExampleJson"]
    steps: NotRequired[dict[Role, list[StepJson]]]  # of each model that ran
    notes: NotRequired[dict[Role, list[str]]]


class WorstExample(ExampleJson):
    stored: NotRequired[str]  # the baseline's output, if it keeps the texts
    metric: NotRequired[str]  # the metric of `before` and `after`, unless it is the suite's first
    since: str  # what `before` is the score of: "baseline", or "dense" for the reference model
    before: float
    after: float


class RowsMove(TypedDict):
    """The score of some rows, in the baseline and now."""

    rows: int
    before: float
    after: float


class FallenGroup(TypedDict):
    """A group of rows that fell clearly more than the rest."""

    name: str
    metric: str
    group: RowsMove
    rest: RowsMove  # the rows that are in no named group
    message: str


class Figures(TypedDict):
    """The figures that quality results and speed results both have."""

    tracked: Tracked
    flags: list[str]
    held_to: HeldTo
    limits: dict[str, LimitJson]  # by the key in the suite
    change: EstimateJson | None  # since the baseline: the score's difference, or the latency's ratio


class RowCounts(TypedDict):
    """How the data and the outputs differ from the baseline's."""

    compared: int
    outputs_changed: int | None  # among the compared rows. None if a baseline of format 1 cannot count them
    added: int
    changed: int
    removed: int


class FailedRow(TypedDict):
    """A row that must pass, and did not."""

    row: str  # its id or, if it has none, its place in the file
    input: str
    output: str
    reason: str


class MustPassJson(TypedDict):
    rows: int  # how many rows are marked. Every one was scored
    failed: list[FailedRow]


class QualityFigures(Figures):
    must_pass: NotRequired[MustPassJson]
    since_baseline: RowCounts | None
    metrics: dict[str, MetricSummary]
    losses: dict[str, EstimateJson]
    majority: float | None  # the share of the commonest class
    agreement: float | None  # the share of rows on which both models wrote the same text
    defects: dict[str, dict[Role, float]]
    length_ratio: float | None  # the candidate's output tokens over the reference model's
    inputs_cut: int | None
    worst: list[WorstExample]
    fallen_groups: NotRequired[list[FallenGroup]]  # the clearest first
    looks: list[int]  # the rows planned for each look
    chance: float | None  # the accuracy of guessing
    slices: dict[str, SliceSummary]
    shots_dropped: int
    unknown_tokens: dict[str, int] | None
    cost: dict[Role, CostJson]
    strategy_notes: NotRequired[dict[Role, dict[str, int]]]  # how many rows have each note


class RoundCounts(TypedDict):
    run: int
    quiet: int  # the rounds that no other work disturbed


class SpeedFigures(Figures):
    speedup: EstimateJson | None  # one model alone has none
    latency_s: dict[Role, float]
    latency_interval_s: dict[Role, Interval]
    seconds: dict[Role, list[float]]
    rounds: RoundCounts
    peak_memory_bytes: dict[Role, int | None] | None
    projection_gain: NotRequired[EstimateJson]


class ResultRow(TypedDict):
    """What every item has, even one that did not run."""

    id: str
    suite: str
    kind: Kind
    variant: str
    strategy: str | None
    mode: Mode
    file: str
    verdict: Verdict
    message: str
    checks: list[CheckJson]
    notices: list[str]
    data: DataJson | None
    sparsity: SparsityJson | None
    baseline: BaselineJson | None  # this run, as a baseline
    store: bool  # whether `baseline` is to be written
    to_accept: bool  # whether it is new, failing, better or on edited data, so that `nash accept` takes it
    model: NotRequired[ModelJson]
    changed: NotRequired[dict[str, list[Any]]]  # the provenance that differs: the baseline's value, and this run's
    published: NotRequired[PublishedJson]
    history: NotRequired[list[HistoryPoint]]
    examples: NotRequired[list[ExampleJson]]  # until they are written to their file
    examples_file: NotRequired[str]


class QualityRow(ResultRow, QualityFigures):
    pass


class SpeedRow(ResultRow, SpeedFigures):
    pass


def roles(row: ResultRow) -> dict[Role, str]:
    """Return the stored keys of the models that ran, each with the name that people read."""
    names = NAMES[row["mode"]]
    return by_role(None if row["mode"] == "alone" else names.reference, names.candidate)


def is_scored(row: ResultRow) -> TypeGuard[QualityRow]:
    return "metrics" in row


def is_timed(row: ResultRow) -> TypeGuard[SpeedRow]:
    return "speedup" in row


def is_measured(row: ResultRow) -> TypeGuard[QualityRow | SpeedRow]:
    return is_scored(row) or is_timed(row)


def gated_metric(row: QualityRow) -> tuple[str, MetricSummary]:
    """Return the name and the summary of the suite's first metric."""
    return next(iter(row["metrics"].items()))


def retention(summary: MetricSummary) -> Estimate | None:
    """Return the share of the reference's score that the candidate kept, or None if that score is missing or 0."""
    if summary["retention"] is None or summary["interval"] is None:
        return None
    return Estimate(summary["retention"], *summary["interval"])


def style(row: ResultRow, metric: str | None = None) -> Style:
    """Return how a metric's scores are shown. The default is the gated metric."""
    if not is_scored(row):
        return "share"
    if metric:
        summary = row["metrics"][metric]
    else:
        _, summary = gated_metric(row)
    return summary.get("style", "share")
