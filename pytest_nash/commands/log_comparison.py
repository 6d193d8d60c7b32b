"""The work of `nash compare` on other tools' logs, and on anything under `--max-drop`: what it prints and writes."""

import gc
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_nash.commands.comparison import HEADER, Cells, labelled, paired_cells
from pytest_nash.core import units
from pytest_nash.core.check import CheckJson
from pytest_nash.core.errors import NashError
from pytest_nash.gate import baselines
from pytest_nash.logs import results, verdicts
from pytest_nash.logs.comparison import Comparison, Selection
from pytest_nash.logs.finding import Side
from pytest_nash.logs.pairing import PairedTask
from pytest_nash.logs.verdicts import Rule
from pytest_nash.report import files, github, junit, table
from pytest_nash.report.run import Run


def read(old: Side, new: Side, selection: Selection) -> Comparison:
    if old.tool != new.tool:
        raise NashError(f"{old.path} is from {old.tool}, and {new.path} from {new.tool}. Give two logs of one tool.")
    if old.path.resolve() == new.path.resolve() and old.model == new.model:
        raise NashError(f"Both sides are {old.path}, which cannot differ from itself. Give each run a path of its own.")
    gc.disable()  # the rows hold no cycles, and searching them for some takes a fifth of the time
    try:
        return Comparison.of(old.read(), new.read(), selection)
    finally:
        gc.enable()


def judge(comparison: Comparison, max_drop: float, strict: bool) -> Run:
    shares = [name for task in comparison.tasks for name, scores in task.scores.items() if verdicts.is_share(scores)]
    if max_drop >= 1 and shares:
        raise NashError(
            f"--max-drop={max_drop:g} allows any fall of {shares[0]}. "
            f"For {max_drop:g} point(s) of 100, write {max_drop:g}%. To judge only scores on a larger scale, --skip it."
        )
    return results.run(comparison, Rule.of(comparison.tasks, max_drop, strict))


def write(run: Run, report: Path | None, junit_file: Path | None) -> None:
    if report:
        files.write_report(report, run)
    if junit_file:
        junit.write(junit_file, run)
    github.append_job_summary(run)


def lines(comparison: Comparison, run: Run | None, count: int) -> Iterator[str]:
    """Yield what changed, a table of the scores, and then the verdicts or each task's `count` most fallen rows."""
    changes = [baselines.differences(task.old.settings, task.new.settings) for task in comparison.tasks]
    changed = dict.fromkeys(text for of_task in changes for text in of_task.values())
    yield from (f"changed  {text}" for text in changed)
    if changed:
        yield ""
    tasks = [*comparison.tasks, *filter(None, [comparison.pooled])]
    checks = {result["suite"]: result["checks"] for result in run.results} if run else {}
    header = ("task", *HEADER[1:], "went wrong", "went right", "verdict" if run else "")
    yield from table.aligned(
        [header, *(line for task in tasks for line in _cells(task, checks.get(task.new.name, ())))]
    )
    yield ""
    if run:
        yield from table.notes(run.results)
        yield from (f"FAILED {result['message']}" for result in run.failed_results)
        yield run.headline
        return
    yield from (f"note: {task.new.name}: {notice}" for task in tasks for notice in task.notices)
    for task in comparison.tasks:
        yield from (f"not compared: {name} of {task.new.name} ({why})" for name, why in task.incomparable.items())
    for side, unmatched in (("old", comparison.only_old), ("new", comparison.only_new)):
        yield from (f"not compared: {task.name} (only in the {side} log)" for task in unmatched)
    for task in comparison.tasks:
        yield from _most_fallen(task, count)
    yield "\nFor a verdict and an exit code, add --max-drop=0.01, or the fall that you allow."


def _cells(task: PairedTask, checks: Sequence[CheckJson]) -> Iterator[Cells]:
    """Yield a line of the table for each metric. `checks` has one for each, and then any doubts about the task."""
    shown = [_verdict(check, checks[len(task.scores) :]) for check in checks] or [""] * len(task.scores)
    for (name, scores), verdict in zip(task.scores.items(), shown, strict=False):
        metric = scores.metric
        old, new = ([metric.flipped(score) for score in side.score] for side in (scores.old, scores.new))
        flips = [f"{count:,}" for count in verdicts.flipped(scores) or ()] or ["-", "-"]
        yield task.new.name, name, *paired_cells(old, new, metric.style), *flips, verdict


def _verdict(check: CheckJson, doubts: Sequence[CheckJson]) -> str:
    is_for_review = check["review"] or (doubts and check["verdict"] != "fail")
    return "for review" if is_for_review else check["verdict"]


def _most_fallen(task: PairedTask, count: int) -> Iterator[str]:
    for name, scores in list(task.scores.items())[:1]:
        for (old, new), before, after in results.moved(scores)[:count]:
            move = " -> ".join(units.score(score, scores.metric.style, digits=2) for score in (before, after))
            yield f"\n{task.new.name} {new.id}  {name} {move}"
            asked, target, output = new.texts
            for label, text in {"input": asked, "expected": target, "old": old.texts[2], "new": output}.items():
                yield labelled(label, text)
