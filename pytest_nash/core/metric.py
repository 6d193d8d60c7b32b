"""A metric: statistics of each row, and how a score follows from their means."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pytest_nash.core import units
from pytest_nash.core.entailment import Entailment
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.model import Output

Stats = Sequence[float]
RowStats = Callable[[str, Sequence[str]], Stats]  # takes an output and its targets


@dataclass(frozen=True)
class RowScore:
    """What a metric found for one output."""

    stats: Stats  # the score or, for a corpus metric, the counts that `aggregate` takes
    explanation: str | None = None  # for the row's line in the report's examples
    quote: str | None = None  # the part of the output that the explanation is about, word for word
    evidence: str | None = None  # the passage of the input that the quote was checked against
    faults: tuple[str, ...] = ()  # the names of what is wrong, such as fields, which a failure counts


BatchScores = Callable[[Sequence[Example], Sequence[Output]], Sequence[RowScore]]


@dataclass(frozen=True)
class MetricScale:
    """The part of a metric that the gates need: how rows add up to a score, and how a score is shown.

    Gates see every score on a scale where higher is better. A "gated score" is on that scale.
    """

    name: str
    _: KW_ONLY
    title: str = ""  # for messages, if not the name
    # Turns mean statistics [..., k] into scores [...]. Without it, the score is the mean of the one statistic.
    aggregate: Callable[[Any], Any] | None = None
    error_rate: bool = False  # lower is better
    exact_match: bool = False  # it counts right answers, so it is compared with guessing
    style: units.Style = "share"
    of_sums: bool = False  # `aggregate` takes the statistics' sums, and not their means

    @property
    def label(self) -> str:
        return self.title or self.name

    @property
    def gated_title(self) -> str:
        return f"1 - {self.label}" if self.error_rate else self.label

    def shown(self, gated: float) -> str:
        """Format a gated score on the metric's usual scale."""
        return units.score(self.flipped(gated), self.style)

    def shown_move(self, before: float, after: float) -> str:
        """Describe the move between two gated scores, as in "fell from 0.362 to 0.331"."""
        verb = "went"
        if after < before:
            verb = "rose" if self.error_rate else "fell"
        return f"{verb} from {self.shown(before)} to {self.shown(after)}"

    def flipped(self, score: float) -> float:
        """Convert a score to a gated score, or back. An error rate is gated as `1 - rate`."""
        return 1 - score if self.error_rate else score

    def row_score(self, stats: Stats) -> float:
        """Return the score of one row by itself, on the metric's usual scale: an error rate is not flipped."""
        import numpy as np

        if self.aggregate is None:
            return stats[0]
        return float(np.nan_to_num(self._score_of_sums(stats), posinf=1))

    def gated_scores(self, rows: Sequence[Stats]) -> list[float]:
        """Return a number for each row, whose mean is the gated score.

        For a corpus metric these are jackknife pseudo-values. Their mean varies as the metric does when rows are
        resampled, so every interval on a mean holds for it too.
        """
        import numpy as np

        if self.aggregate is None:
            return [self.flipped(stats[0]) for stats in rows]
        table = np.array(rows, dtype=float)  # [rows, k]
        sums = table.sum(0)
        score = self._score_of_sums(sums, len(rows))
        if not np.isfinite(score):
            raise NashError(f"the metric '{self.name}' is {score} on these {len(rows)} rows. Mend its `aggregate`.")
        other_rows = len(rows) - 1
        leave_one_out = self._score_of_sums(sums - table, max(1, other_rows))  # the score without each row in turn
        leave_one_out = np.where(np.isfinite(leave_one_out), leave_one_out, score)
        pseudo_values = score + other_rows * (leave_one_out.mean() - leave_one_out)
        return [self.flipped(float(value)) for value in pseudo_values]

    def _score_of_sums(self, sums: Any, rows: int = 1) -> Any:
        """Return the score for statistics that are summed over this number of rows."""
        import numpy as np

        assert self.aggregate is not None
        divisor = 1 if self.of_sums else rows
        with np.errstate(all="ignore"):
            return self.aggregate(np.asarray(sums, dtype=float) / divisor)


@dataclass(frozen=True)
class MetricSettings:
    """What a built-in metric may depend on."""

    strict: bool = True
    language: str | None = None  # of the outputs, as its suite names it
    normalize: bool = True
    references: Sequence[str] = ()  # the targets of the first look, which show the script and language
    has_references: bool = True  # the suite's own, and not a model's outputs
    sources: Sequence[str] = ()  # the text of the first look's rows, without the prompt's words
    entailment: Entailment | None = None  # the model for `faithfulness`
    schema: Any = None  # for `json_schema`
    schema_place: str = "the schema"  # what an error calls it


@dataclass(frozen=True)
class Correction:
    """How a metric scored before it was corrected, to tell whether a baseline from then still applies."""

    revision: int  # of the first baselines that have the correction
    earlier: RowStats
    reason: str
    signature: str | None = None  # the metric's signature before the correction


@dataclass(frozen=True)
class Metric(MetricScale):
    """A way to score outputs. Give `row_stats` to compare texts, or `batch_scores` to see the whole examples."""

    row_stats: RowStats | None = None
    _: KW_ONLY
    batch_scores: BatchScores | None = None
    libraries: tuple[str, ...] = ()  # installed distributions, whose versions a baseline records
    max_drop: float | None = None  # its default `max_quality_drop`, if it is too noisy for the usual one
    notice: str | None = None  # for every item that uses it
    code_hash: str | None = None  # of a project's function
    corrections: tuple[Correction, ...] = ()  # the oldest first
    signature: str | None = None  # its settings; scores under different ones are never compared
    cite: Callable[[int | None], str] | None = None  # what to publish with a score, given each row's count of targets

    def __post_init__(self) -> None:
        if (self.row_stats is None) == (self.batch_scores is None):
            raise NashError(f"the metric '{self.name}' needs one function: `row_stats` or `batch_scores`.")

    @property
    def function(self) -> Callable[..., Any]:
        """The function that scores, whichever of the two it is."""
        function = self.row_stats or self.batch_scores
        assert function is not None
        return function

    def score(self, examples: Sequence[Example], outputs: Sequence[Output]) -> list[RowScore]:
        """Score each example's output. The suite's `answer` has already been applied to outputs and targets."""
        if self.batch_scores:
            return list(self.batch_scores(examples, outputs))
        pairs = zip(examples, outputs, strict=True)
        return [RowScore(self._compare(output.text, example.targets)) for example, output in pairs]

    def is_right(self, row: RowScore) -> bool:
        """Tell whether a row meets `must_pass`: whether its gated score is 1, but for rounding."""
        gated_score = self.flipped(self.row_score(row.stats))
        return round(gated_score, 6) >= 1

    def check_rows(self, rows: Sequence[RowScore], whose: str = "") -> str | None:
        """Return a notice about one model's rows so far, or None. Raise an error if they cannot give a score.

        Only a subclass checks anything. `whose` goes into the message, as in " on the pruned model".
        """
        return None

    def score_text(self, output: str, targets: Sequence[str]) -> float:
        """Return the score of one output against its targets, without an example."""
        example = Example(key="", id="", input="", targets=tuple(targets), size=0)
        [row] = self.score([example], [Output(output)])
        return self.row_score(row.stats)

    def _compare(self, output: str, targets: Sequence[str]) -> Stats:
        """Return one row's statistics.

        A row with no target left after the suite's `answer` gets the worst score or, under a corpus metric, is
        compared with an empty target.
        """
        assert self.row_stats is not None
        if not targets and self.aggregate is None:
            return [self.flipped(0.0)]
        return self.row_stats(output, targets or [""])
