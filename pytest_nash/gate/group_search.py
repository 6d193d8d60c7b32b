"""Finding the groups of rows that fell clearly more than the rest. It explains a verdict, and changes none."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.measurement import MetricRows
from pytest_nash.suite.traits import Trait

FALSE_NAMING = 0.01  # the chance of naming any group, if the falls have nothing to do with the groups
SHUFFLES = 499
MIN_ROWS = 5  # in a group, and outside it
MIN_RATIO = 2  # a named group lost at least this many times the share of its score that the rest lost
MAX_OVERLAP = 0.75  # the share of the smaller of two named groups that may be in the other
MAX_GROUPS = 3
TIE = 1 - 1e-9  # a statistic that reaches this share of another counts as equal to it, to allow for rounding

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Move:
    """The mean gated score of some rows, in the baseline and now."""

    rows: int
    before: float
    after: float


@dataclass(frozen=True)
class Group:
    name: str
    members: Mask  # [rows]


@dataclass(frozen=True)
class PairedScores:
    """One model's scores on the same rows, in the baseline and now."""

    metric: MetricScale
    before: MetricRows
    after: MetricRows

    def move(self, members: Mask) -> Move:
        """Return the move of the rows in `members`. A corpus metric is computed on those rows alone."""
        rows = np.flatnonzero(members).tolist()
        before = self.before.at(rows, self.metric)
        after = self.after.at(rows, self.metric)
        return Move(len(rows), fmean(before.score), fmean(after.score))


def fallen_groups(traits: Sequence[Trait], scores: PairedScores, tolerance: float) -> list[Group]:
    """Return the groups that fell by more than `tolerance`, and clearly more than the rest, the clearest first.

    A group that is found is set aside, and the next must stand out among the rows that are left. So a group is not
    named for merely sharing rows with a broken one.
    """
    named: list[Group] = []
    left = np.ones(len(scores.before.score), dtype=bool)
    for _ in range(MAX_GROUPS):
        group = _clearest(traits, scores, left, tolerance)
        if group is None:
            break
        if not any(_overlap(group, earlier) > MAX_OVERLAP for earlier in named):
            named.append(group)
        left &= ~group.members
    return named


class _GroupSums:
    """Sums a figure of some rows over every group of every trait."""

    def __init__(self, traits: Sequence[Trait], rows: Mask) -> None:
        self._traits = [(trait.levels[rows], trait.groups.astype(float)) for trait in traits]

    def __call__(self, values: Floats) -> Floats:
        sums = [groups @ np.bincount(levels, values, groups.shape[1]) for levels, groups in self._traits]
        return np.concatenate(sums)


def _clearest(traits: Sequence[Trait], scores: PairedScores, left: Mask, tolerance: float) -> Group | None:
    """Return the group whose fall stands out most among the rows that are `left`, unless chance may explain it."""
    before = np.array(scores.before.score)[left]
    falls = before - np.array(scores.after.score)[left]
    if not traits or falls.max() <= tolerance:
        return None
    sums = _GroupSums(traits, left)
    sizes = sums(np.ones(len(falls)))
    other_sizes = len(falls) - sizes
    is_large_enough = np.minimum(sizes, other_sizes) >= MIN_ROWS
    sizes = np.maximum(sizes, 1)
    other_sizes = np.maximum(other_sizes, 1)

    # A group's sum of excess falls, times its weight, is its z score but for a factor that all groups share.
    weights = is_large_enough / np.sqrt(sizes * other_sizes)
    excess = _excess(falls, before)
    group_falls = sums(falls)
    group_scores = sums(before)
    group_means = (group_scores / sizes, group_falls / sizes)
    other_means = ((before.sum() - group_scores) / other_sizes, (falls.sum() - group_falls) / other_sizes)
    fell_enough = _fell_enough(group_means, other_means, tolerance)
    statistics = np.where(fell_enough, weights * sums(excess), 0)
    largest = statistics.max()
    if largest <= 0 or _chance_explains(largest, excess, sums, weights):
        return None

    places = [(trait, number) for trait in traits for number in range(len(trait.names))]
    trait, number = places[np.argmax(statistics >= TIE * largest)]  # of equal groups, the first trait's
    group = Group(trait.names[number], trait.members(number))
    if scores.metric.aggregate and not _corpus_score_fell_enough(group, scores, left, tolerance):
        return None
    return group


def _excess(falls: Floats, before: Floats) -> Floats:
    """Return each row's fall, less what it would be if all rows had lost the same share of their score."""
    if before.min() >= 0 and before.sum() > 0:
        return falls - before * float(falls.sum() / before.sum())
    return falls - float(falls.mean())


def _fell_enough(group: tuple[Floats, Floats], rest: tuple[Floats, Floats], tolerance: float) -> Mask:
    """Tell for each group whether its fall is large enough to name. Each pair is (baseline score, fall).

    Falls are compared as shares of the score, as even damage takes the most from the rows that scored best.
    """
    score, fall = group
    other_score, other_fall = rest
    have_shares = (score > 0) & (other_score > 0)
    lost_larger_share = fall * other_score >= MIN_RATIO * other_fall * score
    lost_more = np.where(have_shares, lost_larger_share, fall >= MIN_RATIO * other_fall)
    return (fall > tolerance) & lost_more


def _corpus_score_fell_enough(group: Group, scores: PairedScores, left: Mask, tolerance: float) -> bool:
    """Check a group's fall on its own corpus score, as the rows' pseudo-values give more weight to long rows."""

    def score_and_fall(members: Mask) -> tuple[Floats, Floats]:
        move = scores.move(left & members)
        return np.array([move.before]), np.array([move.before - move.after])

    inside = score_and_fall(group.members)
    outside = score_and_fall(~group.members)
    return bool(_fell_enough(inside, outside, tolerance)[0])


def _chance_explains(largest: float, excess: Floats, sums: _GroupSums, weights: Floats) -> bool:
    """Tell whether shuffling the falls among the rows too often gives some group a statistic this large.

    It stops as soon as the answer is yes, which takes few shuffles if no group stands out.
    """
    generator = np.random.default_rng(0)
    as_large = 1  # the real order counts as one shuffle
    for _ in range(SHUFFLES):
        statistics = weights * sums(generator.permutation(excess))
        if statistics.max() >= TIE * largest:
            as_large += 1
        if as_large > FALSE_NAMING * (SHUFFLES + 1):
            return True
    return False


def _overlap(one: Group, other: Group) -> float:
    """Return the share of the smaller group's rows that the larger group has too."""
    shared = np.count_nonzero(one.members & other.members)
    return float(shared / min(np.count_nonzero(one.members), np.count_nonzero(other.members)))
