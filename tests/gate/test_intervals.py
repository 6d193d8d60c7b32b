import numpy as np
import pytest
from scipy import stats

from pytest_nash.gate import intervals

# One row gained, seven lost.
NEW = [1] * 2 + [0] * 19
OLD = [1, 0] + [1] * 7 + [0] * 12


def likeliest_score(gained, lost, n, delta):
    """Tango's statistic, with the restricted estimate found numerically instead of in closed form."""
    lose = np.linspace(max(0, -delta) + 1e-9, (1 - delta) / 2 - 1e-9, 200_001)
    best = lose[
        np.argmax(
            gained * np.log(lose + delta) + lost * np.log(lose) + (n - gained - lost) * np.log(1 - 2 * lose - delta)
        )
    ]
    return (gained - lost - n * delta) / np.sqrt(n * (2 * best + delta * (1 - delta)))


def test_a_share_difference_ends_where_the_score_test_rejects():
    found = intervals.share_difference(NEW, OLD)
    assert [likeliest_score(1, 7, 21, end) for end in found.interval] == pytest.approx([1.96, -1.96], abs=1e-3)


def test_a_share_equals_scipys_wilson_interval():
    for right in (0, 7, 24):
        wanted = stats.binomtest(right, 24).proportion_ci(method="wilson")
        assert intervals.share([1] * right + [0] * (24 - right)).interval == pytest.approx(list(wanted), abs=1e-6)


def test_few_agreeing_rows_do_not_give_a_zero_width():
    same = [1, 0] * 5
    assert intervals.share_difference(same, same).low < -0.2
    assert intervals.share_ratio(same, same).low < 0.7


@pytest.mark.parametrize("new", [[0] * 9, [1] * 9, [1] + [0] * 8])
@pytest.mark.parametrize("old", [[1] * 9, [0] * 8 + [1]])
def test_extreme_tables_give_ordered_intervals(new, old):
    for found in (
        intervals.share_difference(new, old),
        intervals.share_ratio(new, old),
        intervals.mean_ratio(new, old),
    ):
        assert found.low <= found.value <= found.high


def test_score_intervals_cover_the_truth():
    cells = np.random.default_rng(0).choice(4, size=(600, 100), p=[0.25, 0.12, 0.05, 0.58])
    samples = [(list(row >= 2), list(row % 2 == 1)) for row in cells]
    for interval, truth in ((intervals.share_difference, -0.07), (intervals.share_ratio, 0.9)):
        found = [interval(list(map(int, new)), list(map(int, old))) for new, old in samples]
        assert 0.925 < np.mean([estimate.low <= truth <= estimate.high for estimate in found]) < 0.975


def test_the_bootstrap_is_paired_and_agrees_with_scipy():
    rng = np.random.default_rng(1)
    old = rng.random(200)
    new = old * 0.9 + rng.normal(0, 0.03, 200)
    for ours, statistic in (
        (intervals.mean_difference, lambda a, b, axis: (a - b).mean(axis)),
        (intervals.mean_ratio, lambda a, b, axis: a.mean(axis) / b.mean(axis)),
    ):
        wanted = stats.bootstrap(
            (new, old), statistic, paired=True, method="percentile", random_state=rng
        ).confidence_interval
        assert ours(list(new), list(old)).interval == pytest.approx(list(wanted), abs=1e-3)


def test_on_many_rows_the_interval_is_still_the_bootstraps(monkeypatch):
    rng = np.random.default_rng(0)
    old = rng.random(600)
    new = old * rng.lognormal(0, 0.3, 600)
    resampled = intervals.mean_ratio(new, old).interval
    monkeypatch.setattr(intervals, "MAX_RESAMPLED_ROWS", 500)
    assert intervals.mean_ratio(new, old).interval == pytest.approx(resampled, abs=0.003)
