"""A column of chat messages, as OpenAI's evals and fine-tuning files, ShareGPT and ragas write them."""

from dataclasses import dataclass
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.guessing.table import Table, as_list

SPEAKER_AND_TEXT_KEYS = (("role", "content"), ("from", "value"), ("type", "content"))
ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "ai": "assistant",
    "model": "assistant",
}


@dataclass(frozen=True)
class Chat:
    """A column of chats that each ask one question, and the paths by which a suite would name their texts."""

    column: str
    inputs: list[str]  # the paths of the texts that are sent
    reply: str | None  # the path of the assistant's text, if the chats end with one
    has_system: bool


def column(table: Table) -> str | None:
    """Find the first column of messages."""
    for row in table.head:
        for name, cell in row.items():
            if _message_keys(cell):
                return name
    return None


def one_turn(table: Table, name: str) -> Chat:
    """Describe a column of chats. Raise NashError unless every chat asks just one question.

    If any chat ends with a reply, all of them must have the same roles in the same order.
    """
    keys_by_row = (_message_keys(row.get(name)) for row in table.head)
    speaker_key, text_key = next(keys for keys in keys_by_row if keys)  # from the first row that has messages
    orders = _role_orders(table, name, speaker_key, text_key)
    has_system = any("system" in roles for roles in orders)
    has_reply = any("assistant" in roles for roles in orders)
    if not has_reply:
        return Chat(name, [f"{name}.{text_key}"], None, has_system)
    first, *others = orders
    if others:
        second = others[0]
        raise NashError(
            f"{orders[second]}: the messages are by {', '.join(second)}, and earlier ones by {', '.join(first)}. "
            "Give every chat the same roles, or put each kind in a file of its own."
        )
    paths = [f"{name}.{position}.{text_key}" for position in range(len(first))]
    return Chat(name, paths[:-1], paths[-1], has_system)


def _role_orders(table: Table, name: str, speaker_key: str, text_key: str) -> dict[tuple[str, ...], str]:
    """Return each order of roles that the column's chats have, with the first place that has it.

    Raise NashError for a chat that is not plain text, or has several turns.
    """
    orders: dict[tuple[str, ...], str] = {}
    for place, row in table.rows():
        messages = as_list(row.get(name))
        are_plain = all(isinstance(message, dict) and isinstance(message.get(text_key), str) for message in messages)
        if not messages or not are_plain:
            raise NashError(f"{place}: '{name}' is not a list of plain text messages. Mend that row, or remove it.")
        roles = tuple(_role(message, speaker_key) for message in messages)
        sent = roles[:-1] if roles[-1] == "assistant" else roles
        has_other_roles = not set(sent) <= {"system", "user"}
        if not sent or sent.count("user") > 1 or has_other_roles:
            raise NashError(
                f"{place}: '{name}' is a chat of several turns, which a suite cannot send yet. "
                "Keep only the chats with one question, or write each as one text in a column of its own."
            )
        orders.setdefault(roles, place)
    return orders


def _message_keys(cell: Any) -> tuple[str, str] | None:
    """Return the keys of the speaker and the text, if the cell is a list of messages."""
    messages = as_list(cell)
    if not messages or not isinstance(messages[0], dict):
        return None
    first = messages[0]
    for speaker_key, text_key in SPEAKER_AND_TEXT_KEYS:
        if text_key in first and str(first.get(speaker_key)).lower() in ROLES:
            return speaker_key, text_key
    return None


def _role(message: dict[str, Any], speaker_key: str) -> str:
    """Return the role of a message: system, user, assistant, example or other."""
    # OpenAI's evals write the turns of a worked example as system messages with names such as `example_user`.
    if str(message.get("name")).startswith("example_"):
        return "example"
    speaker = str(message.get(speaker_key)).lower()
    return ROLES.get(speaker, "other")
