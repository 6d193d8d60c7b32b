"""Metrics that are no mean over rows, and error rates."""

import numpy as np
import pytest
from scipy import stats

from pytest_nash.core.metric import MetricScale
from pytest_nash.gate import intervals

CONFTEST = """
from pytest_nash import Metric

def errors(output, references):
    wanted = references[0].split()
    return [sum(word not in output.split() for word in wanted), len(wanted)]

def pytest_nash_metrics():
    return {"missed": Metric("missed", errors, aggregate=lambda means: means[..., 0] / means[..., 1], error_rate=True)}
"""


def losing(share):
    """A model that copies its input, but writes nothing useful on that share of the rows."""
    return lambda text: "x" if int(text.split()[0]) % 10 < 10 * share else text


def test_an_interval_on_a_corpus_metric_agrees_with_resampling_its_statistics():
    rng = np.random.default_rng(0)
    words = rng.integers(3, 60, 400)
    new, old = (rng.binomial(words, rate) for rate in (0.14, 0.1))
    metric = MetricScale("wer", aggregate=lambda means: means[..., 0] / means[..., 1], error_rate=True)
    found = intervals.mean_difference(*(metric.gated_scores(np.stack([e, words], 1).tolist()) for e in (new, old)))

    def fall(new, old, words, axis):
        return (old.sum(axis) - new.sum(axis)) / words.sum(axis)

    wanted = stats.bootstrap((new, old, words), fall, paired=True, method="percentile", random_state=rng)
    assert found.value == pytest.approx(fall(new, old, words, 0))
    assert found.interval == pytest.approx(list(wanted.confidence_interval), abs=5e-4)


def test_an_error_rate_that_rises_is_red_and_is_shown_as_itself(scripted):
    scripted.write("conftest.py", CONFTEST)
    scripted.suite("slice_by: half\ngates: {max_length_increase: 1.5}", metrics="[missed]")
    scripted.models["candidate"] = losing(0.1)
    [stored] = scripted.quality("--nash-update").results
    rows = scripted.rows
    lost = sum(len(row["target"].split()) for row in rows[::10]) / sum(len(row["target"].split()) for row in rows)
    summary = stored["metrics"]["missed"]
    assert (summary["dense"], summary["pruned"], summary["retention"]) == pytest.approx((0, lost, 1 - lost))
    assert summary["pruned_interval"][0] < lost < summary["pruned_interval"][1]
    assert scripted.quality("--nash-strict").verdicts == ["pass"]

    scripted.models["candidate"] = losing(0.5)
    run = scripted.quality()
    assert (run.verdicts, run.results[0]["held_to"]["baseline"]) == (["fail"], pytest.approx(lost))
    assert f"missed rose from {lost:.3f}" in run.text
    assert (run.results[0]["worst"][0]["before"], run.results[0]["worst"][0]["after"]) == (0, 1)
    assert scripted.nash("accept", "report").exit_code == 0

    scripted.models["candidate"] = losing(0)
    assert "to 0.000. Store it with" in scripted.quality().text
