"""A real chat model, with nothing mocked. In float32, as bfloat16 rounds differently in a batch."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pytest_nash.backends.external import openai
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.gate import rounds, timed_limits
from pytest_nash.loading import hub
from pytest_nash.store.network import Network
from tests import forked, gguf_file
from tests.models_in_use import ENVIRONMENT, load, written
from tests.project import jsonl
from tests.server import closed_url
from tests.tiny_decoder import row_by_row

pytestmark = pytest.mark.real
STEPS = 9
TEXTS = [
    "Say hi.",
    "What is the capital of France? Answer in one word.",
    "Summarise: Ana asked Bo to buy milk on the way home, but the shop had closed, so he brought tea from the office.",
    "Translate to German: the café is closed 🙂",
]


CHATS = """\
nash: 1
data: {files: {validation: chats.jsonl}}
system: Answer in a few words.
messages: messages
metrics: [rougeL]
generation: {max_new_tokens: 8}
"""
WITH_SCHEMA = """\
nash: 1
data: {files: {validation: chats.jsonl}}
system: Answer in a word.
messages: messages
request:
  response_format:
    type: json_schema
    json_schema:
      name: reply
      schema: {enum: [[1], [2]]}
metrics: [json_schema]
generation: {max_new_tokens: 12}
gates: {max_output_tokens: 10}
"""
UNDER_LOAD = """\
request: {ignore_eos: true}
timing: {concurrency: 2, batch_size: 1, max_seconds: 0}
gates: {max_p95_latency: 1ms, max_p95_first_token: 1ms}
"""
NAMES = ["Ana", "Bo", "Chidi"]


@pytest.fixture
def folder():
    return hub.locate("HuggingFaceTB/SmolLM2-135M-Instruct", Network())


@pytest.fixture
def chats(empty_project):
    """A project with a suite of chats whose answer lies in their first turn."""
    rows = []
    for name in NAMES:
        said = [f"My name is {name}.", "Hello!", "What is my name?", name]
        turns = zip(["user", "assistant"] * 2, said, strict=True)
        rows.append({"name": name, "messages": [{"role": role, "content": text} for role, text in turns]})
    empty_project.write("suites/chats.jsonl", jsonl(rows))
    empty_project.write("suites/chats.yaml", CHATS)
    return empty_project


def examples(project):
    return [json.loads(line) for line in next(project.path.glob("report/examples/*")).read_text().splitlines()]


def wait_for(url, is_alive):
    deadline = time.monotonic() + 300
    while is_alive() and time.monotonic() < deadline:
        with suppress(requests.ConnectionError), requests.Session() as session:
            session.trust_env = False
            if session.get(f"{url}/health").ok:
                return
        time.sleep(0.2)
    pytest.fail("the server did not start")


@pytest.mark.early
def test_a_batch_and_a_server_give_the_text_of_generate(folder, chats):
    folder, url = str(folder), closed_url()
    port = int(url.rpartition(":")[2])
    options = ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    with forked.Python(Path(sys.executable).with_name("transformers"), "serve", folder, *options) as server:
        stock = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        expected = row_by_row(stock, TEXTS, tokens=AutoTokenizer.from_pretrained(folder), max_new_tokens=STEPS)
        assert "Paris" in expected[1]
        assert written(load(folder, "float32"), TEXTS, max_new_tokens=STEPS) == expected
        wait_for(url, server.process.is_alive)
        served = openai.load(ModelSpec.parse(f"openai:{folder}@{url}", Execution()), ENVIRONMENT)
        assert written(served, TEXTS, max_new_tokens=STEPS) == expected
        assert served.processes() == [server.process.pid]
        served.close()

        run = chats.quality(
            f"--nash-candidate={folder}", "--nash-candidate-dtype=float32", model=f"openai:{folder}@{url}"
        )
        assert run.results[0]["agreement"] == 1
        assert any(line["references"][0] in line["pruned"] for line in examples(chats))


@contextmanager
def llama_server(folder, project, layers=None):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH")
    file, url = gguf_file.write(folder, project.path / "smol.gguf", layers), closed_url()
    options = ["--host", "127.0.0.1", "--port", url.rpartition(":")[2], "-t", "1", "-c", "512", "-np", "2"]
    with subprocess.Popen(["llama-server", "-m", file, *options], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(url, lambda: server.poll() is None)
            yield url
        finally:
            server.kill()
            file.unlink()


@pytest.mark.early
def test_llama_server_gives_the_local_text_follows_a_schema_and_says_what_it_serves(folder, chats):
    with llama_server(folder, chats) as url:
        model = f"openai:chat@{url}"
        [result] = chats.quality(f"--nash-candidate={folder}", "--nash-candidate-dtype=float32", model=model).results
        assert (result["agreement"], result["baseline"]["content"]["provenance"]["served"]) == (1, "smol.gguf")
        assert "are the same model" in chats.quality(f"--nash-candidate=openai:other@{url}", model=model).text

        chats.write("suites/chats.yaml", WITH_SCHEMA)
        [result] = chats.quality("--nash-method=none", model=model).results
        assert (result["metrics"]["json_schema"]["pruned"], result["limits"]["max_output_tokens"]["value"] > 1) == (
            1,
            True,
        )


@pytest.mark.early
def test_llama_server_under_load(folder, chats, monkeypatch):
    """One layer of the model will do, as only its times count."""
    monkeypatch.setattr(rounds, "LOOKS", rounds.LOOKS[:1])
    monkeypatch.setattr(timed_limits, "LOOKS_UNDER_LOAD", timed_limits.LOOKS_UNDER_LOAD[:1])
    chats.write("suites/chats.yaml", CHATS + UNDER_LOAD)
    with llama_server(folder, chats, layers=1) as url:
        [speed] = chats.speed("--nash-method=none", "--nash-strict", model=f"openai:chat@{url}").results
    first_token, latency = (speed["limits"][f"max_p95_{key}"] for key in ("first_token", "latency"))
    assert 0 < first_token["value"] < latency["value"]
    assert (speed["verdict"], latency["count"]) == ("fail", 24)  # so no call was retried
