"""A GGUF model on disk, which is one file or the numbered parts of a split one."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import ModelSpec
from pytest_nash.store.pointers import refuse_pointer

MAGIC = b"GGUF"
PART = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")
MAX_HEADER = 50 * 10**6  # bytes. Nearly all of a header is the vocabulary
TEMPLATE_KEY = b"tokenizer.chat_template"


@dataclass(frozen=True)
class GgufFile:
    parts: tuple[Path, ...]

    @classmethod
    def at(cls, path: Path) -> "GgufFile":
        """Find a model by any of its parts. Raise if a part is missing, or is something else."""
        parts = [path]
        split = PART.fullmatch(path.name)
        if split and path.exists():
            numbers = range(1, int(split["count"]) + 1)
            parts = [path.with_name(f"{split['stem']}-{number:05}-of-{split['count']}.gguf") for number in numbers]
        for part in parts:
            refuse_pointer(part)
            if part != path and not part.is_file():
                raise NashError(f"{path} is one of {len(parts)} parts, and {part.name} is missing. Put it beside them.")
            if not part.is_file():
                raise NashError(f"There is no file {part}. Name a GGUF file on this machine.")
            with part.open("rb") as content:
                start = content.read(len(MAGIC))
            if start != MAGIC:
                found = f"starts with {start!r}" if start else "is empty"
                raise NashError(f"{part} is no GGUF file: it {found}. Download it, or convert it, again.")
        return cls(tuple(parts))

    @property
    def path(self) -> Path:
        """The part that llama.cpp is given."""
        return self.parts[0]

    @property
    def size(self) -> int:
        return sum(part.stat().st_size for part in self.parts)

    @cached_property
    def hash(self) -> str:
        hashes = []
        for part in self.parts:
            with part.open("rb") as content:
                hashes.append(hashlib.file_digest(content, "sha256").hexdigest())
        return digest(hashes)

    @cached_property
    def has_chat_template(self) -> bool:
        """The server cannot be asked this, as it gives a model without a template one of its own."""
        with self.path.open("rb") as content:
            return TEMPLATE_KEY in content.read(MAX_HEADER)


def named_by(spec: ModelSpec) -> GgufFile:
    return GgufFile.at(spec.base / Path(spec.location).expanduser())
