"""Chats in a local model's template."""

import pytest

from pytest_nash import Decoding, Input, Message, NashError, ToolCall
from tests import tiny, tiny_decoder
from tests.models_in_use import load

A, B, C, D = tiny.WORDS[:4]
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
    "{% for message in messages %}{{ message.content }} "
    "{% for call in message.tool_calls %}{{ call.function.arguments.word }} {% endfor %}{% endfor %}{{ cue }}"
)
TOOLS = [{"type": "function", "function": {"name": D}}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_decoder.save(tmp_path_factory.mktemp("chat"), tiny_decoder.model("gpt2"))  # which reads 64 tokens


@pytest.fixture
def model(folder):
    loaded = load(folder)
    loaded.tokenizer.tokenizer.chat_template = TEMPLATE
    return loaded


def prompt(model, *messages, **request):
    asked = Input("", request=request).with_chat(messages)
    [tokens] = model.prompts([asked], Decoding(max_input_tokens=4, max_new_tokens=4))
    return model.tokenizer.spelled(tokens).split()


def test_the_template_gets_the_turns_the_tools_and_its_variables(model):
    chat = Message("system", A), Message("assistant", "", (ToolCall("say", f'{{"word": "{B}"}}'),)), Message("tool", C)
    assert prompt(model, *chat, tools=TOOLS, chat_template_kwargs={"cue": A}) == [D, A, B, C, A]


def test_a_last_turn_is_cut_only_if_the_model_cannot_read_it_and_a_system_prompt_never(model):
    system = Message("system", f"{A} " * 20)
    assert prompt(model, system, Message("user", f"{B} " * 30)) == [A] * 20 + [B] * 30
    words = prompt(model, system, Message("user", f"{C} {f'{B} ' * 90} {D}"))
    assert (words[:21], words[-1], len(words) <= 60) == ([A] * 20 + [C], D, True)
    with pytest.raises(NashError, match="shorten the system prompt"):
        prompt(model, Message("system", f"{A} " * 70), Message("user", B))


def test_a_template_that_ignores_tools_is_an_error(folder):
    with pytest.raises(NashError, match="ignores `tools`"):
        prompt(load(folder), Message("user", A), tools=TOOLS)


def test_reasoning_that_the_template_opened_is_no_answer(model):
    model.tokenizer.tokenizer.add_tokens(["<think>"])
    opened, written = (model.tokenizer.tokenizer(text)["input_ids"] for text in (f"{A} <think>", f"{B} {C}"))
    output = model.tokenizer.reply(Input(A), opened, written, Decoding()).without_reasoning()
    assert (output.text, output.reasoning, output.cut_off) == ("", f"{B} {C}", True)
