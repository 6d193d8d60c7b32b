"""The other processes on this machine that run a model: which they are, and what they use."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

SAMPLE_S = 0.005  # between two readings of memory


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
    """Return the CPU time that the processes have used, including their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # user and system time, of the process and of its children
    return total


def resident_during(work: Callable[[], object], pids: Sequence[int]) -> tuple[int, int | None]:
    """Run `work`, and return the most bytes that the processes were seen to hold meanwhile, and their peak.

    The peak is the system's record since each process started, or None if that is unknown.
    Memory is read throughout, so that a short-lived child counts too.
    """
    readings = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(SAMPLE_S):
            readings.append(resident(with_children(pids)))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    readings.append(resident(with_children(pids)))
    held = max(now for now, _ in readings)
    _, last_peak = readings[-1]
    if last_peak is None:
        return held, None
    return held, max(peak or now for now, peak in readings)


def resident(processes: Iterable[psutil.Process]) -> tuple[int, int | None]:
    """Return the bytes that the processes hold now, and the sum of their peaks, or None if a peak is unknown."""
    now = 0
    peaks = []
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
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
    return None if memory.rss else 0  # a process that holds nothing, such as a zombie, adds no peak
