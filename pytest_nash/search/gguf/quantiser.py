"""Quantising a GGUF file with llama.cpp's programs, under an importance matrix from a task's own text."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from pytest_nash.backends.llama_cpp import programs
from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.core.progress import say
from pytest_nash.hardware import threads
from pytest_nash.store import integrity
from pytest_nash.store.cache import Cache

QUANTISE = "llama-quantize"
IMATRIX = "llama-imatrix"
MATRIX = "imatrix.gguf"
MODEL = "model.gguf"
TEXT = "rows.txt"
IN_USE = 2  # files at once, as in a race
CHUNK_TOKENS = 512
MIN_CHARACTERS = 16 * CHUNK_TOKENS  # the program needs two chunks, so a shorter text is repeated


class Quantiser:
    """Makes files in the cache. `text` gives the matrix's text, and `key` must change whenever that does."""

    def __init__(self, source: GgufFile, cache: Cache, device: str, key: object, text: Callable[[], str]) -> None:
        for name in (QUANTISE, IMATRIX):
            programs.find(name)
        self._source = source
        self._cache = cache
        self._device = device
        self._key = [source.hash, programs.build(programs.find(programs.SERVER)), key]
        self._text = text
        self._claims: dict[Path, ExitStack] = {}  # on the entries that were last asked for, the oldest first

    @cached_property
    def matrix(self) -> Path:
        """The file of the importance matrix: the mean square of each input of each tensor."""

        def write(folder: Path) -> None:
            text = self._text()
            say("nash: measuring the importance matrix")
            (folder / TEXT).write_text(text * math.ceil(MIN_CHARACTERS / len(text)), encoding="utf-8")
            options = ["--model", self._source.path.absolute(), "--file", TEXT, "--output", MATRIX]
            options += ["--ctx-size", CHUNK_TOKENS, "--batch-size", CHUNK_TOKENS, "--threads", threads.count()]
            options += ["--parse-special", "--no-escape", "--no-ppl", *programs.device_options(self._device)]
            options.append("--process-output")  # as a mix rounds the output projection too
            programs.run(IMATRIX, options, folder)
            (folder / TEXT).unlink()

        folder = self._cached(MATRIX, write)
        self._matrix_claim = self._claims.pop(folder)  # which lasts for the whole search
        return folder / MATRIX

    def file(self, options: Sequence[str], base: str) -> Path:
        """Return the file of a base type, with any options that give some tensors another."""

        def write(folder: Path) -> None:
            # The file records its matrix's name, which must therefore be the one in the card's command.
            command = arguments(options, self._source.path.absolute(), (folder / MODEL).absolute(), base)
            programs.run(QUANTISE, [*command, threads.count()], self.matrix.parent)

        return self._cached([options, base, GgufFile((self.matrix,)).hash], write) / MODEL

    def _cached(self, key: object, write: Callable[[Path], None]) -> Path:
        def fill(draft: Path) -> None:
            draft.mkdir()
            write(draft)

        entry = self._cache.path("models", [self._key, key])
        self._claim(entry)
        if not self._cache.find(entry, lambda found: found):
            self._cache.trim()
            self._cache.store(entry, fill)
        return entry

    def _claim(self, entry: Path) -> None:
        """Keep an entry from being evicted while it may be in use, as a server opens its file again at each start."""
        claim = self._claims.pop(entry, None)
        if claim is None:
            claim = ExitStack()
            claim.enter_context(integrity.claimed(entry, wait=False))
        self._claims[entry] = claim
        if len(self._claims) > IN_USE:
            self._claims.pop(next(iter(self._claims))).close()


def arguments(options: Sequence[str], source: Path, target: Path, base: str) -> list[str]:
    """Return the arguments of `llama-quantize`, for a folder that has the matrix."""
    return ["--imatrix", MATRIX, *options, str(source), str(target), base]
