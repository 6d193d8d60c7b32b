"""Making text that came from data or a model safe to print."""

import re

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# A CI runner obeys these wherever it meets them in a log.
COMMANDS = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)", re.MULTILINE)


def inert(text: str) -> str:
    """The text with nothing that a terminal or a CI runner would act on."""
    return COMMANDS.sub(r"\g<0> ", CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
