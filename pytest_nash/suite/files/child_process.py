"""Running a native reader in a process of its own, which is stopped if it takes too much memory or time.

Such a reader allocates whatever a file declares, in one call, and may abort when that fails.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import psutil

from pytest_nash.core.text import shown_size

# Each limit is the larger of two figures: a fixed one, and one for each byte of the file.
MEMORY = 10**9
MEMORY_PER_BYTE = 100
SECONDS = 6  # of CPU time, so that load on the machine cannot get a file refused
SECONDS_PER_BYTE = 5e-6

POLL_SECONDS = 0.01
OUT_OF_MEMORY = ("memory allocation of", "MemoryError", "Out of memory", "bad_alloc", "capacity overflow")
TOO_MANY_CELLS = "Cell limit exceeded"  # calamine's own refusal of a grid that would take over 3 GB


class TooCostlyError(Exception):
    """The error for a reader that was stopped. Its text says what was needed, as in "more than 1GB of memory"."""


class FailedError(Exception):
    """The error for a reader that failed by itself. Its text is the last line of the reader's error."""


def run(script: ModuleType, path: Path, *arguments: str) -> str:
    """Run one of our modules as a script on a file, and return what it prints.

    Raise TooCostlyError if it takes too much memory or time, and FailedError if it fails in any other way.
    """
    # Without -P, the modules beside the script would hide those of the standard library.
    command = [sys.executable, "-P", "-Wignore", str(script.__file__), str(path), *arguments]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors) as child:
            try:
                _watch(child, path.stat().st_size)
            finally:
                child.kill()
        if child.returncode == 0:
            output.seek(0)
            return output.read().decode()
        errors.seek(0)
        message = errors.read().decode(errors="replace").strip()
    raise _failure(child.returncode, message)


def _failure(status: int, message: str) -> TooCostlyError | FailedError:
    """Return the error for a reader that ended with this exit status and wrote this to its standard error."""
    if TOO_MANY_CELLS in message:
        return TooCostlyError("too much memory")
    was_killed = status == -9  # as the kernel ends a process when the memory runs out
    if was_killed or any(sign in message for sign in OUT_OF_MEMORY):
        return TooCostlyError("more memory than is free")
    last_line = message.rpartition("\n")[2]
    return FailedError(last_line or f"its reader ended with status {status}")


def max_memory(size: int) -> int:
    """Return the bytes of memory that reading a file of that size may take."""
    return max(MEMORY, MEMORY_PER_BYTE * size)


def _watch(child: "subprocess.Popen[bytes]", size: int) -> None:
    """Wait for the child to end. Raise TooCostlyError if it passes the limits for a file of `size` bytes."""
    max_seconds = max(SECONDS, SECONDS_PER_BYTE * size)
    while child.poll() is None:
        with suppress(psutil.Error):  # the child has just ended
            process = psutil.Process(child.pid)
            if process.memory_info().rss > max_memory(size):
                raise TooCostlyError(f"more than {shown_size(max_memory(size))} of memory")
            if process.cpu_times().user > max_seconds:
                raise TooCostlyError(f"more than {max_seconds:.0f} seconds")
        with suppress(subprocess.TimeoutExpired):
            child.wait(POLL_SECONDS)
