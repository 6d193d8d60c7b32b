"""A search over the quantisations of a GGUF file."""

import json
import math
import re
import shlex
import shutil
import subprocess

import gguf
import pytest
import requests

from pytest_nash.core.chat import Message
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.model import Input
from pytest_nash.search.gguf import divergence, mixes
from pytest_nash.search.gguf.tensors import Tensor
from pytest_nash.search.makers import quantised
from pytest_nash.search.measuring import Meter
from tests import tiny_gguf
from tests.backends.llama_cpp.test_gguf_model import texts
from tests.project import jsonl
from tests.test_real_decoder import closed_url, wait_for

TENSORS = [Tensor(kind, layer, 10**6, length) for layer in range(6) for kind, length in (("up", 960), ("down", 256))]


def step(token, **probabilities):
    return token, {name: math.log(probability) for name, probability in probabilities.items()}


def test_divergence_is_taken_up_to_the_step_at_which_the_models_part():
    reference = [step("a", a=0.9, b=0.1), step("a", a=0.6, b=0.4), step("a", a=1)]
    candidate = [step("a", a=0.9, b=0.1), step("b", a=0.4, b=0.6), step("b", b=1)]
    assert divergence.mean([reference], [candidate]) == pytest.approx(0.2 * math.log(1.5) / 2)


def test_a_likely_token_that_the_candidate_does_not_list_counts():
    assert divergence.mean([[step("a", a=0.9, b=0.1)]], [[step("c", c=0.99, d=0.001)]]) > 5


def test_the_tensors_that_matter_keep_more_bits():
    def rise(mix):
        return sum((100 if tensor.layer < 2 else 1) * (4 if tensor.kind == "up" else 1) for tensor in mix)

    mix = mixes.choose(mixes.sensitivities(TENSORS, rise), bits=5.5)
    bits = {each.name: each.bits for each in mixes.TYPES}
    assert 5.2 < sum(bits[mix.get(tensor, "q8_0")] for tensor in TENSORS) / len(TENSORS) <= 5.5
    assert [mix.get(tensor) for tensor in (*TENSORS[:2], *TENSORS[-2:])] == [None, "q6_k", "iq4_nl", "iq4_xs"]


@pytest.fixture
def search(empty_project, monkeypatch):
    monkeypatch.setattr(Meter, "speedup", lambda *args, **options: Estimate(2, 2, 2))
    monkeypatch.setattr(quantised, "STOCK", ("Q8_0", "Q2_K"))
    monkeypatch.setattr(quantised, "MIXES", {"7-bit mix": 7})
    monkeypatch.setattr(quantised, "MAX_ROWS", 4)
    monkeypatch.setattr(mixes, "MIN_SHARE", 0.1)
    monkeypatch.setattr(quantised.quantiser, "MIN_CHARACTERS", 1100)
    tiny_gguf.write(empty_project.path / "f16.gguf")
    common = ["search", "suites", "--nash-device=cpu", "--nash-cache=cache", "--out=small", "--minimize=size"]
    common.append("--nash-cache-size=1MB")  # which holds no file, but for those in use
    empty_project.suite("system: Be brief.")
    inputs = [Input(f"{'row ' * (number % 3)}{number}") for number in range(84)]
    chats = [asked.with_chat((Message("system", "Be brief."), *asked.chat)) for asked in inputs]
    written = texts(empty_project.path / "f16.gguf", chats)
    rows = [{"text": asked.text, "target": text} for asked, text in zip(inputs, written, strict=True)]
    empty_project.write("suites/validation.jsonl", jsonl(rows[:24]))
    empty_project.write("suites/train.jsonl", jsonl(rows[24:]))
    yield lambda *options: empty_project.nash(*common, *options)
    assert tiny_gguf.servers(empty_project.path) == []


@tiny_gguf.needs_llama_cpp
@pytest.mark.early
def test_the_cards_commands_make_the_file_and_give_the_confirmed_text(search, empty_project):
    result = search("--nash-model=f16.gguf", "--keep=0.3")
    assert "Confirmed: llama.cpp 7-bit mix keeps 30%" in result.output, result.output
    folder = empty_project.path / "small/model"
    trials = json.loads((folder.parent / "search.json").read_text())["trials"]
    assert trials[0]["divergence"] < trials[2]["divergence"] < trials[1]["divergence"]
    delivered = (folder / "model.gguf").read_bytes()
    assert len({tensor.tensor_type for tensor in gguf.GGUFReader(folder / "model.gguf").tensors}) > 2

    make, serve, call = re.findall(r"```\w+\n(.*?)\n```", (folder / "README.md").read_text(), re.DOTALL)
    (folder / "model.gguf").unlink()
    shutil.copy(empty_project.path / "f16.gguf", folder)
    subprocess.run(["sh", "-c", make], cwd=folder, check=True, capture_output=True)
    assert (folder / "model.gguf").read_bytes() == delivered

    url = closed_url()
    _, address, _, body = shlex.split(call)
    assert " --port 8080 " in serve
    with subprocess.Popen(shlex.split(serve.replace("8080", url.rpartition(":")[2])), cwd=folder) as server:
        try:
            wait_for(url, lambda: server.poll() is None)
            for row in map(json.loads, (folder.parent / "examples/toy.jsonl").read_text().splitlines()):
                question = row["input"].removeprefix("Be brief.\n\n")
                answer = requests.post(url + address.partition("8080")[2], body.replace("{text}", question)).json()
                assert answer["choices"][0]["message"]["content"].strip() == row["pruned"]
        finally:
            server.kill()

    assert "is quantised already (Q" in search("--nash-model=small/model/model.gguf", "--out=again").output
