"""The recipes of docs/ci.md, command by command, on the shipped suites. A loopback server stands in for every host."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from pytest_nash.models.operations import stack
from pytest_nash.suite.loader import load_suite
from tests import tiny
from tests.project import ROOT, jsonl
from tests.server import parquet

GITHUB = YAML().load(ROOT / "docs/ci/github.yml")
GITLAB = YAML().load(re.search(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1])["nash"]
COMMANDS = {
    "github": [step["run"] for step in GITHUB["jobs"]["gate"]["steps"] if "run" in step],
    "gitlab": GITLAB["script"],
}
RAW = "https://raw.githubusercontent.com"
# A tiny model gains nothing from pruning or from long training, and other tests share the machine.
CONFTEST = """
from dataclasses import replace

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.results import Round
from pytest_nash.hardware import latency

latency.paired_round = lambda *arguments: Round(1.0, 0.5, None)
EFFORTS["quick"] = replace(EFFORTS["quick"], calibration_rows=4, steps=1)
"""


def rows_like_the_sample(name, count, seed):
    """With the columns of the real data, and inputs that the tiny model can read."""
    folder = ROOT / "suites/samples" / name
    suite, first = load_suite(ROOT / f"suites/{name}.yaml"), (folder / "validation.jsonl").read_text().splitlines()[0]
    inputs = set(suite.columns) - set(suite.spec.reference)
    return [json.loads(first) | dict.fromkeys(inputs, text) for text in tiny.texts(count, seed)]


def publish(server, suite):
    data, urls = suite.spec.data, [word.removeprefix(RAW) for word in suite.path.read_text().split() if RAW in word]
    pairs = list(zip(tiny.texts(55, seed=1), tiny.texts(55, seed=2, longest=60), strict=True))
    if data.hub:
        counts = {"train": 15_000} if data.split else {"train": 16, "validation": 24}
        config, files = data.config or "default", {}
        for seed, (split, count) in enumerate(counts.items()):
            files[f"{config}-{split}.parquet"] = parquet(rows_like_the_sample(suite.name, count, seed))
        return config, files
    if suite.name == "vicuna":
        for url, texts in zip(urls, zip(*pairs, strict=True), strict=True):
            server.files[url] = jsonl({"question_id": i, "text": text} for i, text in enumerate(texts)).encode()
    elif suite.name == "self_instruct":
        rows = [{"instruction": asked, "instances": [{"input": "", "output": answer}]} for asked, answer in pairs]
        server.files[urls[0]] = jsonl(rows).encode()
    for name in data.slices:
        rows = [{"input": f"{name} {asked}", "target": "(A)"} for asked, _ in pairs]
        server.files[urls[0].replace("{slice}", name)] = json.dumps({"examples": rows}).encode()
        server.files[f"{urls[1]}/cot-prompts/{name}.txt"] = b"canary\n-----\n" + b"Q: bal\nA: (A).\n\n" * 3
    return None


def robust_model():
    """Its decoder's layers do almost nothing, so pruning keeps its outputs, and it fails no floor."""
    model = tiny.model("flan-t5", num_layers=2)
    for sublayer in stack(model, "decoder").sublayers:
        sublayer.output.weight.mul_(1e-4)
    return model


@pytest.fixture
def runner(empty_project, server, tmp_path):
    """Runs a command in a checkout with the shipped suites."""
    shutil.copytree(ROOT / "suites", empty_project.path / "suites")
    data_sets = {}
    for file in sorted(empty_project.path.glob("suites/*.yaml")):
        if published := publish(server, suite := load_suite(file)):
            data_sets.setdefault(suite.spec.data.hub, {})[published[0]] = published[1]
        file.write_text(file.read_text().replace(RAW, server.url))
    for name, configs in data_sets.items():
        listed = [
            {"config_name": config, "data_files": [{"split": Path(f).stem.split("-")[1], "path": f} for f in files]}
            for config, files in configs.items()
        ]
        card = f"---\nconfigs: {json.dumps(listed)}\n---\n".encode()
        server.publish_data(
            name, {"README.md": card} | {f: body for own in configs.values() for f, body in own.items()}
        )
    server.publish_model("t5-base", tiny.save(tmp_path / "model", robust_model()))
    empty_project.write("conftest.py", CONFTEST)
    empty_project.write("pytest.ini", "[pytest]\nnash_limit = 20\n")
    environment = server.as_hub(empty_project.path / "hf") | {"CI": "true"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"

    def run(command):
        command = command.replace("--nash-device=cuda", "--nash-device=cpu")
        return subprocess.run(["bash", "-c", command], env=environment, capture_output=True, text=True, timeout=600)

    return run


def test_each_recipe_is_red_for_want_of_baselines_and_green_once_they_are_accepted(runner, empty_project):
    for install, fetch, gate in COMMANDS.values():  # the second finds the cache that the first left
        shutil.rmtree(empty_project.path / "baselines", ignore_errors=True)
        assert install.startswith("pip install")
        assert (fetched := runner(fetch)).returncode == 0, fetched.stderr

        assert (first := runner(gate)).returncode == 1, first.stdout + first.stderr
        results = json.loads((empty_project.path / "nash-report/results.json").read_text())["results"]
        red = [result["message"] for result in results if result["verdict"] in ("fail", "error")]
        assert len(red) == len(results) / 2 == 12
        assert [message for message in red if "no quality baseline yet" not in message] == []

        assert (accepted := runner("nash accept nash-report/results.json")).returncode == 0, accepted.stderr
        assert (second := runner(gate)).returncode == 0, second.stdout


def test_the_recipes_have_time_limits_and_actions_on_a_current_node():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6, "download-artifact": 7}
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", (ROOT / "docs/ci/github.yml").read_text())
    assert {name for name, major in used if int(major) >= first_on_node_24[name]} == set(first_on_node_24)
    assert all(int(major) >= first_on_node_24[name] for name, major in used)
    assert (GITLAB["timeout"], GITHUB["jobs"]["gate"]["timeout-minutes"]) == ("3h", 180)
