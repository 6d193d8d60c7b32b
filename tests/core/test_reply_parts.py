"""Taking reasoning, tool calls and JSON out of what a model wrote."""

import pytest

from pytest_nash import Input, Output, ToolCall
from pytest_nash.core import json_values, tool_calls

LOOKUP = '{"name": "get_order", "arguments": {"id": 7}}'


@pytest.mark.parametrize(
    ("written", "text", "reasoning", "cut_off"),
    [
        ("<think>\n23 times 10\n</think>\n\n230", "230", "23 times 10", None),
        ("23 times 10</think>230", "230", "23 times 10", None),
        ("<think>It is 230, or", "", "It is 230, or", True),
        ("<think>a</think>230<think>no, b", "230", "a\nno, b", True),
        ("<think>I close with </think> later</think>230", "230", "I close with </think> later", None),
        ('{"tag": "</think>"}', '{"tag": "</think>"}', "", None),
        ("Use <think> tags", "Use <think> tags", "", None),
        ("I think 230", "I think 230", "", None),
    ],
)
def test_reasoning_is_set_aside(written, text, reasoning, cut_off):
    assert Output(written).without_reasoning() == Output(text, cut_off=cut_off, reasoning=reasoning)


@pytest.mark.parametrize(
    "written",
    [
        f"<tool_call>\n{LOOKUP}\n</tool_call>",
        f"<tool_call>[{LOOKUP}]</tool_call>",
        f"<tool_call>{LOOKUP}",
        f"[TOOL_CALLS][{LOOKUP}]",
        LOOKUP.replace("arguments", "parameters"),
        f'<think><tool_call>{{"name": "no"}}</tool_call></think>```json\n{LOOKUP}\n```',
    ],
)
def test_calls_are_read_in_each_form_if_tools_were_offered(written):
    output = Output(written).with_calls_read(Input("", request={"tools": [{}]}))
    assert (output.text, output.written) == ("", f"<tool_call>{LOOKUP}</tool_call>")
    assert Output(written).with_calls_read(Input("")) == Output(written)


@pytest.mark.parametrize(
    "text",
    ['{"name": "Ana", "age": 3}', "<tool_call>get_order(7)</tool_call>", "[1]", "[]", '{"name": "Ana", "id": 3}'],
)
def test_other_text_is_no_call(text):
    assert tool_calls.split(text) == (text, ())


@pytest.mark.parametrize("arguments", ['{"text": "</tool_call><think>"}', "{broken", '{"b": 1.0, "a": "\\ud800"}'])
def test_a_written_call_is_read_back(arguments):
    written = tool_calls.joined("Wait.", [ToolCall("say", arguments)] * 2)
    assert tool_calls.joined(*tool_calls.split(written)).encode() == written.encode()
    assert len(tool_calls.split(written)[1]) == 2


@pytest.mark.parametrize(
    "text", ['{"a": 1}', '```\n{"a": 1}\n```', 'Here:\n```json\n{"a": 1.0}```\nDone.', '```json {"a": 1} ```']
)
def test_json_counts_bare_or_in_a_fence(text):
    assert json_values.written(json_values.find(text)) == '{"a": 1}'


@pytest.mark.parametrize(
    "text", ['Here: {"a": 1}', '{"a": NaN}', "{'a': 1}", "[" * 500 + "]" * 500, "```\nx" * 10**5], ids=range(5)
)
def test_anything_else_is_not_json(text):
    assert not json_values.is_structure(text)
