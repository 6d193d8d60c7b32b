"""A comparison of two logs as a run's results, from which the usual report is made. The old log is the baseline."""

from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.check import Check, Verdict
from pytest_nash.core.results import ExampleJson, MetricSummary, QualityFigures, QualityRow, ResultRow, WorstExample
from pytest_nash.gate import baselines, intervals, summaries
from pytest_nash.gate.measurement import Losses, Measurement
from pytest_nash.gate.rules import for_review
from pytest_nash.logs import verdicts
from pytest_nash.logs.comparison import Comparison
from pytest_nash.logs.pairing import Pair, PairedScores, PairedTask
from pytest_nash.logs.records import Task
from pytest_nash.logs.verdicts import Rule
from pytest_nash.report.run import Run

VARIANT = "new-vs-old"
WORST_NAMED = 3  # in a message
WORST_SHOWN = 5  # in a report
REVIEW = "this may be a regression, and these logs cannot tell. Strict mode fails it"


def run(comparison: Comparison, rule: Rule) -> Run:
    """Judge a comparison, and return it as a run."""
    results: list[ResultRow] = [_result(task, verdicts.of_task(task, rule), rule) for task in comparison.tasks]
    for task in comparison.only_old:
        check = Check("comparable", "inconclusive", "the new log lacks it", remedy=f"run it, or add --skip={task.name}")
        results.append(_row(task, [for_review(check, rule.strict)], {}, []))
    for task in comparison.only_new:
        row = _row(task, [], {}, [])
        results.append({**row, "verdict": "skipped", "message": f"{task.name}: the old log lacks it"})
    if comparison.pooled:
        checks = [verdicts.of_pool(name, scores, rule) for name, scores in comparison.pooled.scores.items()]
        results.append(_result(comparison.pooled, checks, rule, has_examples=False))
    is_red = any(result["verdict"] == "fail" for result in results)
    return Run(results, int(is_red), time=datetime.now(UTC).isoformat(timespec="seconds"))


def moved(scores: PairedScores) -> list[tuple[Pair, float, float]]:
    """Return the rows whose score changed, each with its old and its new one, from the worst fall to the best rise."""
    old, new = scores.old.first, scores.new.first
    if old.stats and new.stats:
        rows = [row for row in range(len(scores.pairs)) if old.stats[row] != new.stats[row]]
    else:
        rows = [row for row in range(len(scores.pairs)) if old.score[row] != new.score[row]]
    found = [(scores.pairs[row], old.shown(row, scores.metric), new.shown(row, scores.metric)) for row in rows]
    return sorted(found, key=lambda each: scores.metric.flipped(each[2]) - scores.metric.flipped(each[1]))


def _result(task: PairedTask, checks: Sequence[Check], rule: Rule, has_examples: bool = True) -> ResultRow:
    changed = baselines.differences(task.old.settings, task.new.settings)
    details = {"changed": ", ".join(changed.values())}
    if task.old.name != task.new.name:
        details["old task"] = task.old.name
    if not task.scores:
        return _row(task.new, checks, details, task.notices)
    red = [check for check in checks if check.verdict == "fail"] or [check for check in checks if check.review]
    at_fault = red[0].metric if red and red[0].metric in task.scores else next(iter(task.scores))
    examples = _examples(task, str(at_fault)) if has_examples else []
    metric = task.scores[str(at_fault)].metric
    worst = [each for each in examples if metric.flipped(each["after"]) < metric.flipped(each["before"])][:WORST_SHOWN]
    details["worst"] = ", ".join(_shown_move(example, metric.style) for example in worst[:WORST_NAMED])
    row = _row(task.new, checks, details, task.notices)
    row["data"] = {"source": "log", "examples": len(task.pairs)}
    row["changed"] = {key: [task.old.settings.get(key), task.new.settings.get(key)] for key in changed}
    row["examples"] = list[ExampleJson](examples)
    scored: QualityRow = {**row, **_figures(task, worst, rule)}
    return scored


def _row(task: Task, checks: Sequence[Check], details: dict[str, str], notices: Sequence[str]) -> ResultRow:
    """Return what every result has: the verdict that its worst check gives, and the message."""
    failed = [check for check in checks if check.verdict == "fail"]
    undecided = [check for check in checks if check.verdict == "inconclusive"]
    verdict: Verdict = "fail" if failed else "inconclusive" if undecided else "pass"
    shown = failed or undecided or checks
    lines = [f"{task.name}: {check.message}" for check in shown]
    if verdict != "pass":
        is_for_review = any(check.review for check in shown) and all(check.review for check in failed)
        causes_first = sorted(shown, key=lambda check: (check.gate != "comparable", not check.review))
        remedy = next((check.remedy for check in causes_first if check.remedy), "")
        details = details | {"review": REVIEW if is_for_review else "", "next": remedy}
        if any(not check.review for check in failed):
            details["next"] = "mend the model or, to accept this, make the new log the old one"
        lines += [f"  {label:<9} {text}" for label, text in details.items() if text]
    return {
        "id": f"{task.name}::quality[{VARIANT}]",
        "suite": task.name,
        "kind": "quality",
        "variant": VARIANT,
        "strategy": None,
        "mode": "alone",
        "file": str(task.file.resolve()),
        "verdict": verdict,
        "message": "\n".join(lines),
        "checks": [check.to_json() for check in checks],
        "notices": list(notices),
        "data": None,
        "sparsity": None,
        "baseline": None,
        "store": False,
        "to_accept": False,
    }


def _shown_move(example: WorstExample, style: units.Style) -> str:
    before, after = (units.score(score, style, digits=2) for score in (example["before"], example["after"]))
    return f"{example['id']} ({before} -> {after})"


def _examples(task: PairedTask, metric: str) -> list[WorstExample]:
    """Return a line for each row whose score on that metric changed, the worst first."""
    examples: list[WorstExample] = []
    for (old, new), before, after in moved(task.scores[metric]):
        asked, target, output = new.texts
        examples.append(
            {
                "id": new.id,
                "key": new.id,
                "input": asked,
                "references": [target],
                "dense": output,
                "pruned": output,
                "stored": old.texts[2],
                "scores": {metric: {"dense": after, "pruned": after}},
                "metric": metric,
                "since": "baseline",
                "before": before,
                "after": after,
            }
        )
    return examples


def _figures(task: PairedTask, worst: list[WorstExample], rule: Rule) -> QualityFigures:
    metrics = {name: _summary(scores) for name, scores in task.scores.items()}
    name, first = next(iter(task.scores.items()))
    return {
        "metrics": metrics,
        "tracked": {
            "title": name,
            "value": fmean(first.new.score),
            "baseline": fmean(first.old.score),
            "tolerance": rule.max_drop,
        },
        "held_to": metrics[name].pop("held_to"),
        "change": metrics[name].pop("change"),
        "since_baseline": {
            "compared": len(first.pairs),
            "outputs_changed": first.new.changed_since(first.old),
            "added": task.new_count - len(task.pairs) - task.changed,
            "changed": task.changed,
            "removed": max(0, task.old_count - len(task.pairs) - task.changed),
        },
        "worst": worst,
        "looks": [len(task.pairs)],
        "flags": [],
        "limits": {},
        "losses": {},
        "defects": {},
        "slices": {},
        "cost": {},
        "shots_dropped": 0,
        "majority": None,
        "chance": None,
        "agreement": None,
        "length_ratio": None,
        "inputs_cut": None,
        "unknown_tokens": None,
    }


def _summary(scores: PairedScores) -> MetricSummary:
    metric = scores.metric
    summary = summaries.of_metric(Measurement((metric,), [], scores.new, None, Losses(), "alone"))
    sides = (scores.old, scores.new) if metric.error_rate else (scores.new, scores.old)
    summary["change"] = intervals.difference(*(side.score for side in sides))(1).to_json()
    baseline = metric.flipped(fmean(scores.old.score))
    summary["held_to"] = {"baseline": baseline, "examples": len(scores.pairs), "floor": None}
    return summary
