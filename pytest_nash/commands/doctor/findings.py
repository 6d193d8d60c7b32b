"""Turn the outcome of a check into one line of the doctor's report."""

import io
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_nash.core.errors import NashError, first_line

Status = Literal["ok", "skipped", "FAILED"]
Check = Callable[[], str]  # returns the text for its line of the report; raises to skip or fail


class SkippedError(Exception):
    """Raised to skip a check that lacks something it needs. The message says what is missing."""


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    status: Status
    title: str
    detail: str

    def __str__(self) -> str:
        return f"  {self.status:<8} {self.title:<38} {self.detail}".rstrip()


def run(title: str, check: Check) -> Finding:
    """Run a check, and return its outcome. Errors are caught, so that one check's fault does not stop the next."""
    try:
        with redirect_stderr(io.StringIO()):
            return Finding("ok", title, check())
    except SkippedError as reason:
        return Finding("skipped", title, str(reason))
    except NashError as error:
        one_line = " ".join(str(error).split())
        return Finding("FAILED", title, one_line)
    except Exception as error:
        return Finding("FAILED", title, f"{type(error).__name__} in {_error_location(error)}: {first_line(error)}")


def _error_location(error: Exception) -> str:
    """Return the last file and line of this package in the error's traceback."""
    package = Path(__file__).parents[2]
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if Path(frame.filename).is_relative_to(package)]
    last = own_frames[-1]
    file = Path(last.filename).relative_to(package)
    return f"{file.as_posix()}:{last.lineno}"
