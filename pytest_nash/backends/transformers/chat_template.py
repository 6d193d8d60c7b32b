"""A tokenizer's chat template: the prompt that it makes, and how it opens and closes the reply."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pytest_nash.core.errors import NashError, first_line

DATE = datetime(2024, 7, 26)  # for a template that reads today's, as an unchanged model must get an unchanged prompt
DATE_CODES = {f"%{code}": DATE.strftime(f"%{code}") for code in "aAbBcdefFHIjmMpSTUwWxXyYzZ"}
DATE_CODES |= {"%-d": str(DATE.day), "%-m": str(DATE.month)}
# It hides transformers' function of this name. A template can be given data, but no function.
FIXED_NOW = (
    "{% macro strftime_now(format) %}{% set found = namespace(text=format) %}"
    "{% for code, value in date_codes.items() %}{% set found.text = found.text.replace(code, value) %}{% endfor %}"
    "{{ found.text }}{% endmacro %}{{ '' }}"
)
MARK = "Zqx"  # stands for a reply


@dataclass(frozen=True)
class Reply:
    """What a template puts around the model's turn."""

    prompt: str  # a whole one, after which the reply starts
    space: str  # between that and the reply's text
    end: int | None  # the special token that closes it


def prompt(tokenizer: Any, text: str) -> str:
    return _rendered(tokenizer, [{"role": "user", "content": text}], add_generation_prompt=True)


def reply(tokenizer: Any) -> Reply:
    asked = whole = ""
    with suppress(NashError):  # a template may know only how to ask
        asked = prompt(tokenizer, "a")
        whole = _rendered(tokenizer, [{"role": "user", "content": "a"}, {"role": "assistant", "content": MARK}])
    before, _, after = whole.partition(MARK)
    gap = before.removeprefix(asked)
    added = tokenizer.get_added_vocab()
    closing = max((token for token in added if token.strip() and after.lstrip().startswith(token)), key=len, default="")
    return Reply(asked, gap if gap.isspace() else "", added.get(closing))


def reads_date(tokenizer: Any) -> bool:
    return "strftime_now" in str(tokenizer.chat_template)


def _rendered(tokenizer: Any, messages: list[dict[str, str]], **options: Any) -> str:
    try:
        template = tokenizer.get_chat_template()
        if reads_date(tokenizer):
            template = FIXED_NOW + template
        return str(
            tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, date_codes=DATE_CODES, **options
            )
        )
    except Exception as error:  # a template may raise anything
        raise NashError(f"the chat template failed ({first_line(error)}). Set `chat: false` in the suite.") from None
