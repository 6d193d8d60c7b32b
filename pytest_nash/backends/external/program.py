"""A child process that answers lines of input with lines of output, and never outlives this process."""

import os
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from pytest_nash.core.secrets import masked
from pytest_nash.core.text import clipped, shown_size
from pytest_nash.hardware import processes

MAX_LINE = 16 * 10**6  # bytes
MAX_LOG = 16 * 10**6  # bytes of standard error, while one answer is awaited
KEPT_LOG = 64_000  # bytes that are kept from the end of standard error
LOG_WAIT_S = 0.1  # for the rest of standard error to arrive, before it is shown
GRACE_S = 1.0  # for the program to end by itself once its input is closed
# The limits on how much of standard error a message shows.
MAX_SHOWN_LINES = 6
MAX_SHOWN_CHARACTERS = 4000
# The watchdog leads the program's process group, and kills the group when its own input closes.
# That also happens when this process is killed.
WATCHDOG = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"


class ProgramError(Exception):
    """A fault of the program. The message is worded to follow the program's name."""


class _Log:
    """The end of a program's standard error, which a thread keeps reading."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.size = 0  # of all that was written, in bytes
        self._tail = bytearray()
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def last_lines(self) -> list[str]:
        """Return the last few lines, with secrets masked."""
        self._reader.join(LOG_WAIT_S)  # wait for what is still in the pipe
        tail = bytes(self._tail)
        # The text may stop inside a secret. `masked` hides such a partial secret only if an ellipsis follows it.
        text = masked(tail.decode(errors="replace") + "…").removesuffix("…")
        if len(tail) >= KEPT_LOG:
            # The text was cut, so it may also start inside a secret. Drop its start.
            dropped = min(KEPT_LOG // 4, len(text) // 2)
            text = text[dropped:]
        lines = text[-MAX_SHOWN_CHARACTERS:].strip().splitlines()
        return lines[-MAX_SHOWN_LINES:]

    def _read(self, pipe: IO[bytes]) -> None:
        """Read the pipe until it closes, and keep its last `KEPT_LOG` bytes."""
        with suppress(OSError, ValueError), pipe:
            for block in iter(lambda: pipe.read(KEPT_LOG), b""):
                self._tail += block
                del self._tail[:-KEPT_LOG]
                self.size += len(block)


class Program:
    """A running program that answers each line with a line. Calling `stop` ends it, and its children."""

    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        started: list[subprocess.Popen[bytes]] = []  # the watchdog, if there is one, and then the program
        self.stop = weakref.finalize(self, _stop, started)
        try:
            if os.name == "posix":
                watchdog = [sys.executable, "-I", "-S", "-c", WATCHDOG]
                started.append(subprocess.Popen(watchdog, stdin=subprocess.PIPE, process_group=0))
            executable = os.path.expanduser(arguments[0])  # noqa: PTH111 (a path would lose its "./")
            self._process = subprocess.Popen(
                [executable, *arguments[1:]],
                cwd=folder,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=started[0].pid if started else None,  # the watchdog's group
            )
        except (OSError, ValueError) as error:
            self.stop()
            raise ProgramError(f"cannot be started ({error}). Check its path; no shell is involved.") from None
        started.append(self._process)
        assert self._process.stderr is not None
        self._log = _Log(self._process.stderr)
        self.pid = self._process.pid
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=2)
        threading.Thread(target=_read_lines, args=(self._process.stdout, self._lines), daemon=True).start()

    def ask(self, line: bytes, timeout: float) -> bytes:
        """Send a line, and return its answer. Raise `ProgramError` if no line comes within `timeout` seconds."""
        if not self._lines.empty():
            stray_line = self._next_line(timeout=0)
            excerpt = clipped(stray_line.decode(errors="replace").strip(), 200)
            raise ProgramError(f"wrote {excerpt!r} unasked. Print all but the answers to standard error.")
        # Write from a thread: if the program does not read its input, writing a long line blocks for ever.
        threading.Thread(target=_write_line, args=(self._process.stdin, line), daemon=True).start()
        return self._next_line(timeout)

    def stderr_tail(self) -> str:
        """Return the end of the program's standard error, formatted to follow a message."""
        return "".join(f"\n  stderr    {clipped(line, 300)}" for line in self._log.last_lines())

    def _next_line(self, timeout: float) -> bytes:
        """Return the program's next line, which is never empty, or raise an error that says why there is none."""
        line = self._wait_for_line(timeout)
        if line and len(line) > MAX_LINE:
            raise ProgramError(
                f"wrote a line of over {shown_size(MAX_LINE)}, the limit for one answer. "
                "It must end each answer with a line break."
            )
        if line:
            return line

        output_closed = line is not None
        if output_closed:
            try:
                self._process.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                raise ProgramError("closed its standard output. It must stay up, and answer each line.") from None
        exit_code = self._process.poll()
        if exit_code is None:
            raise ProgramError(
                f"gave no answer in {timeout:g} s. Flush each line that it writes, or raise --nash-timeout."
            )
        ending = f"was killed by signal {-exit_code}" if exit_code < 0 else f"ended with exit code {exit_code}"
        raise ProgramError(f"{ending}. It must stay up, and answer each line.")

    def _wait_for_line(self, timeout: float) -> bytes | None:
        """Return the next line, b"" if the output was closed, or None if the program ended or the time ran out."""
        deadline = time.monotonic() + timeout
        logged_before = self._log.size
        while True:
            if self._log.size - logged_before > MAX_LOG:
                raise ProgramError(
                    f"wrote over {shown_size(MAX_LOG)} to standard error, the limit for one answer. Make it log less."
                )
            # The output need not close when the program ends, as a child of it may still hold the pipe.
            ended = self._process.poll() is not None
            with suppress(queue.Empty):
                return self._lines.get(timeout=min(GRACE_S, timeout))
            if ended or time.monotonic() >= deadline:
                return None


def _read_lines(output: IO[bytes], lines: queue.Queue[bytes]) -> None:
    """Put each line of the output in the queue, and b"" at its end. Stop reading if the queue stays full."""
    with suppress(OSError, ValueError, queue.Full), open(output.fileno(), "rb", closefd=False) as buffered, output:
        while True:
            line = buffered.readline(MAX_LINE + 1)
            lines.put(line, timeout=GRACE_S)
            if not line:
                break


def _write_line(pipe: IO[bytes], line: bytes) -> None:
    """Write a whole line. A failure is ignored: it means that the program has ended, which the reader reports."""
    rest = memoryview(line + b"\n")
    with suppress(OSError, ValueError):
        while rest:
            written = pipe.write(rest)
            rest = rest[written:]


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
