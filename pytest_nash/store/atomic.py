"""Writing under a temporary name and renaming, so that a reader sees the old content or the new."""

import json
import os
import platform
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_nash.core import secrets
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, first_line

# A draft is the temporary file or folder that is written, and then renamed to its target.
DRAFT = re.compile(r"\.nash-(?P<host>\w{8})-(?P<process>\d+)-\w{32}\.tmp")
ABANDONED_S = 24 * 3600  # the age at which any draft counts as abandoned


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder. It becomes `target` only if the block finishes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    sweep(target.parent)
    draft = _draft_path(target)
    try:
        yield draft
        if draft.is_dir() and target.exists():
            discard(target)
        draft.replace(target)
    except Exception as error:
        if type(error) is Exception and "(os error " in str(error):  # how `tokenizers` reports a full disk
            raise OSError(str(error)) from error
        raise
    finally:
        _delete(draft)


def discard(target: Path) -> None:
    """Delete a file or a folder. It is renamed first, so that no folder is ever seen half deleted."""
    with suppress(FileNotFoundError):
        renamed = target.replace(_draft_path(target))
        _delete(renamed)


def sweep(folder: Path) -> None:
    """Delete the drafts of this machine's dead processes, and any draft that is over a day old."""
    for path in folder.glob(".nash-*.tmp"):
        match = DRAFT.fullmatch(path.name)
        if not match:
            continue
        import psutil

        with suppress(OSError):
            writer_is_dead = match["host"] == _host() and not psutil.pid_exists(int(match["process"]))
            if writer_is_dead or time.time() - path.stat().st_mtime > ABANDONED_S:
                _delete(path)


def _draft_path(target: Path) -> Path:
    """Return a new temporary path beside the target, named for this machine and this process."""
    return target.with_name(f".nash-{_host()}-{os.getpid()}-{uuid.uuid4().hex}.tmp")


def _host() -> str:
    """Return a short id of this machine or container. Each container numbers its processes separately."""
    link = Path("/proc/self/ns/pid")
    namespace = str(link.readlink()) if link.exists() else False
    return digest([platform.node(), namespace], 8)


def _delete(path: Path) -> None:
    """Delete a file or a folder, and ignore any failure."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def check_new(folder: Path) -> None:
    """Raise an error if writing the folder would overwrite something."""
    if is_taken(folder):
        raise NashError(f"{folder} is not empty, and nothing is overwritten. Give a new folder.")


def is_taken(folder: Path) -> bool:
    """Return whether the path is a file, or a folder that is not empty."""
    return folder.exists() and (folder.is_file() or any(folder.iterdir()))


@contextmanager
def new_folder(target: Path, remedy: str = "Choose a new folder with room that can be written") -> Iterator[Path]:
    """Yield a path at which to make a folder that a user named. It becomes `target` only if the block finishes.

    A `target` that is not empty is refused at the end. Call `check_new` before the work, to refuse it early too.
    """
    try:
        with replacing(target.resolve()) as draft:
            yield draft
            if is_taken(target):
                raise FileExistsError("it is not empty, and nothing is overwritten")
    except OSError as error:
        raise NashError(f"Cannot write {target} ({first_line(error)}). {remedy}.") from None


def write_text(target: Path, text: str) -> None:
    """Write a file whole or not at all, and make its folder. Secrets are masked, except in a `.yaml` file."""
    text = _mask_secrets(text, target.suffix)
    with replacing(target) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _mask_secrets(text: str, suffix: str) -> str:
    """Return a file's text with its secrets masked.

    JSON is masked value by value, so that it stays valid. YAML is not masked, as a suite names the user's files.
    """
    masked = secrets.masked(text)
    if masked == text or suffix == ".yaml":
        return text
    if suffix == ".jsonl":
        lines = [_mask_secrets_in_json(line, indent=None) if line else "" for line in text.split("\n")]
        return "\n".join(lines)
    if suffix == ".json":
        return _mask_secrets_in_json(text.removesuffix("\n"), indent=1) + "\n"
    return masked


def _mask_secrets_in_json(text: str, indent: int | None) -> str:
    """Return JSON text with its secrets masked. Text with nothing to mask keeps its layout."""
    content = json.loads(text)
    masked = secrets.masked_json(content)
    if masked == content:
        return text
    return json.dumps(masked, indent=indent, ensure_ascii=False)
