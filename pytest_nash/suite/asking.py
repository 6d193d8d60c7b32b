"""What a model is asked for one row: the prompt, or a chat, and the fields that go with it."""

from typing import Any

from pytest_nash.core.chat import Chat, Message
from pytest_nash.core.model import Input
from pytest_nash.core.strategy import Prompt
from pytest_nash.suite import cells, chats
from pytest_nash.suite.files.rows import Row
from pytest_nash.suite.schema.suite import Suite


def model_input(suite: Suite, family: str, row: Row, place: str) -> Input:
    """Return a row's input, after any strategy from a hook has been applied to its last turn."""
    asked = Input("", cells.clip(suite, row), request=_request(suite, row, place))
    if suite.spec.messages:
        chat = chats.read(row, suite.spec.messages, place).sent
        if not chat:
            return asked
        asked = asked.with_chat(_with_system(suite, chat, row, place))
    else:
        asked = asked.with_question(cells.fill_template(suite.template(family), row, place))
        if suite.spec.system:
            asked = asked.with_chat(_with_system(suite, asked.chat, row, place))
    if suite.strategy:
        return asked.with_question(suite.strategy.apply(Prompt(asked.question, row, family), place))
    return asked


def _with_system(suite: Suite, chat: Chat, row: Row, place: str) -> Chat:
    """Return the chat with the suite's system prompt, which takes the place of the chat's own."""
    system = cells.fill_template(suite.spec.system or "", row, place)
    if not system:
        return chat
    # A system message that stands alone is the question, and one with a name is a worked example.
    has_own = len(chat) > 1 and chat[0].is_system and not chat[0].name
    return (Message("system", system), *(chat[1:] if has_own else chat))


def _request(suite: Suite, row: Row, place: str) -> dict[str, Any]:
    """Return the fields that are added to a row's request: those logged with its chat, and then the suite's."""
    if not suite.spec.messages:
        return suite.spec.request
    return chats.request(row, suite.spec.messages, place) | suite.spec.request
