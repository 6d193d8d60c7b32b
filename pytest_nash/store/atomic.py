"""Writing under a temporary name and renaming, so that a reader sees the old content or the new."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_nash.core.errors import NashError, first_line


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder. It becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        if draft.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        draft.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def check_new(folder: Path) -> None:
    if is_taken(folder):
        raise NashError(f"{folder} is not empty, and nothing is overwritten. Give a new folder.")


def is_taken(folder: Path) -> bool:
    return folder.exists() and (folder.is_file() or any(folder.iterdir()))


@contextmanager
def new_folder(target: Path, remedy: str = "Choose a new folder with room that can be written") -> Iterator[Path]:
    """As `replacing`, for a folder that a user named. Call `check_new` before the work, to refuse early too."""
    try:
        with replacing(target.resolve()) as draft:
            yield draft
            if is_taken(target):
                raise FileExistsError("it is not empty, and nothing is overwritten")
    except OSError as error:
        raise NashError(f"Cannot write {target} ({first_line(error)}). {remedy}.") from None


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
