"""A chat's messages: as a server takes them, as one text, and without their earliest turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_nash.core import tool_calls
from pytest_nash.core.tool_calls import ToolCall

SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Message:
    role: str  # system, developer, user, assistant or tool
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""  # of the call that a tool's message answers
    name: str = ""

    @property
    def is_system(self) -> bool:
        return self.role in SYSTEM_ROLES

    @property
    def written(self) -> str:
        """The content and the calls as one text."""
        return tool_calls.joined(self.content, self.tool_calls)

    def to_json(self) -> dict[str, Any]:
        """Return the message in OpenAI's form."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.tool_calls
        ]
        optional = {"tool_calls": calls, "tool_call_id": self.tool_call_id, "name": self.name}
        return {"role": self.role, "content": self.content} | {key: value for key, value in optional.items() if value}


Chat = tuple[Message, ...]


def transcript(chat: Sequence[Message]) -> str:
    """Return a chat as one text, for people and for a model that has no chat template.

    A chat of several turns names its speakers, and ends with the cue for the reply.
    """
    if sum(not message.is_system for message in chat) <= 1:
        return "\n\n".join(message.written for message in chat)
    lines = [f"{message.role}: {message.written}" for message in chat]
    return "\n\n".join([*lines, "assistant:"])


def without_first_turn(chat: Chat) -> Chat | None:
    """Return the chat without its earliest turn, or None if it has only one. System messages stay.

    A turn is a user's message with all that answers it, so a tool's result is never parted from its call.
    """
    spoken = [place for place, message in enumerate(chat) if not message.is_system]
    later_starts = [place for place in spoken[1:] if chat[place].role == "user"]
    if not later_starts:
        return None
    return tuple(message for place, message in enumerate(chat) if message.is_system or place >= later_starts[0])
