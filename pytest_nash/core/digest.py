"""Content hashes that are the same in every process."""

import hashlib
import json

from pytest_nash.core.audio import Audio


def digest(value: object, length: int = 16) -> str:
    """Return the hash of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_clip_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _clip_as_json(value: object) -> str:
    if not isinstance(value, Audio):
        raise TypeError(f"{type(value).__name__} has no hash that is the same in every process")
    return str(value)
