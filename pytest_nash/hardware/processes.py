"""The other processes on this machine that run a model: which they are, and what they use."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def listening(port: int) -> list[int]:
    """On that TCP port, as far as this user may see."""
    try:
        sockets = psutil.net_connections("tcp")
    except psutil.Error:
        return []
    listeners = (entry for entry in sockets if entry.status == psutil.CONN_LISTEN)
    return sorted({entry.pid for entry in listeners if entry.pid and entry.laddr and entry.laddr.port == port})


def with_children(pids: Iterable[int]) -> list[psutil.Process]:
    found: list[psutil.Process] = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def resident(processes: Iterable[psutil.Process]) -> tuple[int, int | None]:
    """The bytes that they hold now, and the sum of the most that each ever held, if the system keeps that."""
    now, peaks = 0, list[int | None]()
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            now += (size := process.memory_info()).rss
            status = Path(f"/proc/{process.pid}/status").read_text() if psutil.LINUX else ""
            peak = re.search(r"VmHWM:\s+(\d+)", status)
            peaks.append(1024 * int(peak[1]) if peak else getattr(size, "peak_wset", None if size.rss else 0))
    return now, None if None in peaks else max(now, sum(filter(None, peaks)))
