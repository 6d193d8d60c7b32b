"""WordNet for METEOR's synonyms: nltk's own copy, or the system's."""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader

from pytest_nash.core.errors import NashError

FOLDERS = (Path(sys.prefix, "share/wordnet"), Path("/usr/share/wordnet"))
LEXICOGRAPHER_FILES = 45  # the number of lines in WordNet's file `lexnames`
REMEDY = "Run `nash fetch`, or install Debian's wordnet-base"


class EnglishReader(WordNetCorpusReader):  # type: ignore[misc]
    """A reader of a plain WordNet folder, which lacks `lexnames` and other languages. METEOR uses neither."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            lines = [f"{number:02} unnamed.{number} 0\n" for number in range(LEXICOGRAPHER_FILES)]
            return io.StringIO("".join(lines))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        """Do nothing. The base class maps other languages here, which would load nltk's own copy of WordNet."""


def find() -> Any | None:
    """Return a reader of nltk's WordNet or else the system's, or None if there is neither."""
    for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            return _load_reader(nltk.data.find(name))
        except LookupError:
            continue
    folder = _system_folder()
    if folder is None:
        return None
    if str(folder) not in nltk.data.path:  # nltk refuses to read a folder that is not on this path
        nltk.data.path.append(str(folder))
    return _load_reader(str(folder))


def _system_folder() -> Path | None:
    """Return the folder of the system's WordNet, or None. WordNet's own variable `WNSEARCHDIR` overrides FOLDERS."""
    named = os.environ.get("WNSEARCHDIR")
    folders = [Path(named)] if named else FOLDERS
    for folder in folders:
        if (folder / "index.noun").exists():
            return folder
    return None


def ensure() -> None:
    """Download nltk's copy if there is no WordNet yet."""
    if find() is not None:
        return
    try:
        nltk.download("wordnet", quiet=True, raise_on_error=True)
        cause = None if find() else "nltk stored no copy"
    except (ValueError, OSError) as error:
        cause = " ".join(str(error).split())
    if cause:
        raise NashError(
            f"WordNet cannot be downloaded ({cause}). Install Debian's wordnet-base, or set WNSEARCHDIR to a copy."
        )


_readers: dict[str, Any] = {}


def _load_reader(root: Any) -> Any:
    """Return the reader of the WordNet at `root`, which is loaded only once."""
    if str(root) not in _readers:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The multilingual functions")
            _readers[str(root)] = EnglishReader(root, None)
    return _readers[str(root)]
