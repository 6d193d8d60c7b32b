"""A tokenizer's chat template: the prompt that it makes, and how it opens and closes the reply."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pytest_nash.core.chat import Message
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
REQUEST_FIELDS = ("tools", "chat_template_kwargs")
# A template knows fewer roles than a server. OpenAI's evals write a worked example as named system messages.
ROLES = {"developer": "system"}
ROLES_BY_NAME = {"example_user": "user", "example_assistant": "assistant"}
REPLY_MARKER = "Zqx"  # the text of a trial reply, which is easy to find in the rendered chat


@dataclass(frozen=True)
class Reply:
    """The text and the token that a template puts around the model's turn."""

    prompt: str  # a whole prompt, after which the reply starts
    space: str  # the whitespace between the prompt and the reply's text
    end: int | None  # the special token that closes the reply


def prompt(tokenizer: Any, chat: Sequence[Message], request: Mapping[str, Any]) -> str:
    """Return the prompt that asks for the next turn of a chat. Raise if the template leaves out the tools."""
    messages = [_for_template(message) for message in chat]
    variables = request.get("chat_template_kwargs")
    tools = request.get("tools") or None
    rendered = _render(tokenizer, messages, variables, tools=tools, add_generation_prompt=True)
    if tools and rendered == _render(tokenizer, messages, variables, add_generation_prompt=True):
        raise NashError(
            "this model's chat template ignores `tools`. Describe them in `system`, and set `request: {tools: null}`."
        )
    return rendered


def _for_template(message: Message) -> dict[str, Any]:
    """Return a message as templates take it, where a call's arguments are an object and not its text."""
    written = message.to_json()
    written["role"] = ROLES_BY_NAME.get(message.name) or ROLES.get(message.role, message.role)
    for entry, call in zip(written.get("tool_calls", ()), message.tool_calls, strict=True):
        entry["function"]["arguments"] = call.parsed_arguments
    return written


def reply(tokenizer: Any) -> Reply:
    """Find out how the template opens and closes a reply, by rendering a short chat.

    If the template fails on that chat, the result has no space and no end token.
    """
    prompt_text = ""
    chat = ""
    with suppress(NashError):  # a template may fail on an assistant's message
        prompt_text = prompt(tokenizer, [Message("user", "a")], {})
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


def _render(tokenizer: Any, messages: list[dict[str, Any]], variables: Any = None, **options: Any) -> str:
    """Apply the chat template to the messages, with the fixed date."""
    try:
        template = tokenizer.get_chat_template(tools=options.get("tools"))
        if reads_date(tokenizer):
            template = FIXED_DATE_MACRO + template
        rendered = tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, date_codes=DATE_CODES, **options, **(variables or {})
        )
        return str(rendered)
    except Exception as error:  # a template may raise anything
        raise NashError(
            f"the chat template failed ({first_line(error)}). Mend the chat, or set `chat: false` in the suite."
        ) from None
