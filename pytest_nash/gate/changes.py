"""How a quality figure has changed since its baseline, and the verdict on that change by itself."""

from dataclasses import dataclass
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.check import Check
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate import intervals
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS, Forecast, Values
from pytest_nash.gate.measurement import DEFECTS, Measurement, Scores
from pytest_nash.gate.rules import FAR, against_baseline, may_hide_harm, needed_against_baseline, shifted

MIN_IDENTICAL_ROWS = 5  # the rows with identical outputs that prove a model unchanged


@dataclass(frozen=True)
class Change:
    """The harm done to one figure, with what a gate allows.

    The `of_*` functions below make a Change. Their `errors` is the harm that noise may explain, in standard errors.
    """

    gate: str
    message: str
    forecast: Forecast  # of the harm
    tolerance: float
    noise: float  # the most harm that chance may explain
    fewest_rows: int = 0  # the rows that a pass needs

    @property
    def harm(self) -> Estimate:
        return self.forecast(1)

    def check(self, rows: int) -> Check:
        """Return the verdict, given the number of rows that were compared."""
        verdict = against_baseline(self.harm, self.tolerance, self.noise)
        if verdict == "pass" and rows < self.fewest_rows:
            message = f"{self.message}, but {rows} row(s) are too few to pass on"
            return Check(self.gate, "inconclusive", message, needs=self.fewest_rows)
        if verdict != "inconclusive":
            return Check(self.gate, verdict, self.message)
        needs = needed_against_baseline(self.forecast, self.tolerance, self.noise, rows)
        return Check(self.gate, verdict, self.message, needs=needs)

    def needs_review(self, rows: int, repeats_itself: bool) -> bool:
        """Tell whether an undecided change may hide a regression.

        A model that does not repeat itself has wide intervals even when nothing changed, so only its estimate counts.
        """
        if self.forecast is _no_harm:
            return False
        if repeats_itself:
            return rows < self.fewest_rows or may_hide_harm(self.harm, self.tolerance)
        return against_baseline(self.harm, self.tolerance) == "fail" or self.harm.value > FAR * self.tolerance

    @property
    def smallest_detectable(self) -> float:
        """The smallest harm that these rows could have told apart from no harm."""
        return max(self.tolerance, self.harm.value - self.harm.low)


def of_score(
    gate: str, title: str, metric: MetricScale, new: Scores, old: Scores, tolerance: float, errors: float
) -> Change:
    """Return the fall of one model's score. If its outputs and scores are the baseline's, the fall is exactly 0."""
    if new.equals(old):
        message = f"{title} is {metric.shown(fmean(new.score))}, and every output is the same as the baseline's"
        return Change(gate, message, _no_harm, tolerance, 0, MIN_IDENTICAL_ROWS)
    return of_rows(gate, title, metric, new.score, old.score, tolerance, errors)


def of_rows(
    gate: str, title: str, metric: MetricScale, new: Values, old: Values, tolerance: float, errors: float
) -> Change:
    """Return the fall of the mean of some rows' gated scores."""
    harm = intervals.difference(old, new)
    measured_harm = harm(1)
    # Harm is shown as a rise of an error rate, and as a fall of any other score.
    shown_change = measured_harm if metric.error_rate else shifted(measured_harm, by=0, sign=-1)
    move = metric.shown_move(fmean(old), fmean(new))
    message = f"{title} {move} {_format_change(shown_change, tolerance, metric.style)}"
    fewest_rows = 0 if intervals.is_binary(new, old) else MIN_RESAMPLED_ROWS
    return Change(gate, message, harm, tolerance, errors * intervals.paired_error(new, old), fewest_rows)


def of_loss(key: str, run: Measurement, old: Measurement, share: float, errors: float) -> Change:
    """Return the rise of a loss. `key` is "divergence", or "reference" for the loss on the targets.

    For both losses, the tolerance is a `share` of the baseline's loss on the targets, as divergence can be 0.
    """
    if key == "divergence":
        gate = "divergence"
        title = f"divergence from the {run.names.reference} model"
    else:
        gate = "reference_loss"
        title = "loss on the references"
    new = run.losses.known[key]
    stored = old.losses.known[key]
    harm = intervals.mean_difference(new, stored)
    tolerance = share * fmean(old.losses.known["reference"])
    verb = "rose" if harm.value > 0 else "went"
    message = (
        f"{title} {verb} from {fmean(stored):.3f} to {fmean(new):.3f} nats a word {_format_change(harm, tolerance)}"
    )
    noise = errors * intervals.paired_error(new, stored)
    return Change(gate, message, intervals.narrowing(harm), tolerance, noise, MIN_RESAMPLED_ROWS)


def of_defect(name: str, run: Measurement, old: Measurement, tolerance: float, errors: float) -> Change:
    """Return the rise of the share of the candidate's outputs that have a defect."""
    new = run.candidate.defects[name]
    stored = old.candidate.defects[name]
    harm: Forecast = _no_harm
    span = "the same rows"
    if new != stored:
        harm = intervals.difference(new, stored)
        low, high = harm(1).interval
        span = f"95% interval {100 * low:+.0f} to {100 * high:+.0f} points"
    message = (
        f"{DEFECTS[name]} outputs went from {fmean(stored):.0%} to {fmean(new):.0%} "
        f"({span}; max_defect_increase allows {100 * tolerance:+g} points)"
    )
    return Change(name, message, harm, tolerance, errors * intervals.paired_error(new, stored))


def of_length(run: Measurement, old: Measurement, tolerance: float, errors: float) -> Change:
    """Return the growth in length of the candidate's outputs.

    A speed test fixes the output lengths, so only this gate notices a model that writes too much.
    """
    new = run.candidate.tokens
    stored = old.candidate.tokens
    if run.reference and old.reference:
        factor = intervals.change_of_ratio(new, run.reference.tokens, stored, old.reference.tokens)
        span = f"from {old.length_ratio:.2f}x to {run.length_ratio:.2f}x the {run.names.reference} model's"
    else:
        factor = intervals.mean_ratio(new, stored)
        span = f"from {fmean(stored):.1f} to {fmean(new):.1f}"
    harm = shifted(factor, by=-1)
    message = (
        f"output length in tokens went {span} "
        f"({harm.value:+.0%}, 95% interval {harm.low:+.0%} to {harm.high:+.0%}; "
        f"max_length_increase allows {tolerance:+.0%})"
    )
    return Change("length", message, intervals.narrowing(harm), tolerance, errors * intervals.standard_error(harm))


def worst_rows(run: Measurement, old: Measurement | None) -> list[tuple[int, float, float]]:
    """Return (row number, score before, score after) for each row whose score fell, worst first.

    That is the candidate's fall from the baseline or, if no row fell there, the reference model's.
    With no baseline, it is the fall from the reference model to the candidate.
    """
    if old is None:
        return _fallen_rows(run.metric, run.reference, run.candidate)
    candidate_rows = _fallen_rows(run.metric, old.candidate, run.candidate)
    if candidate_rows:
        return candidate_rows
    return _fallen_rows(run.metric, old.reference, run.reference)


def _fallen_rows(metric: MetricScale, before: Scores | None, after: Scores | None) -> list[tuple[int, float, float]]:
    if before is None or after is None:
        return []
    changes = [new - old for old, new in zip(before.score, after.score, strict=True)]
    rows = [row for row, change in enumerate(changes) if change < 0]
    rows.sort(key=lambda row: changes[row])
    return [(row, before.first.shown(row, metric), after.first.shown(row, metric)) for row in rows]


def _no_harm(times: float) -> Estimate:
    """Forecast exactly no harm, for any amount of data."""
    return Estimate(0, 0, 0)


def _format_change(change: Estimate, tolerance: float, style: units.Style = "share") -> str:
    """Format a change with its interval and its limit, in brackets."""
    value, low, high = (units.change(each, style) for each in (change.value, change.low, change.high))
    allowed = units.change(tolerance, style).removeprefix("+")
    return f"({value}, 95% interval {low} to {high}; {allowed} allowed)"
