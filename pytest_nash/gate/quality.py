"""Gates on scores, broken outputs and output length."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pytest_nash.core.results import Check, Estimate
from pytest_nash.gate import intervals
from pytest_nash.gate.rules import against_baseline, against_floor, more_needed, shifted, undecided
from pytest_nash.suite.schema import Limits

TITLES = {
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "meteor": "METEOR",
}
DEFECTS = {"empty": "empty", "looping": "looping", "cut_off": "cut-off"}
MAX_DEFECT_RISE = 0.05  # against the baseline
MAX_DEFECT_EXCESS = 0.20  # over the dense model
MAX_LENGTH_RISE = 0.25
NEAR_ZERO = 0.05
WORST_SHOWN = 3


@dataclass(frozen=True)
class Scores:
    """One model's per-example figures on the gated metric, in the order of the examples' keys."""

    score: list[float]
    tokens: list[int]
    defects: dict[str, list[int]]
    outputs: str  # a hash of the texts


@dataclass(frozen=True)
class Losses:
    """The pruned model's, for each example, in nats per word."""

    reference: list[float]
    divergence: list[float]  # its loss on the dense model's text, less the dense model's own


@dataclass(frozen=True)
class Quality:
    metric: str
    keys: list[str]
    dense: Scores
    pruned: Scores
    losses: Losses

    @property
    def title(self) -> str:
        return TITLES.get(self.metric, self.metric)

    def to_json(self) -> dict[str, Any]:
        """A line per example: for dense and then pruned, the score, tokens and defects; and then the losses."""

        def cells(side: Scores, i: int) -> list[Any]:
            return [side.score[i], side.tokens[i], " ".join(name for name in DEFECTS if side.defects[name][i])]

        return {
            "metric": self.metric,
            "outputs": {"dense": self.dense.outputs, "pruned": self.pruned.outputs},
            "examples": {
                key: [
                    *cells(self.dense, i),
                    *cells(self.pruned, i),
                    self.losses.reference[i],
                    self.losses.divergence[i],
                ]
                for i, key in enumerate(self.keys)
            },
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], keys: list[str]) -> "Quality":
        def side(name: str, start: int) -> Scores:
            scores, tokens, flags = zip(*(stored["examples"][key][start : start + 3] for key in keys), strict=True)
            defects = {defect: [int(defect in flag.split()) for flag in flags] for defect in DEFECTS}
            return Scores(list(map(float, scores)), list(map(int, tokens)), defects, stored["outputs"][name])

        losses = Losses(*([float(stored["examples"][key][cell]) for key in keys] for cell in (6, 7)))
        return cls(stored["metric"], keys, side("dense", 0), side("pruned", 3), losses)


def mean_score(metric: str, scores: list[float]) -> Estimate:
    return (intervals.share if metric == "accuracy" else intervals.mean)(scores)


def retention(metric: str, dense: list[float], pruned: list[float]) -> Estimate | None:
    if not any(dense):
        return None
    return (intervals.share_ratio if metric == "accuracy" else intervals.mean_ratio)(pruned, dense)


def weak_reference(run: Quality, majority: float | None) -> str | None:
    """Why retention proves nothing, if it does not."""
    dense = fmean(run.dense.score)
    if dense < NEAR_ZERO:
        return f"dense {run.title} is only {dense:.3f}, so retention proves nothing"
    if majority is not None and dense <= majority:
        return f"dense accuracy {dense:.3f} does not beat the majority class, {majority:.3f}: retention proves nothing"
    return None


def flagged_defects(run: Quality) -> dict[str, str]:
    """The defects that the pruned model has far more of than the dense one."""
    flagged = {}
    for name, word in DEFECTS.items():
        dense, pruned = run.dense.defects[name], run.pruned.defects[name]
        if against_baseline(intervals.share_difference(pruned, dense), MAX_DEFECT_EXCESS) == "fail":
            flagged[name] = (
                f"{fmean(pruned):.0%} of pruned outputs are {word}, against {fmean(dense):.0%} of dense ones"
            )
    return flagged


def floor_checks(run: Quality, limits: Limits, majority: float | None, strict: bool) -> list[Check]:
    if (floor := limits.min_retention) is None:
        return []
    if flagged := flagged_defects(run):
        return [Check("min_retention", "fail", f"{'; '.join(flagged.values())}, which fails min_retention", True)]
    kept = retention(run.metric, run.dense.score, run.pruned.score)
    weak = weak_reference(run, majority)
    if weak or kept is None:
        return [Check("min_retention", "inconclusive", f"{weak}; check the prompt and the model", True)]
    identical = run.pruned.outputs == run.dense.outputs
    verdict = against_floor(Estimate(1, 1, 1) if identical else kept, floor, strict)
    message = (
        f"retention of {run.title} is {kept.value:.1%} "
        f"(95% interval {kept.low:.1%} to {kept.high:.1%}; min_retention is {floor:.1%})"
    )
    if verdict == "inconclusive":
        message += f"; {more_needed(kept, abs(kept.value - floor), len(run.keys), 'examples')}"
    return [Check("min_retention", verdict, message, True)]


def baseline_checks(run: Quality, old: Quality, limits: Limits) -> list[Check]:
    """The dense model is gated too: it has no pruning noise, so it tells a changed checkpoint from a changed recipe."""
    checks = [
        _score_check(run, "max_quality_drop", run.title, run.pruned, old.pruned, limits.max_quality_drop),
        _score_check(run, "dense_quality_drop", f"dense {run.title}", run.dense, old.dense, limits.max_quality_drop),
    ]
    if run.pruned.outputs != old.pruned.outputs:
        checks += [_defect_check(name, run.pruned.defects[name], old.pruned.defects[name]) for name in DEFECTS]
        checks.append(_length_check(run, old))
    return checks


def _score_check(run: Quality, gate: str, title: str, new: Scores, old: Scores, tolerance: float) -> Check:
    before, after = fmean(old.score), fmean(new.score)
    if new.outputs == old.outputs and new.score == old.score:
        return Check(gate, "pass", f"{title} is {after:.3f}, with the baseline's very outputs")
    difference = intervals.share_difference if run.metric == "accuracy" else intervals.mean_difference
    change = difference(new.score, old.score)
    harm = shifted(change, 0, -1)
    verdict = against_baseline(harm, tolerance)
    message = (
        f"{title} {'fell' if after < before else 'went'} from {before:.3f} to {after:.3f} ({change.value:+.3f}, "
        f"95% interval {change.low:+.3f} to {change.high:+.3f}; {tolerance:.3f} allowed)"
    )
    if verdict == "inconclusive":
        message += f"; {undecided(harm, tolerance, len(run.keys), 'examples', '.3f')}"
    return Check(gate, verdict, message)


def _defect_check(name: str, new: list[int], old: list[int]) -> Check:
    harm = intervals.share_difference(new, old)
    verdict = "pass" if new == old else against_baseline(harm, MAX_DEFECT_RISE)
    message = (
        f"{DEFECTS[name]} outputs went from {fmean(old):.0%} to {fmean(new):.0%} "
        f"(95% interval {harm.low:+.0%} to {harm.high:+.0%}; {MAX_DEFECT_RISE:+.0%} allowed)"
    )
    if verdict == "inconclusive":
        message += f"; {undecided(harm, MAX_DEFECT_RISE, len(new), 'examples', '.0%')}"
    return Check(name, verdict, message)


def _length_check(run: Quality, old: Quality) -> Check:
    """Timing fixes the lengths, so a model that rambles shows only here."""
    harm = shifted(
        intervals.change_of_ratio(run.pruned.tokens, run.dense.tokens, old.pruned.tokens, old.dense.tokens), -1
    )
    verdict = against_baseline(harm, MAX_LENGTH_RISE)
    message = (
        f"output length went from {length_ratio(old):.2f}x to {length_ratio(run):.2f}x the dense model's "
        f"({harm.value:+.0%}, 95% interval {harm.low:+.0%} to {harm.high:+.0%}; {MAX_LENGTH_RISE:+.0%} allowed)"
    )
    if verdict == "inconclusive":
        message += f"; {undecided(harm, MAX_LENGTH_RISE, len(run.keys), 'examples', '.0%')}"
    return Check("length", verdict, message)


def length_ratio(run: Quality) -> float:
    return sum(run.pruned.tokens) / sum(run.dense.tokens)


def worst_examples(run: Quality, old: Quality, names: list[str]) -> str:
    """The examples whose score fell most: the pruned model's, or the dense model's if none of those fell."""
    for new, before in ((run.pruned, old.pruned), (run.dense, old.dense)):
        fallen = sorted(zip(before.score, new.score, names, strict=True), key=lambda row: row[1] - row[0])
        if shown := [f"{name} ({a:.2f} -> {b:.2f})" for a, b, name in fallen[:WORST_SHOWN] if b < a]:
            return ", ".join(shown)
    return ""
