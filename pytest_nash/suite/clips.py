"""Turning a cell of a suite's audio column into a clip. The cell is a path, bytes, or the Hub's dict of both."""

from functools import lru_cache
from pathlib import Path

from pytest_nash.core.audio import Audio, hashed, hashed_file
from pytest_nash.core.errors import NashError
from pytest_nash.store.pointers import refuse_pointer
from pytest_nash.suite.columns import dig
from pytest_nash.suite.files.rows import Row, blank

SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".webm", ".aiff", ".sph")
COMMON_VOICE_FOLDER = "clips"  # Common Voice's tables leave this folder out of their paths


def with_clip(row: Row, column: str, folder: Path, place: str) -> Row:
    """Return the row with a clip in place of its audio cell."""
    cell = dig(row, column, place)
    if isinstance(cell, dict):
        name = cell.get("path")
        content = cell.get("bytes")
    else:  # the cell is a path or bytes, and the checks below tell which
        name = content = cell

    if isinstance(content, bytes):
        shown_name = name if isinstance(name, str) else f"in '{column}'"
        return row | {column: Audio(content, hashed(content), shown_name, place)}
    if not isinstance(name, str) or blank(name):
        raise NashError(f"{place}: '{column}' holds no path and no audio file. Add one, or remove that row.")
    return row | {column: _clip_from_file(name, folder, place)}


def _clip_from_file(name: str, folder: Path, place: str) -> Audio:
    """Return the clip at a path. A relative path starts from `folder`, or else from `clips/` in that folder."""
    relative = name.strip().replace("\\", "/")
    file = folder / relative
    try:
        if not file.is_file():
            file = folder / COMMON_VOICE_FOLDER / relative
        if not file.is_file():
            raise NashError(
                f"{place}: the clip {folder / relative} is missing. "
                f"A path starts from the data file's folder, or from {COMMON_VOICE_FOLDER}/ in it."
            )
        return Audio(file.absolute(), _hash_of(file, file.stat().st_mtime_ns), name, place)
    except OSError as error:
        raise NashError(f"{place}: the clip {file} cannot be read ({error.strerror}). Mend that.") from None


@lru_cache(maxsize=2**17)
def _hash_of(file: Path, modified: int) -> str:
    """Hash a file. The result is cached, as a run reads the rows several times. `modified` is only a cache key."""
    refuse_pointer(file)
    return hashed_file(file)
