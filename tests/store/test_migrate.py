import copy
import json

import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.store import migrate
from tests.project import ROOT

FORMATS = ROOT / "tests/formats"


@pytest.mark.parametrize("kind", migrate.FORMATS)
@pytest.mark.parametrize("number", [0, 99, "1", None])
def test_a_format_that_was_never_written_is_refused_by_name(kind, number):
    with pytest.raises(NashError, match=f"old.json has format {number}, not .*Upgrade"):
        migrate.load(kind, {"format": number}, "old.json")


def test_an_earlier_format_goes_through_each_later_step(monkeypatch):
    steps = [(number, lambda file, number=number: file | {"steps": [*file["steps"], number]}) for number in (1, 2)]
    monkeypatch.setitem(migrate.FORMATS, "history", 3)
    monkeypatch.setitem(migrate.UPGRADES, "history", steps)
    taken = [migrate.load("history", {"format": number, "steps": []}, "")["steps"] for number in (1, 2, 3)]
    assert taken == [[1, 2], [2], []]


@pytest.mark.parametrize(("marks", "revision"), [({}, 0), ({"corrected": True}, 1), ({"revision": 2}, 2)])
def test_a_baseline_gets_its_revision(marks, revision):
    [file] = FORMATS.glob("v1/baselines/dense/toy/quality-*")
    assert migrate.load("baseline", json.loads(file.read_text()) | marks, file)["revision"] == revision


def test_the_first_results_are_completed_and_lose_nothing():
    stored = json.loads((FORMATS / "v1/results.json").read_text())
    before = copy.deepcopy(stored)
    loaded = migrate.load("results", stored, "")
    assert stored == before
    for old, new in zip(stored["results"], loaded["results"], strict=True):
        assert {key: new[key] for key in old} == old
        assert new["mode"] == "pruned"
        assert new["model"]["folder"] == old["sparsity"]["model"]
