"""The verdict on two logs, by the gate's own rule: on each task's metrics, and on all the tasks together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from pytest_nash.core import units
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.results import Check
from pytest_nash.gate import changes, intervals
from pytest_nash.gate.measurement import MetricRows, Scores
from pytest_nash.gate.pairing import MIN_SHARED
from pytest_nash.gate.quality_baseline import FALSE_ALARMS, PLAIN_CHANCE
from pytest_nash.gate.rules import TESTS_IN_A_RUN, critical, for_review
from pytest_nash.logs.pairing import Pair, PairedScores, PairedTask

GATE = "max_quality_drop"
POOLED_METRIC = "pooled"
POOLED_FALSE_ALARM = 0.0175  # the pooled test's chance of calling a fall real when there is none
# From this many tasks on, each is judged as a suite's slice is, and the pooled test as its score.
MANY_TASKS = 5


@dataclass(frozen=True)
class Rule:
    """How the scores of one comparison are judged."""

    max_drop: float
    strict: bool  # a check for review fails
    tests: int = 1  # the tasks' metrics, which share the chance of a false alarm
    has_many_tasks: bool = False

    @classmethod
    def of(cls, tasks: Sequence[PairedTask], max_drop: float, strict: bool) -> "Rule":
        tests = sum(len(task.scores) for task in tasks)
        return cls(max_drop, strict, tests, has_many_tasks=len(_poolable(tasks)) >= MANY_TASKS)

    @property
    def errors(self) -> float:
        """The fall of one task's score that noise may explain, in standard errors."""
        return critical(FALSE_ALARMS / 2 / max(TESTS_IN_A_RUN, self.tests))


def of_task(task: PairedTask, rule: Rule) -> list[Check]:
    """Return a check for each metric, and one for review for whatever could hide a fall."""
    is_slice = rule.has_many_tasks and bool(_poolable([task]))
    checks = [of_scores(name, scores, rule, rule.errors, is_slice) for name, scores in task.scores.items()]
    if task.scores:  # only a further metric is named in its check
        checks[0] = replace(checks[0], metric=None)
    doubts = [Check("comparable", "inconclusive", message, remedy=remedy) for message, remedy in _doubts(task, rule)]
    return checks + [for_review(doubt, rule.strict) for doubt in doubts]


def _doubts(task: PairedTask, rule: Rule) -> list[tuple[str, str]]:
    """Return each reason why the paired scores may not speak for the task, with its remedy."""
    found = []
    rows = max(task.old_count, task.new_count)
    if len(task.pairs) < MIN_SHARED * rows:
        message = f"only {len(task.pairs):,} of {rows:,} rows have the same question and target in both logs"
        found.append((message, "run both models on the same rows"))
    unscored = max((scores.unscored / len(task.pairs) for scores in task.scores.values()), default=0)
    lost = max(unscored, task.new.error_share - task.old.error_share)
    if lost > rule.max_drop:
        found.append((f"{lost:.1%} more of the new log's calls have no score, as after an error", "run them again"))
    for name, reason in task.incomparable.items():
        found.append((f"{name} cannot be compared: {reason}", f"run both alike, or add --skip={name}"))
    if not task.scores and not found:
        found.append(("it has no score that can be compared", f"add --skip={task.new.name}"))
    return found


def of_scores(name: str, scores: PairedScores, rule: Rule, errors: float, is_slice: bool = False) -> Check:
    """Judge one metric. `errors` is the fall that noise may explain, in standard errors."""
    metric = scores.metric
    rows = len(scores.new.score)
    change = changes.of_score(GATE, name, metric, scores.new, scores.old, rule.max_drop, errors)
    check = replace(change.check(rows), metric=name)
    flips = flipped(scores)
    if flips and any(flips):
        check = replace(check, message=f"{check.message}: {flips[0]:,} answer(s) went wrong, and {flips[1]:,} right")
    if 0 <= fmean(scores.old.score) <= rule.max_drop and not metric.error_rate and min(scores.old.score) >= 0:
        score = units.score(fmean(scores.old.score), metric.style)
        message = f"the old {name} is only {score}, so it cannot fall by more than --max-drop"
        return Check(GATE, "inconclusive", message, remedy="lower --max-drop", metric=name)
    if check.verdict != "inconclusive":
        return check
    more_rows = f"run about {check.needs:,} rows" if check.needs else "the estimate lies too near --max-drop to decide"
    check = replace(check, remedy=f"{more_rows}, or raise --max-drop" if check.needs else more_rows)
    if is_slice:
        plain_noise = change.noise * critical(PLAIN_CHANCE / rule.tests) / errors
        needs_review = replace(change, noise=plain_noise).check(rows).verdict == "fail"
    else:
        needs_review = change.needs_review(rows, repeats_itself=True)
    return for_review(check, rule.strict) if needs_review else check


def flipped(scores: PairedScores) -> tuple[int, int] | None:
    """Return how many rows went from right to wrong, and from wrong to right, or None unless all score 0 or 1."""
    if not intervals.is_binary(scores.old.score, scores.new.score):
        return None
    gained, lost = intervals.count_gained_and_lost(scores.new.score, scores.old.score)
    return lost, gained


def _poolable(tasks: Sequence[PairedTask]) -> list[PairedScores]:
    """Return each task's first metric, if that is a mean of scores from 0 to 1."""
    firsts = [next(iter(task.scores.values())) for task in tasks if task.scores]
    means = [scores for scores in firsts if scores.metric.aggregate is None]
    return [
        each for each in means if all(0 <= min(side.score) <= max(side.score) <= 1 for side in (each.old, each.new))
    ]


def pooled(tasks: Sequence[PairedTask]) -> tuple[PairedScores, int] | None:
    """Return the rows of all the tasks as one task, with the number of tasks, or None if there are fewer than two.

    A question that several tasks ask, as each of promptfoo's prompts does, is one row with their mean score.
    """
    parts = _poolable(tasks)
    if len(parts) < 2:
        return None
    places: dict[object, list[tuple[PairedScores, int]]] = defaultdict(list)
    for scores in parts:
        seen: set[int] = set()
        for row, (_, new) in enumerate(scores.pairs):
            is_repeat = new.question in seen  # which its own task has judged to be a row of its own
            places[(id(scores), row) if is_repeat else new.question].append((scores, row))
            seen.add(new.question)
    pairs: list[Pair] = [found[0][0].pairs[found[0][1]] for found in places.values()]

    def side(name: str) -> Scores:
        values = []
        outputs = []
        for found in places.values():
            values.append(sum(getattr(scores, name).score[row] for scores, row in found) / len(found))
            outputs.append("".join([getattr(scores, name).outputs[row] for scores, row in found]))
        return Scores({POOLED_METRIC: MetricRows(values)}, tokens=[], defects={}, outputs=outputs)

    return PairedScores(MetricScale(POOLED_METRIC), pairs, side("old"), side("new"), unscored=0), len(parts)


def fall_chance(scores: PairedScores) -> float:
    """Return the chance of so large a fall if each row were as likely to rise: the one-sided p-value."""
    error = intervals.paired_error(scores.new.score, scores.old.score)
    if not error:
        return 1.0
    return NormalDist().cdf((fmean(scores.new.score) - fmean(scores.old.score)) / error)


def of_pool(scores: PairedScores, rule: Rule) -> Check:
    """Judge all the tasks together."""
    return replace(of_scores("the pooled score", scores, rule, critical(POOLED_FALSE_ALARM)), metric=None)


def pooled_notice(scores: PairedScores) -> str | None:
    """Say that the pooled score's fall is real, if it is, whether or not it is within the limit."""
    chance = fall_chance(scores)
    if chance >= POOLED_FALSE_ALARM:
        return None
    shown = f"p = {chance:.3f}" if chance >= 0.001 else "p < 0.001"
    return f"the fall over all tasks is more than noise ({shown}, one-sided)"
