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
LEXICOGRAPHER_FILES = 45
REMEDY = "Run `nash fetch`, or install Debian's wordnet-base"


class EnglishReader(WordNetCorpusReader):  # type: ignore[misc]
    """Reads a plain WordNet folder, which lacks two things that METEOR does not use."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{i:02} unnamed.{i} 0\n" for i in range(LEXICOGRAPHER_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        """Skip the mapping for other languages, which loads nltk's own copy."""


def find() -> Any | None:
    """A reader, or None if there is no WordNet. `WNSEARCHDIR` is WordNet's own way to name its folder."""
    for name in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            return _read(nltk.data.find(name))
        except LookupError:
            continue
    folders = [Path(named)] if (named := os.environ.get("WNSEARCHDIR")) else FOLDERS
    if (folder := next((folder for folder in folders if (folder / "index.noun").exists()), None)) is None:
        return None
    if str(folder) not in nltk.data.path:  # nltk reads nowhere else
        nltk.data.path.append(str(folder))
    return _read(str(folder))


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


def _read(root: Any) -> Any:
    if str(root) not in _readers:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The multilingual functions")
            _readers[str(root)] = EnglishReader(root, None)
    return _readers[str(root)]
