"""Scoring a GGUF file, against sending the same requests to a `llama-server` that is running already.

python -m benchmarks.gguf_gate DIR --model=FILE.gguf

That server has one slot, as in a search's card. With its default of several, it words some rows differently.
"""

import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import requests

from benchmarks.common import arguments, examples_of, open_suite, table
from pytest_nash.hardware import threads
from pytest_nash.inference.generate import Task, predict

PORT = 8931
ROUNDS = 3


def wait(server, http):
    while server.poll() is None:
        with suppress(requests.ConnectionError):
            if http.get(f"http://127.0.0.1:{PORT}/health").ok:
                return
        time.sleep(0.1)
    raise SystemExit("llama-server ended")


def compare(args, home, http):
    session, suite = open_suite(args, home, role="alone")
    model, examples = session.models.first, examples_of(session, suite)
    bodies = [model.request(example.asked, suite.decoding) for example in examples]
    model.context([example.asked for example in examples], suite.decoding)  # which starts its server

    def gated():
        return [row.output.text for row in predict(model, Task.of(model, suite, examples, alone=True), "scoring")]

    def sent():
        answers = [http.post(f"http://127.0.0.1:{PORT}/v1/chat/completions", json=body).json() for body in bodies]
        return [answer["choices"][0]["message"]["content"].strip() for answer in answers]

    seconds, texts = {gated: 0, sent: 0}, {}
    with closing(model):
        for work in [gated, sent] * ROUNDS:
            start = time.perf_counter()
            texts[work] = work()
            seconds[work] += time.perf_counter() - start
    same = sum(ours == theirs for ours, theirs in zip(*texts.values(), strict=True))
    return [f"{seconds[gated] / seconds[sent]:.2f}", f"{same} of {len(examples)}"]


def main():
    args = arguments(__doc__, "model.gguf", rows=16).parse_args()
    command = ["llama-server", "--model", args.model, "--port", str(PORT), "--threads", str(threads.count())]
    with (
        tempfile.TemporaryDirectory() as home,
        requests.Session() as http,
        subprocess.Popen([*command, "--parallel", "1", "--cache-ram", "0"], stderr=subprocess.DEVNULL) as server,
    ):
        try:
            wait(server, http)
            table(["Time, over the running server's", "Rows with its text"], [compare(args, Path(home), http)])
        finally:
            server.kill()


if __name__ == "__main__":
    main()
