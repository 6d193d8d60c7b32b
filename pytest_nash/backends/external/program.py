"""A child process that is spoken to in lines, and that does not outlive this one."""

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
MAX_LOG = 16 * 10**6  # of standard error, while one answer is awaited
KEPT_LOG = 64_000
LOOK_S = 0.1
GRACE_S = 1.0  # for it to end by itself once its input is closed
LAST_LINES = 6
LAST_CHARACTERS = 4000
# It leads the program's process group, and kills that when its input closes: so also when this process is killed.
WATCHDOG = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"


class ProgramError(Exception):
    """Its text follows the program's name."""


class _Log:
    """The end of a program's standard error."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.size = 0  # of all that was written
        self._end = bytearray()
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def last_lines(self) -> list[str]:
        self._reader.join(LOOK_S)  # for what is still in the pipe
        # Either end may lie inside a secret. An ellipsis has its start masked, and a cut start is dropped.
        end = bytes(self._end)
        text = masked(end.decode(errors="replace") + "…").removesuffix("…")
        if len(end) >= KEPT_LOG:
            text = text[min(KEPT_LOG // 4, len(text) // 2) :]
        return text[-LAST_CHARACTERS:].strip().splitlines()[-LAST_LINES:]

    def _read(self, pipe: IO[bytes]) -> None:
        with suppress(OSError, ValueError), pipe:
            for block in iter(lambda: pipe.read(KEPT_LOG), b""):
                self._end += block
                del self._end[:-KEPT_LOG]
                self.size += len(block)


class Program:
    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        started: list[subprocess.Popen[bytes]] = []
        self.stop = weakref.finalize(self, _stop, started)
        try:
            if os.name == "posix":
                watchdog = [sys.executable, "-I", "-S", "-c", WATCHDOG]
                started.append(subprocess.Popen(watchdog, stdin=subprocess.PIPE, process_group=0))
            self._process = subprocess.Popen(
                [os.path.expanduser(arguments[0]), *arguments[1:]],  # noqa: PTH111 (a path would lose its "./")
                cwd=folder,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=started[0].pid if started else None,
            )
        except (OSError, ValueError) as error:
            self.stop()
            raise ProgramError(f"cannot be started ({error}). Check its path; no shell is involved.") from None
        started.append(self._process)
        assert self._process.stderr is not None
        self._log = _Log(self._process.stderr)
        self.pid, self._lines = self._process.pid, queue.Queue[bytes](maxsize=2)
        threading.Thread(target=_read, args=(self._process.stdout, self._lines), daemon=True).start()

    def ask(self, line: bytes, timeout: float) -> bytes:
        if not self._lines.empty() and (unasked := self._next(0)):
            text = clipped(unasked.decode(errors="replace").strip(), 200)
            raise ProgramError(f"wrote {text!r} unasked. Print all but the answers to standard error.")
        # In a thread, as a program that does not read would block a long line for ever.
        threading.Thread(target=_write, args=(self._process.stdin, line), daemon=True).start()
        return self._next(timeout)

    def last_words(self) -> str:
        """The end of its standard error, to follow a message."""
        return "".join(f"\n  stderr    {clipped(line, 300)}" for line in self._log.last_lines())

    def _next(self, timeout: float) -> bytes:
        deadline, line = time.monotonic() + timeout, None
        logged = self._log.size
        while line is None:
            if self._log.size - logged > MAX_LOG:
                raise ProgramError(
                    f"wrote over {shown_size(MAX_LOG)} to standard error, the limit for one answer. Make it log less."
                )
            ended = self._process.poll() is not None  # a child of it may still hold its output open
            with suppress(queue.Empty):
                line = self._lines.get(timeout=min(GRACE_S, timeout))
            if ended or time.monotonic() >= deadline:
                break
        if line and len(line) > MAX_LINE:
            raise ProgramError(
                f"wrote a line of over {shown_size(MAX_LINE)}, the limit for one answer. "
                "It must end each answer with a line break."
            )
        if line:
            return line
        if line is not None:
            try:
                self._process.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                raise ProgramError("closed its standard output. It must stay up, and answer each line.") from None
        if (code := self._process.poll()) is None:
            raise ProgramError(
                f"gave no answer in {timeout:g} s. Flush each line that it writes, or raise --nash-timeout."
            )
        how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        raise ProgramError(f"{how}. It must stay up, and answer each line.")


def _read(output: IO[bytes], lines: queue.Queue[bytes]) -> None:
    """An empty line marks the end. A program that floods its output is left to block."""
    with suppress(OSError, ValueError, queue.Full), open(output.fileno(), "rb", closefd=False) as buffered, output:
        while line := buffered.readline(MAX_LINE + 1):
            lines.put(line, timeout=GRACE_S)
        lines.put(b"", timeout=GRACE_S)


def _write(pipe: IO[bytes], line: bytes) -> None:
    """If it fails, the program has ended, which the reader reports."""
    rest = memoryview(line + b"\n")
    with suppress(OSError, ValueError):
        while rest:
            rest = rest[pipe.write(rest) :]


def _stop(started: list["subprocess.Popen[bytes]"]) -> None:
    """The program first, and then its watchdog."""
    family = processes.with_children([process.pid for process in started if process.poll() is None])
    for process in reversed(started):
        with suppress(OSError, subprocess.TimeoutExpired):
            assert process.stdin is not None
            process.stdin.close()
            process.wait(GRACE_S)
    for member in family:  # any that left the group
        with suppress(psutil.Error):
            member.kill()
    for process in started:
        process.wait()
