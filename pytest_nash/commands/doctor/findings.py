"""One line of the doctor's report, and turning a check's outcome into one."""

import io
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_nash.core.errors import NashError, first_line

Status = Literal["ok", "skipped", "FAILED"]
Check = Callable[[], str]  # it says what it saw, or raises


class SkippedError(Exception):
    """What a check needs is not here. The text says how to get it."""


@dataclass(frozen=True)
class Finding:
    status: Status
    title: str
    detail: str

    def __str__(self) -> str:
        return f"  {self.status:<8} {self.title:<38} {self.detail}".rstrip()


def run(title: str, check: Check) -> Finding:
    """No fault of one check stops the next."""
    try:
        with redirect_stderr(io.StringIO()):
            return Finding("ok", title, check())
    except SkippedError as reason:
        return Finding("skipped", title, str(reason))
    except NashError as error:
        return Finding("FAILED", title, " ".join(str(error).split()))
    except Exception as error:
        return Finding("FAILED", title, f"{type(error).__name__} in {_place(error)}: {first_line(error)}")


def _place(error: Exception) -> str:
    """The last line of this package that it passed."""
    package = Path(__file__).parents[2]
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(frame for frame in reversed(frames) if Path(frame.filename).is_relative_to(package))
    return f"{Path(frame.filename).relative_to(package).as_posix()}:{frame.lineno}"
