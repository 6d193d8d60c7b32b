"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from pytest_nash.core import workers
from pytest_nash.core.text import sanitize

T = TypeVar("T")
LOG_INTERVAL_S = 15.0


def say(text: str) -> None:
    """Print a sanitised line on standard error, after the worker's name in a parallel run."""
    worker = workers.current().worker
    if worker:
        text = f"[{worker}] {text.strip()}"
    print(sanitize(text), file=sys.stderr, flush=True)


def track(steps: Collection[T], title: str) -> Iterator[T]:
    """Yield the steps, and show their progress if they turn out to be slow.

    Between steps, a worker waits while another worker is timing a model.
    """
    from tqdm import tqdm

    machine = workers.current()
    if sys.stderr.isatty() and not machine.worker:
        yield from tqdm(steps, desc=f"  {title}", leave=False, delay=1, dynamic_ncols=True)
        return
    start = time.monotonic()
    last_shown = start
    for done, step in enumerate(steps):
        machine.give_way()
        now = time.monotonic()
        if now - last_shown > LOG_INTERVAL_S:
            last_shown = now
            say(tqdm.format_meter(done, len(steps), now - start, prefix=f"  {title}", ascii=True))
        yield step
