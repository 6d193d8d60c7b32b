"""A child process that answers lines of input with lines of output."""

import os
import queue
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from pytest_nash.backends.external.child import GRACE_S, Child
from pytest_nash.core.text import clipped, shown_size

MAX_LINE = 16 * 10**6  # bytes
MAX_LOG = 16 * 10**6  # bytes of standard error, while one answer is awaited


class ProgramError(Exception):
    """A fault of the program. The message is worded to follow the program's name."""


class Program(Child):
    """A running program that answers each line with a line."""

    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        executable = os.path.expanduser(arguments[0])  # noqa: PTH111 (a path would lose its "./")
        try:
            super().__init__([executable, *arguments[1:]], folder, stdout=subprocess.PIPE)
        except (OSError, ValueError) as error:
            raise ProgramError(f"cannot be started ({error}). Check its path; no shell is involved.") from None
        self.pid = self.process.pid
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=2)
        threading.Thread(target=_read_lines, args=(self.process.stdout, self._lines), daemon=True).start()

    def ask(self, line: bytes, timeout: float) -> bytes:
        """Send a line, and return its answer. Raise `ProgramError` if no line comes within `timeout` seconds."""
        if not self._lines.empty():
            stray_line = self._next_line(timeout=0)
            excerpt = clipped(stray_line.decode(errors="replace").strip(), 200)
            raise ProgramError(f"wrote {excerpt!r} unasked. Print all but the answers to standard error.")
        # Write from a thread: if the program does not read its input, writing a long line blocks for ever.
        threading.Thread(target=_write_line, args=(self.process.stdin, line), daemon=True).start()
        return self._next_line(timeout)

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
                self.process.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                raise ProgramError("closed its standard output. It must stay up, and answer each line.") from None
        exit_code = self.process.poll()
        if exit_code is None:
            raise ProgramError(
                f"gave no answer in {timeout:g} s. Flush each line that it writes, or raise --nash-timeout."
            )
        ending = f"was killed by signal {-exit_code}" if exit_code < 0 else f"ended with exit code {exit_code}"
        raise ProgramError(f"{ending}. It must stay up, and answer each line.")

    def _wait_for_line(self, timeout: float) -> bytes | None:
        """Return the next line, b"" if the output was closed, or None if the program ended or the time ran out."""
        deadline = time.monotonic() + timeout
        logged_before = self.log.size
        while True:
            if self.log.size - logged_before > MAX_LOG:
                raise ProgramError(
                    f"wrote over {shown_size(MAX_LOG)} to standard error, the limit for one answer. Make it log less."
                )
            # The output need not close when the program ends, as a child of it may still hold the pipe.
            ended = self.process.poll() is not None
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
