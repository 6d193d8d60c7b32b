"""Metrics that score a batch and see the examples, and a measurement of several metrics."""

import json
import re

import pytest

from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.measurement import Losses, Measurement, MetricRows, Scores
from tests.project import ROOT


def hook(body):
    return f"""\
from pytest_nash import Metric, RowScore

def scores(examples, outputs):
    {body}

def pytest_nash_metrics():
    return {{"own": Metric("own", batch_scores=scores)}}
"""


def test_the_metric_in_the_docs_reads_the_input(scripted):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    scripted.write("conftest.py", next(block for block in blocks if "batch_scores" in block))
    scripted.suite(metrics="[shorter]")
    scripted.models["candidate"] = lambda text: text[:-1] if int(text.split()[0]) < 10 else text
    summary = scripted.quality().results[0]["metrics"]["shorter"]
    assert summary["dense"] == 0
    assert summary["pruned"] == 0.25


def test_a_metric_sees_the_whole_row_and_explains_its_score(scripted):
    body = "return [RowScore([row.row['half']], f'one of {len(examples)}') for row in examples]"
    scripted.write("conftest.py", hook(body))
    scripted.suite(metrics="[own]")
    [result] = scripted.quality().results
    lines = (scripted.path / "report" / result["examples_file"]).read_text().splitlines()
    assert result["metrics"]["own"]["pruned"] == 0.5
    assert json.loads(lines[0])["explanations"] == {"own": "one of 40"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return []", "one RowScore for each output"),
        ("return [1.0] * len(outputs)", "one RowScore for each output"),
        ("return [RowScore([float('nan')])] * len(outputs)", "gave [nan] for"),
        ("raise KeyError('x')", "raised KeyError"),
    ],
)
def test_a_bad_batch_is_an_error_and_never_a_score(scripted, body, message):
    scripted.write("conftest.py", hook(body))
    scripted.suite(metrics="[own]")
    [result] = scripted.quality().results
    assert result["verdict"] == "error"
    assert message in result["message"]


def test_a_measurement_gives_any_of_its_metrics_on_any_rows():
    metrics = MetricScale("first"), MetricScale("second")
    scores = Scores({"first": MetricRows([0.1, 0.2]), "second": MetricRows([0.3, 0.4])}, [1, 2], {}, ["", ""])
    run = Measurement(metrics, ["a", "b"], scores, None, Losses(), "alone")
    assert run.only(["b"]).candidate.score == [0.2]
    assert run.only(["b"]).on(metrics[1]).candidate.score == [0.4]
    assert list(run.models) == ["pruned"]
