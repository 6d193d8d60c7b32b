import shutil

import nltk
import pytest

from pytest_nash.models import checkpoint
from tests.server import closed_url


@pytest.fixture
def offline(project):
    """The suite's own data is out of reach, and it has a sample."""
    (project.path / "suites/samples/toy").mkdir(parents=True)
    for file in project.path.glob("suites/*.jsonl"):
        shutil.move(file, project.path / "suites/samples/toy")
    project.suite(files=f"{{train: '{closed_url()}/t.jsonl', validation: '{closed_url()}/v.jsonl'}}")
    return project


def test_unreachable_data_falls_back_to_the_sample_loudly(offline):
    run = offline.quality("--sparsity=0")
    assert (run.code, run.results[0]["data"]["source"]) == (0, "sample")
    assert run.results[0]["baseline"]["content"]["signature"]["data"] == "sample"
    assert "note: toy: ran on its bundled sample" in run.text


@pytest.mark.parametrize("option", ["--nash-strict", "--nash-data=hub"])
def test_there_is_no_fallback_when_real_data_is_required(offline, option):
    run = offline.quality(option)
    assert (run.code, run.verdicts) == (1, ["error"])
    assert "--nash-data=sample" in run.text


@pytest.mark.parametrize(("data", "source"), [("sample", "sample"), ("suites/samples", "dir")])
def test_strict_mode_takes_data_that_is_asked_for_by_name(offline, data, source):
    run = offline.quality("--nash-strict", "--nash-update", "--sparsity=0", f"--nash-data={data}")
    assert (run.code, run.results[0]["data"]["source"]) == (0, source)


@pytest.fixture
def no_wordnet(project, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [])
    monkeypatch.setenv("WNSEARCHDIR", str(project.path))
    project.suite(metrics="[meteor]")
    return project


def test_meteor_without_wordnet_has_another_name(no_wordnet):
    run = no_wordnet.quality("--sparsity=0")
    assert list(run.results[0]["metrics"]) == ["meteor-nosyn"]
    assert run.results[0]["baseline"]["content"]["signature"]["metric"] == "meteor-nosyn"
    assert "no WordNet was found" in run.text


def test_strict_mode_misses_wordnet_before_any_model_loads(no_wordnet, monkeypatch):
    monkeypatch.delattr(checkpoint, "load")
    run = no_wordnet.quality("--nash-strict")
    assert run.verdicts == ["error"]
    assert "toy: METEOR needs WordNet" in run.text
