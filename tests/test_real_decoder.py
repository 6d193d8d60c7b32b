"""A real chat model, with nothing mocked. In float32, as bfloat16 rounds differently in a batch."""

import socket
import sys
import time
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pytest_nash.backends.external import openai
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.loading import hub
from pytest_nash.store.network import Network
from tests import forked
from tests.models_in_use import ENVIRONMENT, load, written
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


def wait_for(server, port):
    deadline = time.monotonic() + 300
    while server.process.is_alive() and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    pytest.fail(f"the server did not start: {server.output}")


@pytest.mark.early
def test_a_batch_and_a_server_give_the_text_of_generate():
    folder, url = str(hub.locate("HuggingFaceTB/SmolLM2-135M-Instruct", Network())), closed_url()
    port = int(url.rpartition(":")[2])
    options = ["--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    with forked.Python(Path(sys.executable).with_name("transformers"), "serve", folder, *options) as server:
        stock = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        expected = row_by_row(stock, TEXTS, tokens=AutoTokenizer.from_pretrained(folder), max_new_tokens=STEPS)
        assert "Paris" in expected[1]
        assert written(load(folder, "float32"), TEXTS, max_new_tokens=STEPS) == expected
        wait_for(server, port)
        served = openai.load(ModelSpec.parse(f"openai:{folder}@{url}", Execution()), ENVIRONMENT)
        assert written(served, TEXTS, max_new_tokens=STEPS) == expected
        assert served.processes() == [server.process.pid]
        served.close()
