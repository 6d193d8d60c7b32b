"""Two logs, compared: the tasks that they share, what only one has, and the pooled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.logs import pairing, verdicts
from pytest_nash.logs.pairing import PairedTask
from pytest_nash.logs.records import Log, Task

MAX_ERROR_SHARE = 0.5  # of a task's calls, above which its run has failed


@dataclass(frozen=True)
class Selection:
    """What the user has said of the logs' tasks and metrics."""

    task: str | None = None  # the only one to compare
    skipped: Sequence[str] = ()  # patterns of tasks or metrics
    lower_is_better: Sequence[str] = ()  # patterns of metrics


@dataclass(frozen=True)
class Comparison:
    tasks: list[PairedTask]
    only_old: list[Task]
    only_new: list[Task]
    pooled: PairedTask | None  # all the tasks as one, with a metric for each pool

    @classmethod
    def of(cls, old: Log, new: Log, selection: Selection) -> "Comparison":
        _check_names(selection, [*old.tasks, *new.tasks])
        matched, only_old, only_new = pairing.tasks(old.tasks, new.tasks)
        matched = [pair for pair in matched if _is_selected(pair, selection)]
        only_old, only_new = (
            [task for task in side if _is_selected([task], selection)] for side in (only_old, only_new)
        )
        if not matched:
            names = [", ".join(task.name for task in log.tasks[:5]) for log in (old, new)]
            raise NashError(
                f"No task is left in both logs: one has {names[0]}, and the other {names[1]}. Run the same."
            )
        for task in (task for pair in matched for task in pair):
            _select_metrics(task, selection)
            if task.error_share > MAX_ERROR_SHARE:
                raise NashError(
                    f"{task.file}: {task.error_share:.0%} of the calls of {task.name} ended in an error. Run it again."
                )
        tasks = [pairing.rows(*pair) for pair in matched]
        if not any(task.pairs for task in tasks):
            raise NashError("No row has the same question and target in both logs. Run both models on the same rows.")
        if not any(task.scores for task in tasks):
            reasons = [f"{name}: {why}" for name, why in (tasks[0].new.left_out | tasks[0].incomparable).items()]
            why = f" ({'; '.join(reasons)})" if reasons else ""
            raise NashError(f"The logs have no score that can be compared{why}. Run both with a mean of rows' scores.")
        return cls(tasks, only_old, only_new, _pooled(tasks))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _check_names(selection: Selection, tasks: Sequence[Task]) -> None:
    """Raise for a name that neither log has, as a misspelt one would change nothing."""
    names = dict.fromkeys(task.name for task in tasks)
    metrics = dict.fromkeys(name for task in tasks for name in (*task.metrics, *task.left_out))
    if selection.task is not None and selection.task not in names:
        raise NashError(f"Neither log has a task '{selection.task}'. {suggest(selection.task, names)}")
    for patterns, known in ((selection.skipped, names | metrics), (selection.lower_is_better, metrics)):
        for pattern in patterns:
            if not any(_matches(name, [pattern]) for name in known):
                raise NashError(f"Neither log has '{pattern}'. {suggest(pattern, known)}")


def _is_selected(tasks: Sequence[Task], selection: Selection) -> bool:
    names = [task.name for task in tasks]
    return selection.task in (None, *names) and not any(_matches(name, selection.skipped) for name in names)


def _select_metrics(task: Task, selection: Selection) -> None:
    task.left_out = {name: why for name, why in task.left_out.items() if not _matches(name, selection.skipped)}
    for name, metric in list(task.metrics.items()):
        if _matches(name, selection.skipped):
            del task.metrics[name]
        elif _matches(name, selection.lower_is_better):
            task.metrics[name] = replace(metric, error_rate=True)


def _pooled(tasks: Sequence[PairedTask]) -> PairedTask | None:
    pools = verdicts.pools(tasks)
    if not pools:
        return None
    by_pool = {pool: verdicts.pooled(pool, parts) for pool, parts in pools.items()}
    parts, first = next(iter(pools.values())), next(iter(by_pool.values()))
    name = f"all {len(parts)} tasks" if len(parts) == len(tasks) else f"{len(parts)} of the tasks"
    task = Task(name, tasks[0].new.file)
    rows = len(first.pairs)
    notices = list(filter(None, [verdicts.pooled_notice(first)]))
    if rows < sum(len(part.pairs) for part in parts):
        notices.append("a question that several tasks ask is one row, with their mean score")
    return PairedTask(task, task, first.pairs, rows, rows, 0, by_pool, notices=notices)
