import pytest

from pytest_nash.backends.transformers import generation
from tests import tiny
from tests.project import jsonl

pytestmark = pytest.mark.shallow


def test_a_second_run_neither_prunes_nor_generates(project, monkeypatch):
    first = project.quality()
    monkeypatch.delattr(generation, "batch_rows")
    second = project.quality()
    assert ("pruning on toy" in first.text, "pruning on toy" in second.text) == (True, False)
    assert second.results[0] | {"history": None} == first.results[0] | {"history": None}


def test_other_training_rows_or_decoding_prune_again(project):
    project.quality()
    project.write("suites/train.jsonl", jsonl({"text": text} for text in tiny.texts(8, seed=4)))
    assert "pruning on toy" in project.quality().text
    project.suite(generation="{max_new_tokens: 5}")
    assert "pruning on toy" in project.quality().text


def test_damaged_entries_are_rebuilt(project):
    first = project.quality()
    for file in (*project.path.glob("cache/models/*/*.safetensors"), *project.path.glob("cache/outputs/*")):
        file.write_bytes(file.read_bytes()[:40])
    second = project.quality()
    assert second.text.count("rebuilding the damaged cache entry") == 3
    assert second.results[0] | {"history": None} == first.results[0] | {"history": None}


def test_a_cache_that_cannot_be_written_costs_only_time(project):
    project.write("cache/models", "a file where a folder belongs")
    run = project.quality()
    assert run.verdicts == ["new"]
    assert "not cached" in run.text


def test_calibrate_on_shares_one_pruned_model(project):
    project.sharing_suite("other")
    run = project.quality()
    assert run.verdicts == ["new", "new"]
    assert run.text.count("pruning on") == 1
