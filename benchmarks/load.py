"""How truly a server is timed under load, against a mock whose delays are known, and what the client costs.

python -m benchmarks.load    (needs two idle cores, and the `openai` package to compare with)

Each reply streams 20 tokens. Its first comes after 40 to 80 ms, and its last 40 to 80 ms later.
"""

import asyncio
import random
import subprocess
import sys
import time

import numpy as np
import openai

from benchmarks.common import table
from pytest_nash import Decoding, Environment, Input, ModelSpec
from pytest_nash.backends.external import in_flight
from pytest_nash.backends.external import openai as backend
from pytest_nash.core.model import Execution
from pytest_nash.core.service import TimedCall
from tests import paced_server

WAVES = 60
TOKENS = 20


def with_our_client(name, inputs, concurrency):
    model = backend.load(ModelSpec.parse(name, Execution()), Environment("cpu", {}, {}, "quick"))
    try:
        return model.time_calls(inputs, Decoding(), concurrency, streams=True)
    finally:
        model.close()


def with_openai_package(name, inputs, concurrency):
    """Time the same calls in the package's quickest way, which makes no typed objects."""

    async def call(client, asked):
        body = {"model": "paced", "messages": [{"role": "user", "content": asked.text}], "stream": True}
        start = time.perf_counter()
        first_token = None
        options = {"cast_to": object, "stream": True, "stream_cls": openai.AsyncStream[object]}
        async for event in await client.post("/chat/completions", body=body, **options):
            if first_token is None and event["choices"][0]["delta"].get("content"):
                first_token = time.perf_counter() - start
        return TimedCall(time.perf_counter() - start, first_token=first_token)

    async def run():
        url = name.partition("@")[2]
        async with openai.AsyncOpenAI(
            api_key="none", base_url=url, http_client=openai.DefaultAioHttpClient()
        ) as client:
            return await in_flight.timed(lambda asked: call(client, asked), inputs, concurrency)

    return asyncio.run(run())


def measure(time_calls, name, concurrency):
    rng = random.Random(0)
    count = max(100, min(concurrency, 64) * WAVES)
    first = [rng.uniform(0.04, 0.08) for _ in range(count)]
    last = [seconds + rng.uniform(0.04, 0.08) for seconds in first]
    inputs = [Input(f"{one:.5f} {other:.5f} {TOKENS}") for one, other in zip(first, last, strict=True)]
    cpu_start = time.process_time()
    calls = time_calls(name, inputs, concurrency)
    cpu_ms = 1000 * (time.process_time() - cpu_start) / (count + 2 * concurrency)

    def error(measured, truth):
        return f"{np.quantile(measured, 0.95) / np.quantile(truth, 0.95) - 1:+.1%}"

    seconds = [call.seconds for call in calls]
    return [
        f"{concurrency / np.mean(seconds):.0f}",
        error(seconds, last),
        error([call.first_token for call in calls], first),
        f"{cpu_ms:.2f}",
        "yes" if calls[0].client_lagged else "no",
    ]


def main():
    clients = {"pytest-nash": with_our_client, "openai": with_openai_package}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, paced_server.__file__], **pipes) as server:
        name = server.stdout.readline().strip()
        rows = [
            [title, concurrency, *measure(time_calls, name, concurrency)]
            for title, time_calls in clients.items()
            for concurrency in (1, 8, 64, 256)
        ]
    errors = ["Error of p95 latency", "Of p95 first token"]
    table(["Client", "In flight", "Requests a second", *errors, "CPU ms a request", "Says it is the bottleneck"], rows)


if __name__ == "__main__":
    main()
