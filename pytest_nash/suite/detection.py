"""Telling a suite from other YAML without parsing it, so that no other project's file can break collection."""

import codecs
import re
from pathlib import Path

SUFFIXES = (".yaml", ".yml")
TOP_LEVEL_KEY = re.compile(r"""^(?:\{\s*)?["']?nash["']?[ \t]*:(?:\s|$)""", re.MULTILINE)


def is_suite(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        return False
    try:
        content = path.read_bytes()
    except OSError:
        return False
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return bool(TOP_LEVEL_KEY.search(content.decode("utf-16" if wide else "utf-8-sig", errors="replace")))
