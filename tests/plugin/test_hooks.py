import json
import sys
from pathlib import Path

import pytest

from pytest_nash.pruning import custom

pytestmark = pytest.mark.shallow
METRIC = """
def first_word(output, references):
    return any(output.split()[:1] == text.split()[:1] for text in references)

def pytest_nash_metrics():
    return {"first-word": first_word}
"""
METHOD = """
def later_units(request):
    scores = request.importance()
    return request.spend({s: [[range(1, len(u) + 1) for u in layer] for layer in scores[s]] for s in scores})

def pytest_nash_methods():
    return {"later": later_units}
"""
STRATEGY = """
def pytest_nash_strategies():
    return {"twice": lambda prompt: f"{prompt.text} {prompt.row['text']}"}
"""


def shape(result):
    return json.loads(Path(result["model"]["folder"], "nash.json").read_text())["shape"]


@pytest.mark.shared_cache
def test_a_metric_is_gated_and_a_change_to_it_is_named(project):
    project.write("suites/conftest.py", METRIC)
    project.suite(metrics="[first-word, rougeL]")
    [result] = project.quality("--nash-update").results
    assert (result["metrics"]["first-word"]["dense"], result["verdict"]) == (1, "new")
    project.write("suites/conftest.py", METRIC.replace("return any", "return 0.5 * any"))
    run = project.quality("--import-mode=importlib", "-p", "no:cacheprovider")
    assert (run.verdicts, "metric_code" in run.text) == (["fail"], True)


def test_a_method_chooses_the_shape_and_is_asked_again_in_every_run(project):
    project.write("conftest.py", METHOD)
    first, second = (project.quality("--nash-method=later") for _ in range(2))
    [result] = second.results
    assert result["id"] == "suites/toy.yaml::quality[tiny-later-0.6]"
    assert result["sparsity"]["achieved"] == pytest.approx(0.6, abs=0.005)
    assert all(127 in layer["kept"][-1] for layer in shape(result)["encoder"] if layer["kept"][-1])
    assert ("pruning on" in first.text, "pruning on" in second.text, "ranking" in second.text) == (True, False, False)
    project.write("conftest.py", METHOD.replace("range(1, len(u) + 1)", "u"))
    assert shape(project.quality("--nash-method=later").results[0]) != shape(result)


def test_a_method_and_its_recovery_share_one_calibration(project, monkeypatch):
    calls, calibrate = [], custom.calibrate
    monkeypatch.setattr(custom, "calibrate", lambda *args: calls.append(1) or calibrate(*args))
    project.write("conftest.py", METHOD)
    assert project.quality("--nash-method=later").verdicts == ["new"]
    assert len(calls) == 1


def test_each_strategy_is_an_item_of_one_pruned_model(project):
    project.write("conftest.py", STRATEGY)
    project.suite("strategies: [zero-shot, twice]")
    run = project.quality("--nash-update")
    assert [result["variant"] for result in run.results] == ["tiny-nash-0.6", "tiny-nash-0.6-twice"]
    assert (run.text.count("pruning on"), len(project.baselines()), "toy twice" in run.text) == (1, 2, True)
    plain, twice = ((project.path / "report" / r["examples_file"]).read_text().splitlines()[0] for r in run.results)
    assert json.loads(twice)["input"].split() == json.loads(plain)["input"].split() * 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "it is a NoneType, not a pytest_nash.Shape"),
        ("return request.size.whole()", "chose a shape of sparsity 0.000, not 0.6"),
        ("return Shape([Layer(0, [[9], []])], [])", "distinct numbers from 0 to 3"),
        ("return request.spend({'encoder': [], 'decoder': []})", "give every head and neuron of the encoder a score"),
        ("request.model.lm_head.weight.zero_()", "changed the dense model"),
        ("return 1 / 0", "raised ZeroDivisionError at"),
    ],
)
def test_a_methods_fault_is_an_error_of_the_item(project, body, message):
    hook = 'def pytest_nash_methods():\n    return {"own": own}'
    project.write("conftest.py", f"from pytest_nash import Layer, Shape\ndef own(request):\n    {body}\n{hook}")
    run = project.quality("--nash-method=own")
    assert (run.verdicts, message in run.text, "Traceback" in run.text) == (["error"], True, False)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("{'own': lambda output, references: 42}", "gave 42 for"),
        ("{'own': lambda output, references: float('nan')}", "gave nan for"),
        ("{'../own': len}", "'../own' is no usable name"),
        ("['own']", "must return a dict"),
    ],
)
@pytest.mark.shared_cache
def test_a_bad_metric_never_passes(project, returned, message):
    project.write("conftest.py", f"def pytest_nash_metrics():\n    return {returned}")
    project.suite(metrics="[own]")
    run = project.quality("--sparsity=0")
    assert (run.code != 0, message in run.text) == (True, True)


def test_a_projects_metric_wins_over_a_built_in_one_and_clashes_with_another_plugins(scripted):
    hook = "def pytest_nash_metrics():\n    return {'rougeL': lambda output, references: 0.25}"
    scripted.write("conftest.py", hook)
    assert scripted.quality().results[0]["metrics"]["rougeL"]["pruned"] == 0.25
    scripted.write("suites/conftest.py", hook)
    run = scripted.quality()
    assert run.code != 0
    assert "two plugins register the metric 'rougeL'" in run.text


@pytest.mark.parametrize(("file", "name"), [("tools/own_hooks.py", "tools/own_hooks.py"), ("conftest.py", "conftest")])
def test_the_command_takes_a_plugin(project, monkeypatch, file, name):
    monkeypatch.syspath_prepend(project.path)  # so that the command's own change to it is undone
    monkeypatch.delitem(sys.modules, "conftest", raising=False)
    project.write(file, METHOD)
    options = ["suites", "--nash-model=tiny", "--nash-method=later", "--nash-cache=cache", "--nash-device=cpu"]
    assert "toy tiny-later-0.6" in project.nash("-p", name, "prune", *options).output
    assert "cannot be imported" in project.nash("-p", "absent", "prune", *options).output
