"""The absolute limits, from a suite file to every report."""

import json
import re

import pytest

import pytest_nash
from pytest_nash.hardware import latency
from tests import scripted as backend
from tests import tiny
from tests.project import jsonl

LIMITS = "gates: {min_score: 0.9, max_p95_latency: 250ms, min_throughput: 4}"


@pytest.fixture
def timed(scripted, monkeypatch):
    """A model alone on 200 rows. Its time for a row is `timed(row's number)`."""
    spent, cost = [0.0], {"of": lambda row: 0.1}

    def model(text):
        spent[0] += cost["of"](int(text.split()[0]))
        return text

    def seconds(work, device):
        start = spent[0]
        work()
        return spent[0] - start

    monkeypatch.setattr(latency, "seconds", seconds)
    texts = [f"{row} {text}" for row, text in enumerate(tiny.texts(200))]
    scripted.write("suites/validation.jsonl", jsonl({"text": text, "target": text} for text in texts))
    scripted.models["dense"], scripted.options[-1] = model, "--nash-method=none"
    scripted.suite(LIMITS)
    return cost


def test_they_show_in_every_report(scripted, timed):
    run = scripted.run("--junitxml=junit.xml", "--nash-update")
    assert re.search(r"toy +max_p95_latency +0.250 s +0.100 s .* pass", run.text)
    assert re.search(r"toy +min_throughput +4 rows/s +10 rows/s .* pass", run.text)
    assert re.search(r"toy +min_score +0.900 +1.000 +0.981 to 1.000 +pass", run.text)
    for file in ("report/summary.md", "report/report.html", "report/results.json", "junit.xml"):
        text = (scripted.path / file).read_text().replace("\\_", "_")
        assert all(key in text for key in ("min_score", "max_p95_latency", "min_throughput"))
    result = pytest_nash.evaluate(
        "script:dense", "suites/toy.yaml", method="none", speed=True, plugins=[backend], cache="cache"
    )
    figures = result.p95_latency.high, result.throughput.low, result.latency.value
    assert (figures, result.speedup, result.memory) == (pytest.approx((0.1, 10, 0.1)), None, None)


def test_one_slow_input_in_ten_fails_the_tail_and_updating_does_not_waive_it(scripted, timed):
    timed["of"] = lambda row: 1.0 if row % 10 == 3 else 0.1
    [result] = scripted.speed("--nash-update").results
    assert (result["verdict"], result["limits"]["min_throughput"]["verdict"], scripted.baselines()) == (
        "fail",
        "pass",
        {},
    )
    assert re.match(
        r"toy: p95 latency over \d+ calls is 1.000 s \(95% .*; max_p95_latency is 0.250 s\)", result["message"]
    )


def test_a_limit_needs_no_baseline_in_strict_mode(scripted, timed):
    assert scripted.speed("--nash-strict").verdicts == ["pass"]
    timed["of"] = lambda row: 0.3
    assert "throughput at batch 1 is 3.33 rows/s" in scripted.speed("--nash-strict").text


def test_min_score_is_the_second_models(scripted):
    scripted.suite("gates: {min_score: 90%}")
    scripted.models["candidate"] = lambda text: text.split()[0]
    [result] = scripted.quality("--nash-update").results
    assert (result["verdict"], "min_score is 0.900" in result["message"]) == ("fail", True)


def test_memory_is_the_models_peak_on_its_longest_inputs(project):
    weights = sum(weight.nbytes for weight in tiny.model("flan-t5").parameters())
    for limit, verdict in ((weights, "fail"), (2 * weights, "pass")):
        project.suite(f"gates: {{max_memory: {limit}B}}")
        assert project.speed("--nash-method=none").results[0]["limits"]["max_memory"]["verdict"] == verdict


def test_memory_that_cannot_be_seen_passes_nothing(scripted, timed):
    scripted.suite("gates: {max_memory: 2GB}")
    run = scripted.speed("--nash-strict")
    assert (run.code, run.verdicts, "cannot be seen from here" in run.text) == (1, ["fail"], True)
    assert json.dumps(run.results, allow_nan=False)


@pytest.mark.parametrize(
    ("keys", "message"), [("max_memory: 2", "give a size with its unit"), ("min_score: 35", "less than or equal to 1")]
)
def test_a_limit_in_an_unknown_unit_is_refused(scripted, keys, message):
    scripted.suite(f"gates: {{{keys}}}")
    assert message in scripted.run().text
