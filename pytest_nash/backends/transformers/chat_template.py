"""A tokenizer's chat template: the prompt that it makes, and how it opens and closes the reply."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pytest_nash.core.errors import NashError, first_line

# A template that reads today's date gets this one, as an unchanged model must get an unchanged prompt.
DATE = datetime(2024, 7, 26)
DATE_CODES = {f"%{code}": DATE.strftime(f"%{code}") for code in "aAbBcdefFHIjmMpSTUwWxXyYzZ"}
DATE_CODES |= {"%-d": str(DATE.day), "%-m": str(DATE.month)}
# A Jinja macro that overrides transformers' `strftime_now`. A template can be given data, but not a function.
FIXED_DATE_MACRO = (
    "{% macro strftime_now(format) %}{% set found = namespace(text=format) %}"
    "{% for code, value in date_codes.items() %}{% set found.text = found.text.replace(code, value) %}{% endfor %}"
    "{{ found.text }}{% endmacro %}{{ '' }}"
)
REPLY_MARKER = "Zqx"  # the text of a trial reply, which is easy to find in the rendered chat


@dataclass(frozen=True)
class Reply:
    """The text and the token that a template puts around the model's turn."""

    prompt: str  # a whole prompt, after which the reply starts
    space: str  # the whitespace between the prompt and the reply's text
    end: int | None  # the special token that closes the reply


def prompt(tokenizer: Any, text: str) -> str:
    """Return the prompt that asks for a reply to one message from the user."""
    return _render(tokenizer, [{"role": "user", "content": text}], add_generation_prompt=True)


def reply(tokenizer: Any) -> Reply:
    """Find out how the template opens and closes a reply, by rendering a short chat.

    If the template fails on that chat, the result has no space and no end token.
    """
    prompt_text = ""
    chat = ""
    with suppress(NashError):  # a template may fail on an assistant's message
        prompt_text = prompt(tokenizer, "a")
        chat = _render(tokenizer, [{"role": "user", "content": "a"}, {"role": "assistant", "content": REPLY_MARKER}])
    before, _, after = chat.partition(REPLY_MARKER)
    gap = before.removeprefix(prompt_text)
    space = gap if gap.isspace() else ""

    added_tokens = tokenizer.get_added_vocab()
    # The end token is the longest added token that comes right after the reply.
    candidates = [token for token in added_tokens if token.strip() and after.lstrip().startswith(token)]
    end_token = max(candidates, key=len, default="")
    return Reply(prompt_text, space, added_tokens.get(end_token))


def reads_date(tokenizer: Any) -> bool:
    """Return whether the chat template asks for today's date."""
    return "strftime_now" in str(tokenizer.chat_template)


def _render(tokenizer: Any, messages: list[dict[str, str]], **options: Any) -> str:
    """Apply the chat template to the messages, with the fixed date."""
    try:
        template = tokenizer.get_chat_template()
        if reads_date(tokenizer):
            template = FIXED_DATE_MACRO + template
        rendered = tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, date_codes=DATE_CODES, **options
        )
        return str(rendered)
    except Exception as error:  # a template may raise anything
        raise NashError(f"the chat template failed ({first_line(error)}). Set `chat: false` in the suite.") from None
