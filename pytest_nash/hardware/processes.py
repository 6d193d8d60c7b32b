"""The other processes on this machine that run a model: which they are, and what they use."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def listening(port: int) -> list[int]:
    """Return the ids of the processes that listen on a TCP port, as far as this user may see them."""
    try:
        sockets = psutil.net_connections("tcp")
    except psutil.Error:
        return []
    pids = set()
    for socket in sockets:
        is_listener = socket.status == psutil.CONN_LISTEN and socket.laddr and socket.laddr.port == port
        if is_listener and socket.pid:
            pids.add(socket.pid)
    return sorted(pids)


def with_children(pids: Iterable[int]) -> list[psutil.Process]:
    """Return these processes and all their descendants, each once. A process that has ended is left out."""
    found: list[psutil.Process] = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Return the CPU time that the processes have used, with that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # user and system time, of the process and of its children
    return total


def resident(processes: Iterable[psutil.Process]) -> tuple[int, int | None]:
    """Return the bytes that the processes hold now, and the sum of their peaks, or None if a peak is unknown."""
    now = 0
    peaks = []
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            memory = process.memory_info()
            now += memory.rss
            peaks.append(_peak_bytes(process.pid, memory))
    if None in peaks:
        return now, None
    total_peak = sum(peak for peak in peaks if peak)
    return now, max(now, total_peak)


def _peak_bytes(pid: int, memory: Any) -> int | None:
    """Return the most that a process ever held, or None if that is unknown. `memory` is its `memory_info()`."""
    if psutil.LINUX:
        status = Path(f"/proc/{pid}/status").read_text()
        kilobytes = re.search(r"VmHWM:\s+(\d+)", status)
        if kilobytes:
            return 1024 * int(kilobytes[1])
    if hasattr(memory, "peak_wset"):  # on Windows
        return int(memory.peak_wset)
    return None if memory.rss else 0
