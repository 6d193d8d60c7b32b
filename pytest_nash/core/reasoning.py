"""A model's reasoning in `<think>` tags, which is kept beside its answer and never scored."""

from typing import NamedTuple

OPENING = "<think>"
CLOSING = "</think>"


class Parts(NamedTuple):
    answer: str
    reasoning: str
    is_unfinished: bool  # the text ends inside its reasoning


def split(text: str) -> Parts:
    """Take the reasoning out of a text. Its opening tag may be missing, as some templates put that in the prompt."""
    before, *blocks = text.split(OPENING)
    if CLOSING in before:
        blocks.insert(0, before)
        before = ""
    if not blocks:
        return Parts(text, "", is_unfinished=False)
    answer = [before]
    thoughts = []
    for block in blocks:
        thought, _, after = block.rpartition(CLOSING) if CLOSING in block else (block, "", "")
        thoughts.append(thought.strip())
        answer.append(after)
    return Parts("".join(answer).strip(), "\n".join(thoughts).strip(), is_unfinished=CLOSING not in blocks[-1])
