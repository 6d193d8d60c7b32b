"""Gating a program and a server, in a process that has not loaded torch."""

import json
import subprocess
import sys

from tests import preambles
from tests.chat_server import ChatServer
from tests.project import jsonl

PROGRAM = """\
import json, sys
for line in sys.stdin:
    print(json.dumps({"outputs": json.loads(line)["inputs"]}), flush=True)
"""
CONFTEST = """\
import sys

def pytest_unconfigure():
    print("heavy:", sorted({"torch", "transformers"} & set(sys.modules)))
"""
KEYS = """\
strategies: [zero-shot, {name: vote, self_consistency: {samples: 2}}]
timing: {max_seconds: 0}
gates: {min_throughput: 1, max_memory: 10GB}
"""


def test_neither_torch_nor_transformers_is_imported(scripted):
    scripted.write("echo.py", PROGRAM)
    scripted.write("conftest.py", preambles.SHORT_WAITS + CONFTEST)
    scripted.suite(KEYS)
    with ChatServer() as server:
        models = [f"--nash-model={server.name}", f"--nash-candidate=command:{sys.executable} echo.py"]
        command = [sys.executable, "-m", "pytest", "suites", *models, "--nash-report=report", "--nash-cache=cache"]
        done = subprocess.run(command, cwd=scripted.path, capture_output=True, text=True)
    results = json.loads((scripted.path / "report/results.json").read_text())["results"]
    assert ["tracked" in result for result in results] == [True] * 4, done.stdout
    assert "heavy: []" in done.stdout

    scripted.suite()
    scripted.write("suites/validation.jsonl", jsonl(row | {"saved": row["text"]} for row in scripted.rows))
    command[4:6] = ["--nash-model=recorded:suites/validation.jsonl#saved", "--nash-method=none"]
    done = subprocess.run(command, cwd=scripted.path, capture_output=True, text=True)
    assert (done.returncode, "heavy: []" in done.stdout) == (0, True)
