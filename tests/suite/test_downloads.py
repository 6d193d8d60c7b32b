import io
import json
import os
import socket
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import constants

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.models import hub
from pytest_nash.store import network
from pytest_nash.store.cache import Cache
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.parsing import load_suite
from pytest_nash.suite.sources import find_source
from tests.project import ROOT, SUITE, jsonl
from tests.server import COMMIT, closed_url


def examples(path, cache):
    suite = load_suite(path)
    source = find_source(suite, "hub", True, Downloads(Cache(cache), network.Network()))
    return sorted((e.input, e.references) for e in validation_sample(suite, source, "flan-t5", 99).examples)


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
    monkeypatch.delattr(network, "urlopen")
    with pytest.raises(UnreachableError, match="timed out"):
        shared.download(f"{url}/b", tmp_path / "b")


def test_a_model_that_cannot_be_had_is_a_clear_error(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    for endpoint, reason in ((server.url, "answered 404"), (closed_url(), "no answer")):
        monkeypatch.setattr(hub, "hf_hub_url", lambda name, file, endpoint=endpoint: f"{endpoint}/{name}/{file}")
        with pytest.raises(NashError, match=f"{reason}.*nash fetch --model=org/absent"):
            hub.locate("org/absent", network.Network())


def publish_data(server, name, files):
    """The parts of the Hub's API that `datasets` reads."""
    entries = [{"type": "file", "path": path, "size": len(body), "oid": COMMIT} for path, body in files.items()]
    info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}
    api = f"/api/datasets/{name}"
    answers = {api: info, f"{api}/revision/main": info, f"{api}/tree/main": entries, f"{api}/paths-info/main": entries}
    server.files |= {path: json.dumps(answer).encode() for path, answer in answers.items()}
    server.files |= {f"/datasets/{name}/resolve/main/{path}": body for path, body in files.items()}


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
    return buffer.getvalue()


def test_fetch_gets_hub_data_and_a_model_and_runs_no_script(server, tmp_path, folders):
    splits = {
        f"{split}.parquet": parquet([{"text": split, "target": "x"}]) for split in ("train", "validation", "test")
    }
    publish_data(server, "org/plain", splits)
    publish_data(server, "org/scripted", {"scripted.py": f"open({str(tmp_path / 'ran')!r}, 'w')".encode()})
    server.files |= {f"/org/tiny/resolve/main/{file.name}": file.read_bytes() for file in folders["t5"].iterdir()}
    (tmp_path / "suites").mkdir()
    for name in ("plain", "scripted"):
        text = SUITE.replace("files: {train: train.jsonl, validation: validation.jsonl}", f"hub: org/{name}")
        (tmp_path / f"suites/{name}.yaml").write_text(text)

    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hf"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    command = [sys.executable, "-c", "from pytest_nash.cli import app; app()", "fetch", tmp_path / "suites"]
    command += ["--model=org/tiny", f"--cache={tmp_path / 'cache'}"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=200)

    assert done.returncode == 1
    assert done.stdout.splitlines() == ["ready   org/tiny", f"ready   {tmp_path / 'suites/plain.yaml'}"], done.stderr
    assert "needs a loading script" in done.stderr
    assert "Parquet or JSONL" in done.stderr
    assert not (tmp_path / "ran").exists()
    assert list(tmp_path.glob("hf/hub/models--org--tiny/snapshots/*/model.safetensors"))
    assert examples(tmp_path / "suites/plain.yaml", tmp_path / "cache") == [("validation", ("x",))]
