"""Models that come through the hook, and give less than a checkpoint does."""

import json
import re

import pytest

from pytest_nash import Likelihood, Model, ModelInfo, Output
from pytest_nash.hardware import latency
from pytest_nash.hardware.contention import Load
from tests import tiny
from tests.project import ROOT, jsonl


def gates(result):
    return {check["gate"]: check["verdict"] for check in result["checks"]}


def test_the_backend_in_the_docs_gets_both_verdicts(empty_project, clock):
    project, docs = empty_project, (ROOT / "docs/python.md").read_text()
    [example] = [block for block in re.findall(r"```python\n(.*?)```", docs, re.DOTALL) if "_backends" in block]
    assert len(example.splitlines()) <= 20
    project.write("conftest.py", example)
    sentences = [[f"{text}." for text in tiny.texts(4, seed)] for seed in range(40)]
    project.write(
        "suites/validation.jsonl", jsonl({"text": " ".join(row), "target": " ".join(row[:2])} for row in sentences)
    )
    project.suite(files="{validation: validation.jsonl}")

    def run(candidate, *options):
        return project.run(f"--nash-candidate={candidate}", "--nash-name=lead", *options, model="lead:3")

    assert run("lead:2", "--nash-update").verdicts == ["new", "new"]
    assert run("lead:2", "--nash-strict").verdicts == ["pass", "pass"]
    clock["pruned"] = 1
    worse = run("lead:1", "--nash-strict")
    assert (worse.code, worse.verdicts) == (1, ["fail", "fail"])
    assert "candidate_path lead:2 -> lead:1" in worse.text
    assert not (project.path / "cache/outputs").exists()
    assert project.nash("accept", "report").exit_code == 0
    assert "is no checkpoint" in project.nash("export", "report", "--out=out").output


class Likely(Model):
    def __init__(self, write):
        self._write = write

    def generate(self, inputs, decoding):
        return [self._write(entry.text) for entry in inputs]

    def loglikelihood(self, inputs, texts, decoding):
        return [[Likelihood(-2.0 * (1 + len(text.split())), text) for text in row] for row in texts]


def keeping(place):
    """A model that copies every second input and spoils the others, so that two such differ on all rows."""
    return lambda text: text if int(text.split()[0]) % 2 == place else f"{text.split()[0]} x"


@pytest.mark.parametrize(("kind", "verdict"), [(lambda script: script, "inconclusive"), (Likely, "pass")])
def test_missing_losses_settle_nothing(scripted, kind, verdict):
    scripted.models.update(dense=kind(str), candidate=kind(keeping(0)))
    scripted.quality("--nash-update")
    scripted.models["candidate"] = kind(keeping(1))
    [result] = scripted.quality().results
    assert gates(result)["max_quality_drop"] == verdict
    assert ("divergence" in gates(result), bool(result["losses"])) == (verdict == "pass",) * 2


def test_what_a_model_cannot_give_is_absent(scripted, clock):
    quality, speed = scripted.run().results
    assert (quality["inputs_cut"], quality["unknown_tokens"], speed["peak_memory_bytes"]) == (None, None, None)
    assert list(quality["defects"]) == ["empty", "looping"]
    assert not {"loss", "divergence"} & set(quality["baseline"]["content"]["columns"])
    assert "shorter outputs make it look faster" in speed["notices"][0]


def test_outputs_are_cached_under_a_fingerprint_and_a_location(scripted):
    calls = []
    for name in ("dense", "candidate", "other"):
        scripted.models[name] = Likely(lambda text, name=name: calls.append(name) or text)
        scripted.models[name].info = ModelInfo(fingerprint="one")
    for options in ([], [], ["--nash-candidate=script:other"]):
        scripted.quality(*options)
    assert (list(dict.fromkeys(calls)), len(calls)) == (["dense", "candidate", "other"], 3 * 40)


def test_a_model_in_another_process_is_not_its_own_disturbance(scripted, clock, monkeypatch):
    monkeypatch.setattr(latency, "cpu_load", lambda *_: Load("other processes were using the CPU"))
    scripted.models["candidate"] = Likely(str)
    scripted.models["candidate"].info = ModelInfo(in_process=False)
    [result] = scripted.speed("--nash-update").results
    assert (result["verdict"], result["flags"]) == ("new", ["not_checked"])


@pytest.mark.shallow
def test_a_checkpoint_and_a_hooks_model_can_meet(project, scripted, clock):
    project.suite()
    for dense, candidate in (("tiny", "script:candidate"), ("script:dense", "tiny")):
        quality, speed = scripted.run(f"--nash-model={dense}", f"--nash-candidate={candidate}", "--nash-update").results
        assert (quality["verdict"], speed["verdict"]) == ("new", "new")
        assert list(quality["losses"]) == ["reference"] * (candidate == "tiny")
    assert json.loads(next(iter(project.baselines().values())))["signature"]["backend"] == "script"


def changed(**methods):
    return type("Changed", (Likely,), methods)(str)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (changed(generate=lambda *_: ["one"]), "returned ['one']. It must return a list of 32 output(s)"),
        (changed(generate=lambda self, inputs, _: (entry.text for entry in inputs)), "It must return a list"),
        (lambda text: None, "It must return text"),
        (lambda text: Output(text, tokens=0), "at least one token"),
        (lambda text: 1 / 0, "the backend 'script' raised ZeroDivisionError at"),
        (changed(loglikelihood=lambda self, inputs, *_: [[Likelihood(float("nan"), "")] * 2] * len(inputs)), "finite"),
        (changed(batches=lambda *_: [[0]]), "each row number once"),
    ],
)
def test_a_backends_fault_is_an_error_and_never_a_score(scripted, model, message):
    scripted.models["candidate"] = model
    run = scripted.quality("--nash-update")
    assert (run.verdicts, scripted.baselines(), "Traceback" in run.text) == (["error"], {}, False)
    assert message in run.results[0]["message"]


def test_a_model_that_goes_silent_while_it_is_timed_is_an_error(scripted):
    answers = iter([["one"]] * 4)
    scripted.models["candidate"] = changed(generate=lambda *_: next(answers, []))
    assert scripted.speed().verdicts == ["error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--nash-model=scrip:dense"], "there is no backend 'scrip'. Did you mean 'script'?"),
        (["--nash-model=script:absent"], "the backend 'script' raised KeyError"),
        (["--nash-model=script:dense"], "script:dense cannot be pruned. Gate it as it is with --nash-method=none"),
    ],
)
def test_a_model_that_cannot_be_had_is_a_usage_error(scripted, options, message):
    scripted.options.remove("--nash-candidate=script:candidate")
    run = scripted.run(*options)
    assert (run.code, message in run.text) == (pytest.ExitCode.USAGE_ERROR, True)


def test_labels_need_likelihoods(scripted):
    scripted.write("suites/validation.jsonl", jsonl({"text": text, "target": 0} for text in tiny.texts(3)))
    scripted.suite("labels: [a, b]\nscoring: likelihood", metrics="[accuracy]")
    assert "needs a model that gives likelihoods" in scripted.quality().text
