"""Prompt templates: `{column}` is replaced by the row's text, which is never read as a template itself."""

import re
from collections.abc import Callable

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")  # a doubled brace, or a name in braces


def columns(template: str) -> list[str]:
    """Return the names that a template has in braces."""
    return [name for name in PLACEHOLDER.findall(template) if name]


def render(template: str, value: Callable[[str], str]) -> str:
    """Replace each `{name}` by `value(name)` and each doubled brace by a single one, and strip the result."""

    def replacement(match: re.Match[str]) -> str:
        name = match[1]
        if name:
            return value(name)
        doubled_brace = match[0]
        return doubled_brace[0]

    return PLACEHOLDER.sub(replacement, template).strip()
