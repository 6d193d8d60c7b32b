"""The walk-throughs in the docs, from a wheel, in a folder that has only a data file and a checkpoint."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from hatchling.build import build_wheel

from tests import forked, preambles
from tests.project import ROOT, toy_rows

# A test cannot count on an idle machine.
IDLE = "from pytest_nash.hardware import latency\nlatency.cpu_load = lambda since, device: latency.Load()\n"


@pytest.mark.early
def test_the_walk_through(tmp_path, shallow_folders, monkeypatch):
    monkeypatch.chdir(ROOT)
    wheel, site, home = tmp_path / build_wheel(str(tmp_path)), tmp_path / "site", tmp_path / "home"
    shutil.copytree(shallow_folders["flan-t5"], home / "my-model")
    with (home / "data.csv").open("w", newline="") as file:
        rows = toy_rows(shallow_folders["flan-t5"])
        csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
    (home / "conftest.py").write_text(IDLE + preambles.SHORT_WAITS)
    environment = {key: value for key, value in os.environ.items() if not re.fullmatch("CI|(GITHUB|NASH)_.*", key)}
    environment |= {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}

    def run(*command):
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run_with_torch(*args):
        return forked.python(*args, cwd=home, env=environment)

    def commands(page):
        blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
        return [[shlex.split(line, comments=True) for line in block.splitlines()] for block in blocks]

    def nash(command):
        return run(site / "bin" / command[0], *command[1:])

    [pip, init, store], [gate], [pair], [compare] = commands("start.md")
    run(sys.executable, "-m", *pip[:2], wheel, "--no-deps", "--no-index", "--no-compile", f"--target={site}")
    assert "reference  target" in nash(init)
    run_with_torch("-m", *store, "--nash-report=last-week")
    assert sorted(file.name.split("-")[0] for file in home.glob("baselines/my-model/data/*")) == ["quality", "speed"]
    assert "1 passed" in run_with_torch("-m", *gate, "-k", "quality")
    assert "0 of 56 outputs differ" in nash(compare)
    assert "quality[my-model-vs-my-model-int8-candidate]" in run(sys.executable, "-m", *pair, "--collect-only")

    [init, prune, export] = commands("methods.md")[0]
    shutil.rmtree(home / "suites")
    nash(init)
    with (home / "suites/data.yaml").open("a") as suite:  # a pruned random model keeps little of its score
        suite.write("gates: {min_retention: null}\n")
    run_with_torch("-m", *prune, "-k", "quality")
    run_with_torch(site / "bin" / export[0], *export[1:])
    assert (home / "shipped/model.safetensors").exists()
    run(site / "bin/nash", "init", "--out=more")
    assert (home / "more/samples/samsum/train.jsonl").exists() and (site / "pytest_nash/suites").is_dir()
