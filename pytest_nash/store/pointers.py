"""The stand-ins that Git LFS and git-annex leave for a file whose content was not fetched."""

import re
from pathlib import Path

from pytest_nash.core.errors import NashError

LFS = b"version https://git-lfs"
ANNEX = re.compile(rb"(?:(?:\.\./)*\.git)?/annex/objects/")
HEAD_BYTES = 256


def refuse_pointer(path: Path) -> None:
    """Raise an error that says how to fetch the file, if it is a pointer. A folder or an absent path passes."""
    head = b""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    elif path.is_symlink() and not path.exists():
        head = bytes(path.readlink())  # git-annex leaves a broken link
    if head.startswith(LFS):
        raise NashError(f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs pull` in its repository.")
    if ANNEX.match(head):
        raise NashError(f"{path} is a git-annex pointer, and not the file itself. Run `git annex get` in its folder.")
