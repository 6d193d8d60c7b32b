import socket
import subprocess
import sys
import time
from email.utils import formatdate

import nltk
import pytest
from huggingface_hub import constants

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.loading import hub
from pytest_nash.metrics import wordnet
from pytest_nash.store import http, network
from pytest_nash.store.cache import Cache
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import find_source
from tests.project import ROOT, SUITE, jsonl
from tests.server import closed_url, parquet


def examples(path, cache):
    suite = load_suite(path)
    source = find_source(suite, "hub", True, Downloads(Cache(cache), network.Network()))
    return sorted((e.input, e.targets) for e in validation_sample(suite, source, "flan-t5", 99).examples)


def served_from(server, name, folder):
    """A shipped suite whose URLs point at the loopback server, and their paths."""
    text = (ROOT / f"suites/{name}.yaml").read_text().replace("https://raw.githubusercontent.com", server.url)
    (folder / f"{name}.yaml").write_text(text.replace("calibrate_on: dolly", ""))
    return [word.removeprefix(server.url) for word in text.split() if word.startswith(server.url)]


def test_vicuna_joins_two_urls_and_then_needs_no_network(server, tmp_path):
    questions, answers = served_from(server, "vicuna", tmp_path)
    server.files[questions] = jsonl({"question_id": i, "text": f"Q{i}"} for i in (1, 2)).encode()
    server.files[answers] = jsonl({"question_id": i, "text": f"A{i}", "metadata": {}} for i in (2, 1)).encode()
    for _ in range(2):
        assert examples(tmp_path / "vicuna.yaml", tmp_path) == [("Q1", ("A1",)), ("Q2", ("A2",))]
        server.files.clear()


def test_self_instruct_reads_nested_fields_and_a_broken_download_is_not_kept(server, tmp_path):
    [path] = served_from(server, "self_instruct", tmp_path)
    server.files[path] = jsonl([{"instruction": "Do.", "instances": [{"input": "this", "output": "done"}]}]).encode()
    server.missing_bytes = 10
    with pytest.raises(NashError, match="broke off"):
        examples(tmp_path / "self_instruct.yaml", tmp_path)
    server.missing_bytes = 0
    assert examples(tmp_path / "self_instruct.yaml", tmp_path) == [("Do.\n\nthis", ("done",))]


def test_a_silent_host_is_asked_once(monkeypatch, tmp_path):
    monkeypatch.setattr(network, "PROBE_TIMEOUT_S", 0.1)
    shared = network.Network()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(UnreachableError, match="timed out"):
            shared.download(f"{url}/a", tmp_path / "a")
    monkeypatch.delattr(http, "client")
    with pytest.raises(UnreachableError, match="timed out"):
        shared.download(f"{url}/b", tmp_path / "b")


def test_a_model_that_cannot_be_had_is_a_clear_error(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for endpoint, reason in ((server.url, "answered 404"), (closed_url(), "no answer")):
        monkeypatch.setattr(hub, "hf_hub_url", lambda name, file, revision, at=endpoint: f"{at}/{name}/{file}")
        with pytest.raises(NashError, match=f"{reason}.*nash fetch --model=org/absent"):
            hub.locate("org/absent", network.Network())


def test_fetch_gets_hub_data_a_model_and_an_embedder_and_runs_no_script(server, tmp_path, folders):
    splits = {
        f"{split}.parquet": parquet([{"text": split, "target": "x"}]) for split in ("train", "validation", "test")
    }
    server.publish_data("org/plain", splits)
    server.publish_data("org/scripted", {"scripted.py": f"open({str(tmp_path / 'ran')!r}, 'w')".encode()})
    for name in ("tiny", "embedder"):
        server.publish_model(f"org/{name}", folders["t5"])
    (tmp_path / "suites").mkdir()
    for name in ("plain", "scripted"):
        text = SUITE.replace("files: {train: train.jsonl, validation: validation.jsonl}", f"hub: org/{name}")
        strategy = "\nstrategies: [{name: reasons, combinatorial: {embedder: org/embedder}}]"
        (tmp_path / f"suites/{name}.yaml").write_text(text + strategy)

    environment = server.as_hub(tmp_path / "hf")
    command = [sys.executable, "-c", "from pytest_nash.commands.app import app; app()", "fetch", tmp_path / "suites"]
    command += ["--model=org/tiny", f"--cache={tmp_path / 'cache'}"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=200)

    assert done.returncode == 1
    assert done.stdout.splitlines() == ["ready   org/tiny", f"ready   {tmp_path / 'suites/plain.yaml'}"], done.stderr
    assert "needs a loading script" in done.stderr
    assert "Parquet or JSONL" in done.stderr
    assert not (tmp_path / "ran").exists()
    assert len(list(tmp_path.glob("hf/hub/models--org--*/snapshots/*/model.safetensors"))) == 2
    assert examples(tmp_path / "suites/plain.yaml", tmp_path / "cache") == [("validation", ("x",))]


@pytest.fixture
def hub_server(server, monkeypatch, tmp_path, folders):
    """Stands in for the Hub in this process, with one model."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    template = f"{server.url}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the Hub's client retries for a long time
    server.publish_model("org/tiny", folders["t5"])
    return server


@pytest.mark.parametrize(("file", "status"), [("model.safetensors", 503), ("tokenizer.json", 429)])
def test_only_a_404_means_that_a_file_is_absent(hub_server, empty_project, file, status):
    hub_server.broken[f"/org/tiny/resolve/main/{file}"] = status
    outcome = empty_project.nash("fetch", "--model=org/tiny")
    assert outcome.exit_code == 1
    assert f"org/tiny failed (the Hub answered {status})" in outcome.output

    hub_server.broken["/org/tiny/resolve/main/config.json"] = status
    assert empty_project.nash("fetch", "--model=org/tiny").exit_code == 1  # the half that it has is not the model
    hub_server.broken.clear()
    assert empty_project.nash("fetch", "--model=org/tiny").stdout == "ready   org/tiny\n"


def test_a_model_with_no_safetensors_is_not_ready(hub_server):
    hub_server.publish("org/tiny", {"config.json": hub_server.files["/org/tiny/resolve/main/config.json"]})
    with pytest.raises(NashError, match=r"has no model\.safetensors on the Hub"):
        hub.locate("org/tiny", network.Network())


def test_a_refusal_names_the_token(hub_server):
    hub_server.statuses = [401]
    with pytest.raises(NashError, match=r"answered 401: if it is private or gated, set HF_TOKEN"):
        hub.locate("org/tiny", network.Network())


@pytest.mark.parametrize(("statuses", "code", "content"), [([429], 0, "new"), ([429] * 9, 0, "old"), ([404], 1, "old")])
def test_fetch_retries_and_then_keeps_a_good_copy(server, empty_project, statuses, code, content):
    empty_project.suite(files=f"{{validation: '{server.url}/rows.jsonl'}}")
    for text, server.statuses in (("old", []), ("new", list(statuses))):
        server.files["/rows.jsonl"] = jsonl([{"text": text, "target": "x"}]).encode()
        outcome = empty_project.nash("fetch", "suites", "--cache=cache")
    assert outcome.exit_code == code
    assert ("keeping the copy" in outcome.output) == (len(statuses) > 1)
    assert examples(empty_project.path / "suites/toy.yaml", empty_project.path / "cache") == [(content, ("x",))]


@pytest.mark.parametrize(("asked", "pauses"), [("10", [10]), (20, [20]), ("3600", [60])])
def test_retry_after_is_honoured_within_a_bound(server, monkeypatch, tmp_path, asked, pauses):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    server.extra_headers["Retry-After"] = asked if isinstance(asked, str) else formatdate(time.time() + asked)
    server.statuses = [429]
    with pytest.raises(UnreachableError, match="answered 404"):
        network.Network().download(f"{server.url}/absent", tmp_path / "file")
    assert slept == pytest.approx(pauses, abs=1.5)


def test_the_reason_why_wordnet_cannot_be_had_is_given(monkeypatch):
    def refuse(name, quiet, raise_on_error):
        raise ValueError("refusing a proxied fetch;\n opt in via NLTK_ALLOW_PROXIED_URLOPEN=1")

    monkeypatch.setattr(wordnet, "find", lambda: None)
    monkeypatch.setattr(nltk, "download", refuse)
    with pytest.raises(NashError, match=r"proxied fetch; opt in via NLTK_ALLOW.* Install Debian's wordnet-base"):
        wordnet.ensure()
