"""A child process that never outlives this process, with the end of its standard error."""

import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from pytest_nash.core.secrets import masked
from pytest_nash.core.text import clipped
from pytest_nash.hardware import processes

KEPT_LOG = 64_000  # bytes that are kept from the end of standard error
LOG_WAIT_S = 0.1  # for the rest of standard error to arrive, before it is shown
GRACE_S = 1.0  # for the program to end by itself once its input is closed
# The limits on how much of standard error a message shows.
MAX_SHOWN_LINES = 6
MAX_SHOWN_CHARACTERS = 4000
# The watchdog leads the program's process group, and kills the group when its own input closes.
# That also happens when this process is killed.
WATCHDOG = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"


class _Log:
    """The end of a program's standard error, which a thread keeps reading."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.size = 0  # of all that was written, in bytes
        self._tail = bytearray()
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def text(self) -> str:
        """Return what is kept, with secrets masked."""
        self._reader.join(LOG_WAIT_S)  # wait for what is still in the pipe
        tail = bytes(self._tail)
        # The text may stop inside a secret. `masked` hides such a partial secret only if an ellipsis follows it.
        text = masked(tail.decode(errors="replace") + "…").removesuffix("…")
        if len(tail) >= KEPT_LOG:
            # The text was cut, so it may also start inside a secret. Drop its start.
            dropped = min(KEPT_LOG // 4, len(text) // 2)
            text = text[dropped:]
        return text

    def last_lines(self) -> list[str]:
        lines = self.text()[-MAX_SHOWN_CHARACTERS:].strip().splitlines()
        return lines[-MAX_SHOWN_LINES:]

    def _read(self, pipe: IO[bytes]) -> None:
        """Read the pipe until it closes, and keep its last `KEPT_LOG` bytes."""
        with suppress(OSError, ValueError), pipe:
            for block in iter(lambda: pipe.read(KEPT_LOG), b""):
                self._tail += block
                del self._tail[:-KEPT_LOG]
                self.size += len(block)


class Child:
    """A running program. Calling `stop` ends it, and its children."""

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path | None = None,
        stdout: int = subprocess.DEVNULL,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Start the program. Raise OSError or ValueError if it cannot be started."""
        started: list[subprocess.Popen[bytes]] = []  # the watchdog, if there is one, and then the program
        self.stop = weakref.finalize(self, _stop, started)
        try:
            if os.name == "posix":
                watchdog = [sys.executable, "-I", "-S", "-c", WATCHDOG]
                started.append(subprocess.Popen(watchdog, stdin=subprocess.PIPE, process_group=0))
            self.process = subprocess.Popen(
                arguments,
                cwd=folder,
                env=variables,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.PIPE,
                process_group=started[0].pid if started else None,  # the watchdog's group
            )
        except (OSError, ValueError):
            self.stop()
            raise
        started.append(self.process)
        assert self.process.stderr is not None
        self.log = _Log(self.process.stderr)

    def kill(self) -> None:
        """Stop a program that would not end by itself once its input is closed."""
        self.process.kill()
        self.stop()

    def stderr_tail(self) -> str:
        """Return the end of the program's standard error, formatted to follow a message."""
        return "".join(f"\n  stderr    {clipped(line, 300)}" for line in self.log.last_lines())


def _stop(started: list["subprocess.Popen[bytes]"]) -> None:
    """Stop the program, then its watchdog, and then any of their children that remain."""
    live_pids = [process.pid for process in started if process.poll() is None]
    process_tree = processes.with_children(live_pids)
    for process in reversed(started):
        with suppress(OSError, subprocess.TimeoutExpired):
            assert process.stdin is not None
            process.stdin.close()
            process.wait(GRACE_S)
    for member in process_tree:  # the watchdog misses any child that left the process group
        with suppress(psutil.Error):
            member.kill()
    for process in started:
        process.wait()
