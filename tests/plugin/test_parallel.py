"""Runs under pytest-xdist. Each worker takes seconds to start, so a test checks several things."""

import json
import os
import shutil
import socket
import time
from contextlib import ExitStack

import pytest

from tests import forked, preambles
from tests.project import ROOT

pytestmark = [pytest.mark.full_effort, pytest.mark.shallow]
QUICK = preambles.NO_GARBAGE_COLLECTION + preambles.FIXED_FORECAST + preambles.SHORT_WAITS
QUIET = """
from pytest_nash.gate import rounds
from pytest_nash.hardware import latency

latency.cpu_load = lambda since, device: latency.Load()
rounds.LOOKS = rounds.LOOKS[:1]
"""
SPY = """
import os, time, torch
from pytest_nash.backends.transformers import generation

torch.set_num_threads(2)

def logged(module, name):
    original = getattr(module, name)

    def call(*args):
        start, result = time.time(), original(*args)
        with open("calls", "a") as file:
            print(name, os.environ["PYTEST_XDIST_WORKER"], torch.get_num_threads(), start, time.time(), file=file)
        return result

    setattr(module, name, call)

logged(latency, "paired_round")
logged(generation, "as_output")
"""
IN_WORKERS = """
import os

if "PYTEST_XDIST_WORKER" in os.environ:
    import {}
"""
SWEEP = "--sparsity=0.3,0.6"


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(project.path)]))
    project.sharing_suite("other")
    return project


@pytest.mark.early
def test_two_workers_give_a_serial_runs_results_and_time_in_turn(project, monkeypatch):
    project.quality("--nash-update", "--sparsity=0.3")
    serial = project.quality(SWEEP)
    shutil.rmtree(project.path / "cache")
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")  # or idle threads would spin against the other tests
    project.suite("gates: {min_speedup: 1000}")
    project.write("suites/broken.yaml", "nash: 1")
    project.write("spy.py", QUICK + QUIET + SPY)
    project.write("conftest.py", IN_WORKERS.format("spy"))
    run = project.run(SWEEP, "-n", "2", "-v", "--assert=plain")

    assert [row for row in run.substance if "quality" in row[0]] == serial.substance
    assert (run.code, run.verdicts) == (1, ["pass", "new", "new", "new", "pass", "fail", "new", "fail"])
    assert ("FAILED: " in run.text, "fixture was not used" in run.text) == (True, False)
    assert "broken.yaml:1" in (project.path / "report/summary.md").read_text()
    for sparsity in ("0.3", "0.6"):
        lines = [line for line in run.outcome.outlines if line.startswith("[gw") and f"nash-{sparsity}]" in line]
        assert (len(lines), len({line[:5] for line in lines})) == (4, 1)

    calls = [line.split() for line in (project.path / "calls").read_text().splitlines()]
    assert {(name, threads) for name, _, threads, *_ in calls} == {("as_output", "1"), ("paired_round", "2")}
    assert {row["baseline"]["content"]["signature"]["threads"] for row in run.results[1::2]} == {2}
    for _, worker, _, start, end in (call for call in calls if call[0] == "paired_round"):
        assert not [call for call in calls if call[1] != worker and call[3] < end and call[4] > start]


def gateway(stack, folder):
    """A loopback server, in a checkout that has no baselines."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    server = stack.enter_context(forked.Python("-m", "execnet.script.socketserver", address))
    while "Accept loop" not in server.output:
        assert server.process.is_alive(), server.output
        time.sleep(0.01)
    return f"--tx=socket={address}//chdir={folder}"


@pytest.mark.early
def test_gateways_with_folders_of_their_own_get_the_controllers_baselines(project, tmp_path):
    project.write("pytest.ini", "[pytest]\ntestpaths = suites")
    for suite in project.path.glob("suites/*.yaml"):  # a pruned random model keeps little of its score
        suite.write_text(suite.read_text() + "gates: {min_retention: null}\n")
    project.write("quick.py", preambles.FIXED_FORECAST)
    project.write("conftest.py", IN_WORKERS.format("quick"))
    folders = [shutil.copytree(project.path, tmp_path / name) for name in ("one", "two")]
    project.quality("--nash-update", "--sparsity=0.3")
    serial = project.quality(SWEEP)
    with ExitStack() as stack:
        gateways = [gateway(stack, folder) for folder in folders]
        run = project.quality(SWEEP, "--dist=load", "--max-worker-restart=0", *gateways, "--nash-update", suites=())
    assert (run.code, run.substance) == (0, serial.substance)
    assert run.verdicts == ["pass", "new"] * 2
    assert "  baseline  baselines/tiny/other/quality-nash-0.3" in run.results[0]["message"]
    assert run.results[0]["file"] == str(project.path / "suites/other.yaml")
    assert len(project.baselines()) == 4
    for folder in folders:
        assert len([*folder.glob("cache/models/*")]) == 1
        assert not {"baselines", "report"} & {path.name for path in folder.iterdir()}


def test_workers_keep_to_the_listed_gpus_and_a_dead_one_is_reported(empty_project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-8f3a")
    source = """
import os, pathlib
pathlib.Path(os.environ["PYTEST_XDIST_WORKER"]).write_text(os.environ["CUDA_VISIBLE_DEVICES"])

def test_dies():
    os._exit(1)
"""
    empty_project.write("suites/test_it.py", source)
    run = empty_project.run("-n", "3", "--assert=plain", "--max-worker-restart=0", device="auto")
    assert [file.read_text() for file in sorted(empty_project.path.glob("gw*"))] == ["2", "GPU-8f3a", "2"]
    [problem] = json.loads((empty_project.path / "report/results.json").read_text())["run"]["problems"]
    assert (run.code, "crashed while running" in problem) == (1, True)


@pytest.mark.long
def test_an_update_of_200_baselines_by_four_workers_loses_none(project):
    for number in range(23):
        project.sharing_suite(f"suite{number}")
    project.write("quiet.py", QUIET)
    project.write("conftest.py", IN_WORKERS.format("quiet"))
    run = project.run("--sparsity=0.3,0.4,0.5,0.6", "-n", "4", "--nash-update")
    assert (run.code, len(run.results)) == (0, 200)
    expected = {project.path / "baselines" / row["baseline"]["file"]: row["baseline"]["content"] for row in run.results}
    assert {file: json.loads(content) for file, content in project.baselines().items()} == expected
    assert len(expected) == 200
