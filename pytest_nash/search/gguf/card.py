"""The commands on a GGUF file's card, which make and serve it without this package."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from pytest_nash.backends.llama_cpp import programs
from pytest_nash.backends.llama_cpp.model import GgufModel
from pytest_nash.backends.llama_cpp.server import Capacity
from pytest_nash.core.chat import Message
from pytest_nash.core.model import Input
from pytest_nash.report import markdown
from pytest_nash.search import pages
from pytest_nash.search.gguf import quantiser
from pytest_nash.suite.schema.suite import Suite

PORT = "8080"  # named in the command, as the default differs between builds
URL = f"http://127.0.0.1:{PORT}/v1"
COLUMNS = "put a row's columns in place of their names"
CHAT_TURN = "..."


def making(source: Path, options: Sequence[str], base: str, build: str) -> list[str]:
    command = [quantiser.QUANTISE, *quantiser.arguments(options, Path(source.name), Path(quantiser.MODEL), base)]
    return [
        "\n## Make it\n",
        markdown.escape(f"With llama.cpp {build}, in a folder that has {source.name} and this {quantiser.MATRIX}:"),
        _shell(shlex.join(command).replace(" --tensor-type", " \\\n  --tensor-type")),
    ]


def serving(model: GgufModel, capacity: Capacity, device: str, suites: Sequence[Suite]) -> list[str]:
    command = [programs.SERVER, "--model", quantiser.MODEL, "--port", PORT, *capacity.options(device)]
    lines = [
        "\n## Serve it",
        _shell(shlex.join(command)),
        "\nWith more slots in `--parallel` it serves more rows a second, and words a few of them differently.",
    ]
    for suite in suites:
        prompt = suite.template(model.info.family)
        system = (Message("system", suite.spec.system),) if suite.spec.system else ()
        messages = (*system, Message("user", CHAT_TURN if suite.spec.messages else prompt))
        asked = Input(suite.text_template(model.info.family), messages=messages, request=suite.spec.request)
        body = model.request(asked, suite.decoding)
        filling = "send a row's turns in place of the user's, with any tools" if suite.spec.messages else COLUMNS
        path = "chat/completions" if "messages" in body else "completions"
        lines += [
            f"\nFor {markdown.escape(pages.title(suite))}, {filling}:",
            _shell(shlex.join(["curl", f"{URL}/{path}", "--json", json.dumps(body, ensure_ascii=False)])),
        ]
    return lines


def _shell(command: str) -> str:
    return f"\n{markdown.code_block(command)}"
