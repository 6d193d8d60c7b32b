"""A search holds each further gated metric to `--keep`."""

from dataclasses import replace
from unittest.mock import Mock

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.looks import Look
from pytest_nash.gate.measurement import Losses, Measurement, MetricRows, Scores
from pytest_nash.search import pages, plan, searcher
from pytest_nash.search.record import Form, OtherMetric, Search, Trial, resumed
from pytest_nash.suite.loader import load_suite
from tests.project import SUITE


def trial(speed, other):
    others = (OtherMetric("toy", "rouge2", Estimate(other, 0.5, other + 0.01)),)
    speedup = Estimate(speed, speed, speed)
    kept = Estimate(1, 0.99, 1)
    return Trial(Form("ctranslate2", "int8"), speedup=speedup, retention=kept, outlook=0.99, other_metrics=others)


def test_a_faster_trial_is_held_back_by_another_metrics_estimate():
    trials = [trial(3, 0.9), trial(2, 0.97)]
    assert plan.choice(trials, 0.97) == 1
    assert pages.progress(trials[0], 0.97).endswith("held back by rouge2 on toy, of which it keeps 90.0%")


def test_the_next_gain_is_planned_for_the_metric_that_falls_most():
    gains = [plan.next_gain([replace(trial(3, other), gain=1.5)], 0.9, "quick", 9) for other in (0.92, 1)]
    assert gains[0] < gains[1]


def test_a_record_with_other_metrics_resumes(tmp_path):
    fresh = Search("inputs", "model", 0.97, "cpu")
    record = replace(fresh, trials=[trial(3, 0.9)])
    record.write(tmp_path)
    assert resumed(tmp_path, fresh) == record


def scores(second):
    metrics = {"rougeL": MetricRows([1.0] * 100), "accuracy": MetricRows(second)}
    return Scores(metrics, [1] * 100, {}, [str(score) for score in second])


def test_the_confirmation_fails_on_another_metric_and_names_it(tmp_path):
    (tmp_path / "toy.yaml").write_text(SUITE.replace("[rougeL]", "[rougeL, accuracy]"))
    metrics = (MetricScale("rougeL"), MetricScale("accuracy"))
    keys = [str(row) for row in range(100)]
    run = Measurement(metrics, keys, scores([1.0] * 70 + [0.0] * 30), scores([1.0] * 100), Losses())
    meter = Mock(notices=[], quality=Mock(return_value=(Look(run, {}), [])), must_pass=Mock(return_value=None))
    meter.score_limits.return_value, meter.serving_limits.return_value = [], []
    found = searcher._confirm(load_suite(tmp_path / "toy.yaml"), Mock(), meter, 0.8, tmp_path)
    assert (found.verdict, found.message) == ("fail", "retention of accuracy is 70.0% (--keep is 80.0%)")
    record = Search("", "model", 0.8, "cpu", trials=[trial(2, 1)], choice=0, confirmations=[found], verdict="fail")
    assert "does not keep 80% of accuracy" in pages.headline(record)
