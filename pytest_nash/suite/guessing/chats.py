"""Finding a column of chats, and the replies that were logged with them."""

from pytest_nash.suite import chats
from pytest_nash.suite.guessing.table import Table, value_at


def column(table: Table) -> str | None:
    """Find the first column of messages. It may lie within a logged request, as `request.messages` does."""
    for row in table.head:
        nested = [f"{name}.messages" for name, cell in row.items() if isinstance(cell, dict)]
        for name in (*row, *nested):
            if chats.is_chat(value_at(row, name)):
                return name
    return None


def replies(table: Table, name: str) -> str | None:
    """Return the column of the logged replies: the chats' own if most end with one, or else a response's."""
    logged = [chats.read(row, name, place) for place, row in table.first_rows() if value_at(row, name)]
    if 2 * sum(chat.reply is not None for chat in logged) >= len(logged):
        return name
    for path in chats.RESPONSES:
        if any(chats.is_message(value_at(row, path)) for row in table.head):
            return path
    return None


def reply_texts(table: Table, name: str) -> list[str]:
    """Return the replies in a column that `replies` has named, each as one text."""
    texts = []
    for place, row in table.first_rows():
        if not value_at(row, name):
            continue
        reply = chats.response(row, name, place) if name in chats.RESPONSES else chats.read(row, name, place).reply
        if reply and reply.written:
            texts.append(reply.written)
    return texts
