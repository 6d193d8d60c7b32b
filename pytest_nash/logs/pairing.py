"""Putting two logs side by side: task with task, and question with question."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.measurement import MetricRows, Scores
from pytest_nash.logs import records
from pytest_nash.logs.records import Row, Task

Pair = tuple[Row, Row]  # the old row and the new
# With a larger share of repeated questions, the repeats of each count as one row.
# Below it they stay rows of their own, so that the scores are the tool's.
MAX_REPEATED_SHARE = 0.05
MAX_NAMED = 3


@dataclass(frozen=True)
class PairedScores:
    """Two logs' scores on one metric, on the rows that both have scored."""

    metric: MetricScale
    pairs: list[Pair]
    old: Scores
    new: Scores
    unscored: int  # the paired rows that only the old log has a score for
    unscored_before: int = 0  # and those that only the new one has


@dataclass
class PairedTask:
    old: Task
    new: Task
    pairs: list[Pair]
    old_count: int  # of its rows, once any repeats count as one
    new_count: int
    changed: int  # the rows that both logs have, with another question or target
    scores: dict[str, PairedScores] = field(default_factory=dict)  # by metric
    incomparable: dict[str, str] = field(default_factory=dict)  # why each of the old log's other metrics is
    notices: list[str] = field(default_factory=list)


def tasks(old: Sequence[Task], new: Sequence[Task]) -> tuple[list[tuple[Task, Task]], list[Task], list[Task]]:
    """Return the pairs of tasks, and the tasks that only the old log and only the new log has.

    Tasks are matched by name. Those left are matched by each of their aliases in turn, where that is unambiguous.
    """
    matched: list[tuple[Task, Task]] = []
    levels = max(len(task.aliases) for task in old)
    keys: list[Callable[[Task], object]] = [lambda task: task.full_name or task.name, lambda task: task.name]
    keys += [partial(_alias, level) for level in range(levels)]
    if levels:  # the names are then of settings, which may all have changed
        keys.append(lambda task: "the last one")
    for key in keys:
        old_by_key, new_by_key = (_unique(side, key) for side in (old, new))
        found = [(old_by_key[each], task) for each, task in new_by_key.items() if each in old_by_key]
        matched += found
        taken = {id(task) for pair in found for task in pair}
        old, new = ([task for task in side if id(task) not in taken] for side in (old, new))
    return matched, list(old), list(new)


def _alias(level: int, task: Task) -> str:
    return task.aliases[level]


def _unique(side: Sequence[Task], key: Callable[[Task], object]) -> dict[object, Task]:
    counts = Counter(key(task) for task in side)
    return {key(task): task for task in side if counts[key(task)] == 1}


def rows(old: Task, new: Task) -> PairedTask:
    """Pair the rows that have one question and one target, whatever their order and ids."""
    notices = list(dict.fromkeys(old.notices + new.notices))
    old_groups, new_groups = _by_content(old), _by_content(new)
    repeated = len(new.rows) - len({(row.question, row.target, row.setting) for row in new.rows})
    # If every row has one input, its questions are in what a log does not show, such as a sandbox's files.
    if repeated > MAX_REPEATED_SHARE * len(new.rows) and len(new_groups) > 1:
        notices.append(f"{repeated:,} rows repeat a question, and the repeats of each count as one row")
        for groups in (old_groups, new_groups):
            groups.update({content: _merged(group) for content, group in groups.items()})
    pairs: list[Pair] = []
    only_new: list[Row] = []
    only_old: list[Row] = []
    for content, new_rows in new_groups.items():
        old_rows = old_groups.pop(content, [])
        if len(new_rows) == len(old_rows) == 1:
            pairs.append((old_rows[0], new_rows[0]))
            continue
        old_rows, new_rows = (sorted(side, key=lambda row: row.id) for side in (old_rows, new_rows))
        pairs += zip(old_rows, new_rows, strict=False)
        only_new += new_rows[len(old_rows) :]
        only_old += old_rows[len(new_rows) :]
    only_old += [row for group in old_groups.values() for row in group]

    edited, removed, added = _differences(only_old, only_new)
    if removed and new.shortfall:
        raise NashError(f"{new.file} lacks rows that the old log has: {new.shortfall}. Run all of it.")
    unpaired = {"have another question or target": edited, "are only in the old log": removed, "are new": added}
    notices += [
        f"{len(found):,} row(s) {what}, and are left out: {_named(found)}" for what, found in unpaired.items() if found
    ]
    paired = PairedTask(old, new, pairs, len(pairs) + len(only_old), len(pairs) + len(only_new), len(edited))
    paired.notices = notices
    _add_scores(paired)
    return paired


def _by_content(task: Task) -> dict[tuple[int, int], list[Row]]:
    groups = defaultdict(list)
    for row in task.rows:
        groups[row.question, row.target].append(row)
    return groups


def _merged(group: Sequence[Row]) -> list[Row]:
    by_setting = defaultdict(list)
    for row in sorted(group, key=lambda row: row.id):
        by_setting[row.setting].append(row)
    return [records.merged(repeats) for repeats in by_setting.values()]


def _differences(only_old: Sequence[Row], only_new: Sequence[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """Sort the unpaired rows into the edited, the removed and the added. An edited row keeps its id or its question."""

    def names(side: Sequence[Row]) -> set[object]:
        return {name for row in side for name in (row.id, row.question)}

    old_names, new_names = names(only_old), names(only_new)
    edited = [row for row in only_new if not old_names.isdisjoint((row.id, row.question))]
    removed = [row for row in only_old if new_names.isdisjoint((row.id, row.question))]
    added = [row for row in only_new if old_names.isdisjoint((row.id, row.question))]
    return edited, removed, added


def _named(found: Sequence[Row]) -> str:
    more = ", ..." if len(found) > MAX_NAMED else ""
    return ", ".join(row.id for row in found[:MAX_NAMED]) + more


def _add_scores(paired: PairedTask) -> None:
    old, new = paired.old, paired.new
    for name in old.metrics:
        if name not in new.metrics:
            paired.incomparable[name] = new.left_out.get(name, "the new log does not have it")
        elif old.definitions.get(name) != new.definitions.get(name):
            paired.incomparable[name] = "its settings have changed"
        else:
            scores = _paired_scores(paired.pairs, name, new.metrics[name])
            if scores:
                paired.scores[name] = scores
            elif paired.pairs:
                paired.incomparable[name] = "no row has it in both logs"
    unscored = {
        "old": max((scores.unscored_before for scores in paired.scores.values()), default=0),
        "new": max((scores.unscored for scores in paired.scores.values()), default=0),
    }
    paired.notices += [
        f"{count:,} row(s) have no score in the {side} log, as after an error, and are left out"
        for side, count in unscored.items()
        if count
    ]
    paired.notices += _left_out_notices(old.left_out | new.left_out)
    only_new = [name for name in new.metrics if name not in old.metrics and name not in old.left_out]
    if only_new:
        paired.notices.append(f"left out {', '.join(only_new)}, which the old log does not have")


def _left_out_notices(reasons: dict[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        yield f"left out {', '.join(name for name in reasons if reasons[name] == reason)}: {reason}"


def _paired_scores(pairs: Sequence[Pair], name: str, metric: MetricScale) -> PairedScores | None:
    scored_before = [pair for pair in pairs if name in pair[0].scores]
    scored = [pair for pair in scored_before if name in pair[1].scores]
    if not scored:
        return None

    def side(place: int) -> Scores:
        values = [pair[place].scores[name] for pair in scored]
        if metric.aggregate:
            by_row = MetricRows.of(metric, values)
        else:
            by_row = MetricRows([1 - value for value in values] if metric.error_rate else values)
        return Scores({name: by_row}, tokens=[], defects={}, outputs=[str(pair[place].output) for pair in scored])

    scored_now = sum(name in new.scores for _, new in pairs)
    return PairedScores(metric, scored, side(0), side(1), len(scored_before) - len(scored), scored_now - len(scored))
