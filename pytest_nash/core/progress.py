"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from pytest_nash.core.text import inert

T = TypeVar("T")
LOG_INTERVAL_S = 15.0


def say(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def track(steps: Collection[T], title: str) -> Iterator[T]:
    """Yield the steps, showing the time left once they prove slow."""
    from tqdm import tqdm

    if sys.stderr.isatty():
        yield from tqdm(steps, desc=f"  {title}", leave=False, delay=1, dynamic_ncols=True)
        return
    start = shown = time.monotonic()
    for done, step in enumerate(steps):
        if (now := time.monotonic()) - shown > LOG_INTERVAL_S:
            shown = now
            say(tqdm.format_meter(done, len(steps), now - start, prefix=f"  {title}", ascii=True))
        yield step
