"""The recipes of docs/ci, command by command. A loopback server stands in for every host."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import constants
from ruamel.yaml import YAML

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers import generation
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.round import Round
from pytest_nash.hardware import cpu_name, latency
from pytest_nash.hardware.contention import Load
from pytest_nash.models.operations import stack
from pytest_nash.suite.loader import load_suite
from tests import preambles, tiny
from tests.project import ROOT, Run, jsonl
from tests.server import COMMIT, parquet

PAGE = (ROOT / "docs/ci.md").read_text()
RECIPES = ROOT / "docs/ci"
CPU = YAML().load(RECIPES / "github-cpu.yml")
GITHUB = YAML().load(RECIPES / "github.yml")
GITLAB = YAML().load(RECIPES / "gitlab.yml")
RAW = "https://raw.githubusercontent.com"
PRINT_WORDS = 'pytest() { printf "%s\\0" "$@"; }; nash() { pytest "$@"; }'
each_workflow = pytest.mark.parametrize("workflow", [CPU, GITHUB], ids=["cpu", "gpu"])


def step(job, name):
    return next(entry for entry in job["steps"] if entry.get("name") == name)


def commands(job):
    return [step(job, name)["run"] for name in ("Install", "Fetch", "Gate")]


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def block(text, language):
    return textwrap.dedent(re.search(f"```{language}\n(.*?) *```", text, re.DOTALL)[1])


def shell(script, check=True, **variables):
    """Run a script as a runner does: in bash, and up to its first error."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "HF_"))}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | variables
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def arguments(command, **variables):
    """Return what bash would pass to `pytest` or `nash`, so that it can run here, where torch is imported already."""
    return shell(f"{PRINT_WORDS}; {command}", **variables).stdout.split("\0")[:-1]


def run_gate(project, words):
    outcome = project.pytester.runpytest_inprocess("-p", "pytest_nash.plugin", *words)
    results = json.loads((project.path / "nash-report/results.json").read_text())["results"]
    assert (project.path / "nash-report/junit.xml").exists()
    return Run(outcome, results)


def accept(project):
    accepted = project.nash("accept", "nash-report/results.json")
    assert accepted.exit_code == 0, accepted.output


@pytest.fixture
def runner(empty_project, server, monkeypatch, tmp_path):
    """An empty checkout on a CI machine, whose Hub is the server."""
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    template = f"{server.url}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    return empty_project


class HostedRunner:
    """Runs the CPU recipe, each time with an empty cache and with only the baselines that git would keep."""

    def __init__(self, project, monkeypatch):
        self.project = project
        self.monkeypatch = monkeypatch

    def run(self, cpu, seconds=0.5):
        shell('git add --all; git clean -fdXq baselines; rm -rf "$XDG_CACHE_HOME"')
        self.monkeypatch.setattr(cpu_name, "full", lambda: cpu)
        self.monkeypatch.setattr(latency, "seconds", lambda work, device: seconds)
        install, fetch, gate = commands(CPU["jobs"]["nash"])
        assert install.startswith("pip install")
        fetched = self.project.nash(*arguments(fetch, **CPU["env"]))
        assert fetched.exit_code == 0, fetched.output
        return run_gate(self.project, arguments(gate, **CPU["env"]))


@pytest.fixture
def hosted(runner, shallow_folders, monkeypatch):
    """A project that has taken the first two steps of the CPU recipe, as the page gives them."""
    steps = section("One model on a hosted CPU")
    runner.add_toy(shallow_folders["flan-t5"])
    (runner.path / "tiny").rename(runner.path / CPU["env"]["MODEL"])
    runner.suite(block(steps, "yaml"))
    rows = (runner.path / "suites/validation.jsonl").read_text()
    more = [{"id": f"more{row}", "text": text, "target": text} for row, text in enumerate(tiny.texts(64, seed=1))]
    runner.write("suites/validation.jsonl", rows + jsonl(more))
    runner.write("baselines/my-model/toy/speed-none-quick-00000000.json", "{}")
    shell("git init -q; git add baselines")
    shell(block(steps, "sh"))
    assert shell("git ls-files").stdout == ""
    return HostedRunner(runner, monkeypatch)


def test_one_model_is_green_on_any_cpu_once_accepted_and_red_when_slower_or_worse(hosted):
    first = hosted.run("first")
    assert (first.code, first.verdicts) == (1, ["fail", "pass"])
    assert "no quality baseline yet" in first.text
    accept(hosted.project)

    other = hosted.run("second", seconds=1.5)
    assert (other.code, other.verdicts) == (0, ["pass", "pass"])
    assert other.results[1]["limits"]["max_p95_latency"]["value"] == 1.5

    # A speed baseline from the first CPU would fail this run, and no run on another CPU.
    same = hosted.run("first", seconds=1.5)
    assert (same.code, same.verdicts) == (0, ["pass", "pass"])

    hosted.project.damage(CPU["env"]["MODEL"])
    worse = hosted.run("third", seconds=3)
    assert (worse.code, worse.verdicts) == (1, ["fail", "fail"])


def test_one_model_is_red_while_its_speed_is_undecided_and_the_page_gives_the_way_out(hosted, shallow_folders):
    def is_explained(message, run):
        return run.code == 1 and message in run.text and f"| `{message}` |" in PAGE

    project = hosted.project
    project.add_toy(shallow_folders["flan-t5"])  # 40 rows, and no limit
    hosted.run("first")
    accept(project)
    assert is_explained("no speed baseline yet", hosted.run("second"))

    project.suite("gates: {max_p95_latency: 2s}")
    assert is_explained("too few to pass on", hosted.run("second"))

    project.suite("gates: {min_throughput: 1}")
    assert hosted.run("second").verdicts == ["pass", "pass"]

    hosted.monkeypatch.setattr(latency, "cpu_load", lambda since, device: Load("other work used the CPU"))
    assert hosted.run("second").verdicts == ["pass", "inconclusive"]
    project.suite("gates: {min_throughput: 1000000}")
    assert is_explained("rerun on an idle machine", hosted.run("second"))


def test_a_private_model_needs_its_token_only_to_be_fetched(runner, server, folders):
    runner.add_toy(folders["flan-t5"])
    server.publish_model("org/private", folders["flan-t5"])
    job = CPU["jobs"]["nash"]
    assert [entry["name"] for entry in job["steps"] if "HF_TOKEN" in entry.get("env", {})] == ["Fetch"]
    _, fetch, gate = commands(job)
    assert runner.nash(*arguments(fetch, MODEL="org/private")).exit_code == 0

    server.broken = dict.fromkeys(server.files, 401)
    run = run_gate(runner, [*arguments(gate, MODEL="org/private"), "-k", "quality"])
    assert "no quality baseline yet" in run.results[0]["message"]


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
        counts = {"train": 170} if data.split else {"train": 16, "validation": 24}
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
def shipped(runner, server, monkeypatch, tmp_path):
    """A checkout with the shipped suites, whose data and model are on the server."""
    shutil.copytree(ROOT / "suites", runner.path / "suites")
    data_sets = {}
    for file in sorted(runner.path.glob("suites/*.yaml")):
        # A random model never stops writing.
        file.write_text(re.sub(r"max_new_tokens: \d+", "max_new_tokens: 4", file.read_text()))
        file.write_text(file.read_text().replace("train: 14000, validation: 1000", "train: 140, validation: 24"))
        file.write_text(file.read_text().replace("- name: faithfulness", "- name: faithfulness\n    model: ours/nli"))
        if published := publish(server, suite := load_suite(file)):
            data_sets.setdefault(suite.spec.data.hub, {})[published[0]] = published[1]
        file.write_text(re.sub(r"(?<=revision: )\w+", COMMIT, file.read_text().replace(RAW, server.url)))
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
    server.publish_model("ours/nli", tiny.save_classifier(tmp_path / "nli", ["entailment", "contradiction"]))
    runner.write("pytest.ini", "[pytest]\nnash_limit = 20\n")
    # A tiny model gains nothing from pruning or from long training, and other tests share the machine.
    monkeypatch.setattr(latency, "paired_round", lambda *arguments: Round(1.0, 0.5, None))
    monkeypatch.setattr(generation, "like_generate", lambda model, *arguments: NativeRuntime(model))
    monkeypatch.setitem(EFFORTS, "quick", replace(EFFORTS["quick"], calibration_rows=4, steps=1))
    return runner


def test_the_gpu_recipes_give_the_same_commands_so_one_run_tests_both():
    install, fetch, gate = commands(GITHUB["jobs"]["gate"])
    gitlab_install, gitlab_fetch, gitlab_gate = GITLAB["nash"]["script"]
    assert (install, fetch) == (gitlab_install, gitlab_fetch)
    assert arguments(gate, UPDATE="") == arguments(gitlab_gate)


@pytest.mark.early
def test_a_gpu_recipe_is_red_for_want_of_baselines_and_green_once_they_are_accepted(shipped, server, tmp_path):
    install, fetch, gate = commands(GITHUB["jobs"]["gate"])
    words = arguments(gate.replace("--nash-device=cuda", "--nash-device=cpu"), UPDATE="")
    assert install.startswith("pip install")
    # In a process of its own, as `datasets` reads the Hub's address when it is imported.
    (tmp_path / "sitecustomize.py").write_text(preambles.NO_GARBAGE_COLLECTION)
    path = os.pathsep.join([str(ROOT), str(tmp_path)])
    shell(fetch, **server.as_hub(tmp_path / "hf") | {"PYTHONPATH": path})

    first = run_gate(shipped, words)
    assert first.code == 1, first.text
    red = [result["message"] for result in first.results if result["verdict"] in ("fail", "error")]
    assert len(red) == len(first.results) / 2 == 12
    assert [message for message in red if "no quality baseline yet" not in message] == []

    accept(shipped)
    second = run_gate(shipped, words)  # it finds the cache that the first left
    assert second.code == 0, second.text


def test_each_job_on_the_gpu_runner_starts_with_no_packages(tmp_path):
    steps = GITHUB["jobs"]["gate"]["steps"]
    make = step(GITHUB["jobs"]["gate"], "Make an environment")
    assert steps[steps.index(make) + 1]["name"] == "Install"
    left = tmp_path / "venv/left-by-another-branch"
    left.mkdir(parents=True)
    quick = make["run"].replace("-m venv", "-m venv --without-pip")
    shell(quick, RUNNER_TEMP=str(tmp_path), GITHUB_PATH=str(tmp_path / "path"))
    assert Path((tmp_path / "path").read_text().strip(), "python").exists()
    assert not left.exists()


def test_an_update_is_asked_for_by_hand_and_never_reports_as_the_required_check():
    gate = step(GITHUB["jobs"]["gate"], "Gate")
    assert gate["env"]["UPDATE"] == "${{ inputs.update && '--nash-update' || '' }}"
    assert arguments(gate["run"], UPDATE="--nash-update") == [*arguments(gate["run"], UPDATE=""), "--nash-update"]
    assert GITHUB["on"]["workflow_dispatch"]["inputs"]["update"]["default"] is False
    assert GITHUB["jobs"]["nash"]["name"] == "${{ inputs.update && 'nash-update' || 'nash' }}"
    assert "update" not in json.dumps([CPU, GITLAB])


def test_an_update_pushes_the_baselines_and_nothing_else(empty_project):
    shell("git init -q --bare origin.git; git clone -q origin.git checkout")
    empty_project.write("checkout/baselines/stored.json", "{}")
    empty_project.write("checkout/stray.txt", "")
    commit = step(GITHUB["jobs"]["commit-baselines"], "Commit")["run"]
    for _ in range(2):  # the second has nothing to commit
        shell(f"cd checkout; {commit}")
    assert shell("git -C origin.git log --all --format= --name-only").stdout.split() == ["baselines/stored.json"]


@pytest.mark.parametrize("result", ["success", "failure", "cancelled", "skipped"])
def test_the_required_check_passes_only_if_the_gate_did(result):
    job = GITHUB["jobs"]["nash"]
    [require] = job["steps"]
    assert (job["needs"], job["if"]) == ("gate", "always()")
    assert require["env"] == {"RESULT": "${{ needs.gate.result }}"}
    assert "if" not in require
    done = shell(require["run"], check=False, RESULT=result)
    assert (done.returncode == 0) == (result == "success")
    assert ("push them to a branch" in done.stdout) == (result == "skipped")


def test_no_gate_can_be_skipped_or_fail_unseen():
    assert CPU["jobs"]["nash"].keys().isdisjoint({"if", "needs", "name"})
    for job in (CPU["jobs"]["nash"], GITHUB["jobs"]["gate"]):
        assert "if" not in step(job, "Gate")
        assert "--nash-strict" in step(job, "Gate")["run"].split()
    assert not re.search("continue-on-error|allow_failure|nash-inconclusive", json.dumps([CPU, GITHUB, GITLAB]))


@each_workflow
def test_every_pull_request_and_merge_queue_starts_the_workflow_and_no_privileged_event_does(workflow):
    assert workflow["on"].keys() - {"workflow_dispatch"} == {"pull_request", "merge_group", "push"}
    assert workflow["on"]["pull_request"] is None
    assert workflow["on"]["merge_group"] is None


@each_workflow
def test_a_run_is_cancelled_only_by_a_later_one_of_its_pull_request(workflow):
    group = "${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}"
    assert workflow["concurrency"] == {"group": group, "cancel-in-progress": True}
    assert not any("concurrency" in job for job in workflow["jobs"].values())


@each_workflow
def test_the_repositorys_code_gets_no_token_and_no_expression_is_pasted_into_a_script(workflow):
    assert workflow["permissions"] == {"contents": "read"}
    for name, job in workflow["jobs"].items():
        scripts = "\n".join(entry.get("run", "") for entry in job["steps"])
        assert "${{" not in scripts
        if name == "commit-baselines":
            assert all(line.startswith("git ") for line in scripts.strip().splitlines())
            continue
        assert "permissions" not in job
        checkouts = [entry for entry in job["steps"] if entry.get("uses", "").startswith("actions/checkout")]
        assert all(entry["with"]["persist-credentials"] is False for entry in checkouts)


def test_only_the_gpu_gate_uses_your_runner_and_it_skips_forks():
    jobs = [*CPU["jobs"].values(), *GITHUB["jobs"].values()]
    [gate] = [job for job in jobs if job["runs-on"] != "ubuntu-latest"]
    assert gate is GITHUB["jobs"]["gate"]
    is_ours = "github.event.pull_request.head.repo.full_name == github.repository"
    assert gate["if"] == f"github.event_name != 'pull_request' || {is_ours}"


def test_on_gitlab_a_merge_request_is_gated_or_else_red():
    is_fork = "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID"
    assert GITLAB["workflow"]["rules"][0] == {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'}
    assert GITLAB["nash"]["rules"] == [{"if": is_fork, "when": "never"}, {"when": "on_success"}]
    refusal = GITLAB["nash-fork"]
    assert refusal["rules"] == [{"if": is_fork}]
    assert "tags" not in refusal
    assert shell("\n".join(refusal["script"]), check=False).returncode == 1


def test_on_gitlab_jobs_take_turns_on_the_gpu_and_the_report_is_for_members():
    job = GITLAB["nash"]
    assert (job["resource_group"], job["interruptible"], job["artifacts"]["access"]) == ("nash", True, "developer")
    assert "unprotect" not in job["cache"]


@pytest.mark.parametrize(
    ("service", "setting"),
    [
        ("GitHub", "Run workflows from fork pull requests"),
        ("GitHub", "Require approval for all external contributors"),
        ("GitLab", "ci_allow_fork_pipelines_to_run_in_parent_project"),
    ],
)
def test_the_first_step_for_your_own_runner_is_the_setting_that_keeps_forks_off_it(service, setting):
    assert setting in section(f"Your own GPU runner on {service}").partition("\n2. ")[0]
    header = (RECIPES / f"{service.lower()}.yml").read_text().splitlines()[1]
    assert header.startswith("# FIRST keep forks off the runner")


def test_the_recipes_have_time_limits_and_actions_on_a_current_node():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6, "download-artifact": 7}
    used = re.findall(r"uses.: .actions/([\w-]+)\S*@v(\d+)", json.dumps([CPU, GITHUB]))
    assert {name for name, major in used if int(major) >= first_on_node_24[name]} == set(first_on_node_24)
    assert all(int(major) >= first_on_node_24[name] for name, major in used)
    assert (GITLAB["nash"]["timeout"], GITHUB["jobs"]["gate"]["timeout-minutes"]) == ("3h", 180)
    assert all("timeout-minutes" in job for workflow in (CPU, GITHUB) for job in workflow["jobs"].values())
