"""Reading a column of chats, as OpenAI's logs, fine-tuning files and evals, ShareGPT and LangChain write them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pytest_nash.core import json_values, reasoning, tool_calls
from pytest_nash.core.chat import Chat, Message
from pytest_nash.core.errors import NashError
from pytest_nash.core.text import clipped, without_surrogates
from pytest_nash.suite.columns import dig
from pytest_nash.suite.files import literals
from pytest_nash.suite.files.rows import Row, blank

SPEAKER_KEYS = ("role", "from", "type")
TEXT_KEYS = ("content", "value")
CALLER = "function_call"  # ShareGPT's speaker of a turn whose text is tool calls
ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "ai", "model", CALLER), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
TEXT_PARTS = ("text", "input_text", "output_text")
UNSET: tuple[Any, ...] = (None, "", [], {}, "auto", True)  # the values with which a logged field changes nothing
MAY_BE_NULL = ("const", "default")  # in a schema
# Where a log of requests and responses keeps the reply.
RESPONSES = ("response.choices.0.message", "response.body.choices.0.message", "choices.0.message")
LOGGED_FIELDS = (
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
)  # of the request, which a row may have beside its chat


@dataclass(frozen=True)
class LoggedChat:
    """One row's chat."""

    sent: Chat
    reply: Message | None  # the assistant's last turn, if the chat ends with one


def read(row: Row, column: str, place: str) -> LoggedChat:
    """Read a row's chat, with any `system` column beside it. Raise NashError if the cell is no list of messages."""
    try:
        entries = _parsed(dig(row, column, place)) or []
        if not isinstance(entries, list):
            raise ValueError(f"it is {clipped(repr(entries), 60)}")
        messages = list(_with_call_ids([message(entry) for entry in entries]))
    except ValueError as error:
        raise NashError(f"{place}: '{column}' is not a list of messages, as {error}. Mend that row.") from None
    system = _beside(row, column).get("system")
    if messages and isinstance(system, str) and system.strip() and not messages[0].is_system:
        messages.insert(0, Message("system", without_surrogates(system)))
    replies: list[Message] = []
    while messages and messages[-1].role == "assistant":
        replies.insert(0, messages.pop())
    return LoggedChat(tuple(messages), _as_one(replies) if replies else None)


def request(row: Row, column: str, place: str) -> dict[str, Any]:
    """Return the fields of the request that a row has beside its chat, such as its tools."""
    beside = _beside(row, column)
    try:
        tools = _parsed(beside.get("tools")) or _parsed(beside.get("functions")) or []
        if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
            raise ValueError("they are no list of objects")
    except ValueError as error:
        raise NashError(f"{place}: the tools beside '{column}' cannot be read, as {error}. Mend that row.") from None
    # ShareGPT, and OpenAI's older `functions`, list the bare functions.
    fields: dict[str, Any] = {
        "tools": [tool if tool.get("function") else {"type": "function", "function": tool} for tool in tools]
    }
    for name in LOGGED_FIELDS:
        fields[name] = beside.get(name)
        with suppress(ValueError):
            fields[name] = _parsed(fields[name])
    return {name: _without_nulls(value) for name, value in fields.items() if value not in UNSET}


def response(row: Row, column: str, place: str) -> Message | None:
    """Read a reply that stands apart from its chat. Return None if the row lacks it, as that of a failed call does."""
    try:
        cell = dig(row, column, place)
    except NashError:
        return None
    return read({column: [cell] if cell else []}, column, place).reply


def is_chat(cell: Any) -> bool:
    """Tell whether a cell is a list that starts with a message."""
    with suppress(ValueError):
        entries = _parsed(cell)
        return isinstance(entries, list) and bool(entries) and is_message(entries[0])
    return False


def is_message(entry: Any) -> bool:
    """Tell whether a value is a message by a known speaker."""
    if not isinstance(entry, dict) or _speaker(entry) not in ROLES:
        return False
    return any(key in entry for key in (*TEXT_KEYS, "tool_calls"))


def message(entry: Any) -> Message:
    """Read one message. Raise ValueError, worded to follow "as", if it is none."""
    if not isinstance(entry, dict):
        raise ValueError(f"it holds {clipped(repr(entry), 60)}")
    speaker = _speaker(entry)
    if speaker not in ROLES:
        raise ValueError(f"the role {clipped(repr(speaker), 60)} is none of system, user, assistant and tool")
    content = next((entry[key] for key in TEXT_KEYS if entry.get(key) is not None), None)
    if speaker == CALLER:
        return Message("assistant", "", tool_calls.from_json(_parsed(content)))
    calls = tool_calls.from_json(_parsed(entry.get("tool_calls") or entry.get("function_call")) or [])
    role = ROLES[speaker]
    name = "" if role == "tool" else str(entry.get("name") or "")
    text = _text(entry.get("refusal") if content is None else content, is_result=role == "tool")
    return Message(role, text, calls, str(entry.get("tool_call_id") or ""), name)


def _speaker(entry: dict[str, Any]) -> str:
    return next((str(entry[key]).lower() for key in SPEAKER_KEYS if entry.get(key)), "")


def _text(content: Any, is_result: bool) -> str:
    """Return a message's content as text. It may be a list of parts or, from a tool, any JSON."""
    parts = content if isinstance(content, list) else []
    types = [part.get("type") if isinstance(part, dict) else None for part in parts]
    others = [kind for kind in types if kind not in TEXT_PARTS]
    if others and not is_result:
        raise ValueError(f"it has a part of type {clipped(repr(others[0]), 60)}, and only text can be sent")
    if parts and not others:
        content = "\n".join(str(part.get("text") or "") for part in parts)
    if content is None:
        return ""
    text = content if isinstance(content, str) else json_values.written(content)
    return without_surrogates(text).replace("\r\n", "\n")


def _with_call_ids(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield the messages with an id for each call, and for each result that of its call. Servers demand both."""
    count = 0
    unanswered: list[str] = []
    for each in messages:
        if each.tool_calls:
            numbered = enumerate(each.tool_calls, count + 1)
            # Mistral's template takes only ids of nine letters and digits.
            each = replace(each, tool_calls=tuple(replace(call, id=call.id or f"call{n:05}") for n, call in numbered))
            count += len(each.tool_calls)
            unanswered = [call.id for call in each.tool_calls]
        elif each.role == "tool" and not each.tool_call_id and unanswered:
            each = replace(each, tool_call_id=unanswered.pop(0))
        yield each


def _as_one(replies: Sequence[Message]) -> Message:
    """Join the assistant's last messages into one, without their reasoning."""
    texts = [reasoning.split(reply.content).answer.strip() for reply in replies]
    calls = tuple(call for reply in replies for call in reply.tool_calls)
    return Message("assistant", "\n".join(text for text in texts if text), calls)


def _parsed(cell: Any) -> Any:
    """Return a cell's value. A list or an object may be held as text, in JSON or as Python writes it."""
    if not isinstance(cell, str | float):
        return cell
    if blank(cell):
        return None
    with suppress(ValueError):
        return json_values.parse(str(cell))
    return literals.parse(str(cell))


def _beside(row: Row, column: str) -> Row:
    """Return the object that holds the chat: the row or, for a path such as `request.messages`, its `request`."""
    parent, _, _ = column.rpartition(".")
    holder = row if column in row or not parent else dig(row, parent, "")
    return holder if isinstance(holder, dict) else {}


def _without_nulls(value: Any) -> Any:
    """Drop the null fields of objects. Parquet gives each tool the fields of all the others, as nulls."""
    if isinstance(value, dict):
        kept = [key for key, inner in value.items() if inner is not None or key in MAY_BE_NULL]
        return {key: _without_nulls(value[key]) for key in kept}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
