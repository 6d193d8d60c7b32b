"""Telling a suite from other YAML without parsing it, so that no other project's file can break collection."""

import codecs
import re
from pathlib import Path

SUFFIXES = (".yaml", ".yml")
TOP_LEVEL_KEY = re.compile(r"""^(?:\{\s*)?["']?nash["']?[ \t]*:(?:\s|$)""", re.MULTILINE)
MISSPELT_KEY = re.compile(r"^nash[ \t]*[:=]?[ \t]*1[ \t]*(#.*)?\r?$", re.MULTILINE | re.IGNORECASE)
USUAL_KEYS = [re.compile(rf"^{key}[ \t]*:", re.MULTILINE) for key in ("data", "prompt", "reference", "metrics")]


def is_suite(path: Path) -> bool:
    """Tell whether a file is YAML with the top-level key `nash`."""
    return bool(TOP_LEVEL_KEY.search(_yaml_text(path)))


def is_nearly_suite(path: Path) -> bool:
    """Tell whether a file was meant as a suite, but its key `nash` is missing or misspelt."""
    text = _yaml_text(path)
    looks_like_suite = MISSPELT_KEY.search(text) or all(key.search(text) for key in USUAL_KEYS)
    return bool(looks_like_suite) and not TOP_LEVEL_KEY.search(text)


def not_collected(name: str) -> str:
    """Return the message for a file that is nearly a suite."""
    return f"{name} looks like a suite, but lacks the line `nash: 1`. Add it, spelt just so, or --ignore that file."


def _yaml_text(path: Path) -> str:
    """Return a YAML file's text. A file of another kind, or one that cannot be read, counts as empty."""
    if path.suffix.lower() not in SUFFIXES:
        return ""
    try:
        content = path.read_bytes()
    except OSError:
        return ""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
