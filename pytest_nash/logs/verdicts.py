"""The verdict on two logs, by the gate's own rule: on each task's metrics, and on all the tasks together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from pytest_nash.core import units
from pytest_nash.core.check import Check
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate import changes, intervals
from pytest_nash.gate.measurement import MetricRows, Scores
from pytest_nash.gate.pairing import MIN_SHARED
from pytest_nash.gate.quality_baseline import FALSE_ALARMS, PLAIN_CHANCE
from pytest_nash.gate.rules import TESTS_IN_A_RUN, critical, for_review
from pytest_nash.logs.pairing import Pair, PairedScores, PairedTask

GATE = "max_quality_drop"
POOLED_METRIC = "pooled"
POOLED_FALSE_ALARM = 0.0175  # the pooled test's chance of calling a fall real when there is none
# In a pool of this many tasks, each is judged as a suite's slice is, and the pooled test as its score.
MANY_TASKS = 5


@dataclass(frozen=True)
class Rule:
    """How the scores of one comparison are judged."""

    max_drop: float
    strict: bool  # a check for review fails
    tests: int = 1  # the tasks' metrics, which share the chance of a false alarm
    large_pools: frozenset[str] = frozenset()

    @classmethod
    def of(cls, tasks: Sequence[PairedTask], max_drop: float, strict: bool) -> "Rule":
        tests = sum(len(task.scores) for task in tasks)
        large_pools = frozenset(name for name, parts in pools(tasks).items() if len(parts) >= MANY_TASKS)
        return cls(max_drop, strict, tests, large_pools)

    @property
    def errors(self) -> float:
        """The fall of one task's score that noise may explain, in standard errors."""
        return critical(FALSE_ALARMS / 2 / max(TESTS_IN_A_RUN, self.tests))


def of_task(task: PairedTask, rule: Rule) -> list[Check]:
    """Return a check for each metric, and one for review for whatever could hide a fall."""
    slices = {name for name, pool in _pool_names(task) if pool in rule.large_pools}
    checks: list[Check] = []
    for name, scores in task.scores.items():
        check = of_scores(name, scores, rule, rule.errors, name in slices)
        checks.append(_as_further(check, scores, name) if checks else replace(check, metric=None))
    doubts = [Check("comparable", "inconclusive", message, remedy=remedy) for message, remedy in _doubts(task, rule)]
    return checks + [for_review(doubt, rule.strict) for doubt in doubts]


def _as_further(check: Check, scores: PairedScores, metric: str) -> Check:
    """Return the check of a metric after the first. If no row's score fell, having few rows is no cause for review."""
    if not check.review:
        return check
    if check.needs and all(new >= old for old, new in zip(scores.old.score, scores.new.score, strict=True)):
        return replace(check, verdict="inconclusive", review=False)
    return replace(check, remedy=f"{check.remedy}, or add --skip={metric}")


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
    if any(
        len(scores.pairs) < MIN_SHARED * (len(scores.pairs) + scores.unscored_before) for scores in task.scores.values()
    ):
        found.append(("most of the rows have no score in the old log", "run the old model again"))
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


def is_share(scores: PairedScores) -> bool:
    """Tell whether every score is from 0 to 1."""
    return all(0 <= min(side.score) <= max(side.score) <= 1 for side in (scores.old, scores.new))


def _pool_names(task: PairedTask) -> Iterator[tuple[str, str]]:
    """Yield each metric that is a mean of shares, with its pool: one for the first metrics, and one for each other."""
    for place, (name, scores) in enumerate(task.scores.items()):
        if scores.metric.aggregate is None and is_share(scores):
            yield name, f"{POOLED_METRIC} {name}" if place else POOLED_METRIC


def pools(tasks: Sequence[PairedTask]) -> dict[str, list[PairedScores]]:
    """Return the scores in each pool of two tasks or more, the first metrics' first."""
    found: dict[str, list[PairedScores]] = {POOLED_METRIC: []}
    for task in tasks:
        for name, pool in _pool_names(task):
            found.setdefault(pool, []).append(task.scores[name])
    return {pool: parts for pool, parts in found.items() if len(parts) > 1}


def pooled(pool: str, parts: Sequence[PairedScores]) -> PairedScores:
    """Return the rows of several tasks as those of one.

    A question that several tasks ask, as each of promptfoo's prompts does, is one row with their mean score.
    """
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
        return Scores({pool: MetricRows(values)}, tokens=[], defects={}, outputs=outputs)

    return PairedScores(MetricScale(pool), pairs, side("old"), side("new"), unscored=0)


def fall_chance(scores: PairedScores) -> float:
    """Return the chance of so large a fall if each row were as likely to rise: the one-sided p-value."""
    error = intervals.paired_error(scores.new.score, scores.old.score)
    if not error:
        return 1.0
    return NormalDist().cdf((fmean(scores.new.score) - fmean(scores.old.score)) / error)


def of_pool(name: str, scores: PairedScores, rule: Rule) -> Check:
    """Judge several tasks together. The pool of a further metric has only a single task's chance of a false alarm."""
    if name == POOLED_METRIC:
        return replace(of_scores("the pooled score", scores, rule, critical(POOLED_FALSE_ALARM)), metric=None)
    return _as_further(of_scores(name, scores, rule, rule.errors), scores, name.removeprefix(f"{POOLED_METRIC} "))


def pooled_notice(scores: PairedScores) -> str | None:
    """Say that the pooled score's fall is real, if it is, whether or not it is within the limit."""
    chance = fall_chance(scores)
    if chance >= POOLED_FALSE_ALARM:
        return None
    shown = f"p = {chance:.3f}" if chance >= 0.001 else "p < 0.001"
    return f"the fall over all tasks is more than noise ({shown}, one-sided)"
