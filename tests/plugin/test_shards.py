import json
import shutil

import pytest

from pytest_nash.runner import quality_item
from tests.project import Run

pytestmark = pytest.mark.shallow
SWEEP = "--sparsity=0,0.3"


def shard(project, index, *args, count=3):
    return project.quality(*args, f"--nash-shard={index}/{count}", folder=f"shards/{index}")


def merged(project, *folders):
    outcome = project.nash("merge", *folders or ["shards"], "--out=merged")
    return outcome, json.loads((project.path / "merged/results.json").read_text())


@pytest.mark.shared_cache
def test_three_merged_shards_are_the_serial_run(project):
    project.sharing_suite("other")
    project.quality(SWEEP, "--nash-update", "--deselect=suites/other.yaml")
    project.damage()
    serial = project.quality(SWEEP)
    shutil.rmtree(project.path / "cache")
    parts = [shard(project, index, SWEEP) for index in (1, 2, 3)]
    assert [len(part.results) for part in parts] == [1, 1, 2]
    outcome, document = merged(project)
    assert (outcome.exit_code, document["run"]["exit_code"], serial.code) == (1, 1, 1)
    assert Run(None, document["results"]).substance == serial.substance
    assert "toy: ROUGE-L fell" in outcome.output
    for row in serial.results:
        examples = [(project.path / folder / row["examples_file"]).read_text() for folder in ("report", "merged")]
        assert examples[0] == examples[1]
    assert project.nash("accept", "merged").exit_code == 0
    assert set(project.quality(SWEEP).verdicts) == {"pass"}


@pytest.mark.shared_cache
def test_a_merge_is_green_only_with_every_shard_of_one_run(project):
    assert [shard(project, index, "--sparsity=0").code for index in (1, 2, 3)] == [0, 0, 0]  # two have no item
    assert merged(project)[0].exit_code == 0

    def problems(*folders):
        outcome, document = merged(project, *folders)
        assert outcome.exit_code == document["run"]["exit_code"] == 1
        assert "Failed" in (project.path / "merged/summary.md").read_text()
        return " ".join(document["run"]["problems"])

    assert "shard 2/3 is missing. Run --nash-shard=2/3" in problems("shards/1", "shards/absent", "shards/3")
    assert "no shard's results" in problems("absent")
    shutil.copytree(project.path / "shards/1", project.path / "again")
    assert "are both shard 1" in problems("shards", "again")
    assert project.nash("merge", "shards", "--out=shards/1").exit_code == 2
    shard(project, 3, "--sparsity=0", "--nash-limit=5")
    assert "differ in limit (None and 5)" in problems()
    shard(project, 3, "--sparsity=0.3")
    assert "differ in items" in problems()
    project.write("shards/3/results.json", '{"format": 1, "ru')
    assert "3/results.json cannot be read" in problems()


@pytest.mark.shared_cache
def test_an_interrupted_shard_leaves_its_items_named(project, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(quality_item, "run", interrupt)
    shard(project, 1, count=1)
    outcome, _ = merged(project)
    assert outcome.exit_code == 2
    assert "1 item(s) have no result: suites/toy.yaml::quality[tiny-nash-0.6]" in outcome.output


def test_whether_anything_ran_is_asked_of_the_whole_run(project):
    options = "--nash-strict", "--benchmark-skip", "--nash-shard=1/1"
    assert project.speed(*options, folder="shards/1").code == 0
    outcome, _ = merged(project)
    assert (outcome.exit_code, "every gate was skipped" in outcome.output) == (1, True)


@pytest.mark.parametrize(("method", "counts"), [("nash", [3, 2]), ("adaptive", [4, 1])])
def test_other_tests_are_dealt_too_and_a_latency_table_stays_in_one_shard(project, method, counts):
    project.write(f"suites/test_{method}.py", "def test_own(): assert True")
    options = "--collect-only", "-q", "--sparsity=0.3,0.6", f"--nash-method={method}"
    listed = [project.run(*options, f"--nash-shard={index}/2").outcome.outlines for index in (1, 2)]
    assert [sum("::" in line for line in lines) for lines in listed] == counts


@pytest.mark.parametrize("value", ["0/3", "4/3", "1", "1/0", "a/b"])
def test_a_bad_shard_is_a_usage_error(project, value):
    run = project.run(f"--nash-shard={value}")
    assert (run.code, "as in 1/3" in run.text) == (4, True)
