"""Content hashes that are the same in every process."""

import hashlib
import json


def digest(value: object, length: int = 16) -> str:
    """The hash of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
