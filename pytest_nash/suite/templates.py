"""Prompt templates: `{column}` is replaced by the row's text, which is never read as a template itself."""

import re
from collections.abc import Callable

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def columns(template: str) -> list[str]:
    return [name for name in PLACEHOLDER.findall(template) if name]


def render(template: str, value: Callable[[str], str]) -> str:
    return PLACEHOLDER.sub(lambda match: value(match[1]) if match[1] else match[0][0], template).strip()
