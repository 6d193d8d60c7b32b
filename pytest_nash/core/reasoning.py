"""A model's reasoning in `<think>` tags, which is kept beside its answer and never scored."""

import re
from contextlib import suppress
from typing import NamedTuple

from pytest_nash.core import json_values

OPENING = "<think>"
CLOSING = "</think>"
OPENS_A_LINE = re.compile(rf"^[ \t]*{OPENING}", re.MULTILINE)


class Parts(NamedTuple):
    answer: str
    reasoning: str
    is_unfinished: bool  # the text ends inside its reasoning


def split(text: str) -> Parts:
    """Take the reasoning out of a text. Its opening tag may be missing, as some templates put that in the prompt."""
    if not _has_reasoning(text):
        return Parts(text, "", is_unfinished=False)
    before, *blocks = text.split(OPENING)
    if CLOSING in before:
        blocks.insert(0, before)
        before = ""
    answer = [before]
    thoughts = []
    for block in blocks:
        thought, _, after = block.rpartition(CLOSING) if CLOSING in block else (block, "", "")
        thoughts.append(thought.strip())
        answer.append(after)
    return Parts("".join(answer).strip(), "\n".join(thoughts).strip(), is_unfinished=CLOSING not in blocks[-1])


def _has_reasoning(text: str) -> bool:
    """Tell reasoning from a mention of its tags: within JSON, or of the opening tag alone within a line."""
    if CLOSING not in text:
        return OPENING in text and bool(OPENS_A_LINE.search(text))
    with suppress(ValueError):
        json_values.parse(text)
        return False
    return True
