"""Keeping a number of requests in flight, and noticing when this process cannot."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from statistics import fmean
from typing import TypeVar

from pytest_nash.core.model import Input
from pytest_nash.core.service import TimedCall

T = TypeVar("T")
Asked = TypeVar("Asked")
# The client is the bottleneck if it is busy for more than this share of the time,
MAX_BUSY_SHARE = 0.85
# or if it is late for its events, on average, by more than this share of a call's time.
MAX_LAG_SHARE = 0.05
TICK_S = 0.01
TIMER_SLACK_S = 0.001  # an idle loop wakes up to this much late


async def each(call: Callable[[Asked], Awaitable[T]], inputs: Sequence[Asked], concurrency: int) -> list[T]:
    """Return each input's result, with at most `concurrency` calls open. The first error ends them all."""
    results: dict[int, T] = {}
    waiting = enumerate(inputs)

    async def work() -> None:
        for row, asked in waiting:
            results[row] = await call(asked)

    await _all(work() for _ in range(min(concurrency, len(inputs))))
    return [results[row] for row in range(len(inputs))]


async def timed(
    call: Callable[[Input], Awaitable[TimedCall]], inputs: Sequence[Input], concurrency: int
) -> list[TimedCall]:
    """Time a call for each input, with exactly `concurrency` calls open from its start to its end.

    So some calls before and after those are not timed. The first ones open the connections, and all start at once.
    """
    results: dict[int, TimedCall] = {}
    rows = count(-concurrency)
    seconds_by_retried = {False: 0.0, True: 0.0}  # of all calls, timed or not

    async def work() -> None:
        while len(results) < len(inputs):
            row = next(rows)
            sent = time.perf_counter()
            result = await call(inputs[row % len(inputs)])
            seconds_by_retried[result.was_retried] += time.perf_counter() - sent
            if 0 <= row < len(inputs):
                results[row] = result

    lags: list[float] = []
    watcher = asyncio.create_task(_watch_lag(lags))
    start = time.perf_counter()
    cpu_start = time.thread_time()
    try:
        await _all(work() for _ in range(concurrency))
    finally:
        watcher.cancel()
    busy_share = (time.thread_time() - cpu_start) / (time.perf_counter() - start)
    calls = [results[row] for row in range(len(inputs))]
    is_late = bool(lags) and fmean(lags) > TIMER_SLACK_S + MAX_LAG_SHARE * fmean(call.seconds for call in calls)
    # A slow client keeps fewer requests at the server than were asked for. It cannot keep fewer than one.
    lagged = concurrency > 1 and (busy_share > MAX_BUSY_SHARE or is_late)
    load_share = seconds_by_retried[False] / sum(seconds_by_retried.values()) if concurrency > 1 else 1
    return [replace(call, load_share=load_share, client_lagged=lagged) for call in calls]


async def _watch_lag(lags: list[float]) -> None:
    """Record how late the loop wakes from each short sleep, until cancelled."""
    while True:
        due = time.perf_counter() + TICK_S
        await asyncio.sleep(TICK_S)
        lags.append(time.perf_counter() - due)


async def _all(work: Iterable[Awaitable[None]]) -> None:
    """Run all the work at once. If some raises, cancel the rest, and raise that error itself."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
