"""The metrics json, json_fields, json_schema and tool_calls, and what a failure says of them."""

import json

import pytest

from pytest_nash import Example, NashError, Output, ToolCall
from pytest_nash.core.metric import MetricSettings
from pytest_nash.metrics import registry
from tests.project import jsonl

ORDER = {"id": 1, "paid": True, "to": {"city": "Oslo"}, "note": None, "items": [{"sku": "a"}, {"sku": "b"}]}
SCHEMA = {"type": "object", "required": ["id"], "properties": {"id": {"$ref": "#/$defs/id"}}}
SCHEMA["$defs"] = {"id": {"type": "integer"}}


def scored(name, output, target="", request=None, **settings):
    example = Example("", "", "", (target,), 0, request=request or {})
    output = Output(output) if isinstance(output, str) else output
    [row] = registry.built_in(name, MetricSettings(**settings)).score([example], [output])
    return pytest.approx(row.stats[0]), row.faults


@pytest.mark.parametrize(
    ("value", "whole", "fields"),
    [
        (dict(reversed(ORDER.items())) | {"id": 1.0}, (1, ()), (1, ())),
        (ORDER | {"paid": 1}, (0, ("paid",)), (5 / 6, ("paid",))),
        (ORDER | {"id": "1", "to": {}}, (0, ("id", "to.city", "to")), (4 / 6, ("id", "to.city"))),
        (ORDER | {"items": [{"sku": "b"}]}, (0, ("items[].sku",)), (4 / 6, ("items[].sku",))),
        (ORDER | {"items": [*ORDER["items"], {"sku": "c"}]}, (0, ("items[].sku",)), (6 / 7, ("items[]",))),
        (ORDER | {"extra": 1}, (0, ("extra",)), (1, ())),
        ({key: ORDER[key] for key in ORDER if key != "note"}, (0, ("note",)), (1, ())),
    ],
)
def test_json_and_its_fields(value, whole, fields):
    output = f"```json\n{json.dumps(value, indent=2)}\n```"
    assert scored("json", output, json.dumps(ORDER)) == whole
    assert scored("json_fields", output, json.dumps(ORDER)) == fields


@pytest.mark.parametrize("output", ["", "Sorry.", '{"note": null', "[]", "null"])
def test_what_is_no_object_has_no_field_right(output):
    assert scored("json_fields", output, '{"note": null}')[0] == 0


@pytest.mark.parametrize(
    ("output", "score"),
    [('{"id": 1}', (1, ())), ('{"id": "1"}', (0, ("id",))), ("{}", (0, ("id",))), ("no", (0, ("not JSON",)))],
)
def test_a_schema(output, score):
    assert scored("json_schema", output, schema=SCHEMA) == score


def test_a_schema_fetches_nothing(server):
    schema = {"properties": {"rare": {"$ref": f"{server.url}/other.json"}}}
    with pytest.raises(NashError, match="Nothing is fetched"):
        scored("json_schema", "{}", schema=schema)
    assert server.requests == []


@pytest.mark.parametrize(
    ("schema", "message"),
    [({"type": "thing"}, "not a valid"), ({"title": "order"}, "could fail"), ({"$ref": "#"}, "circle")],
)
def test_a_bad_schema_is_an_error(schema, message):
    with pytest.raises(NashError, match=message):
        scored("json_schema", "{}", schema=schema)


GET = ToolCall("get", '{"id": 7, "full": true}')
STOCK = ToolCall("stock")


@pytest.mark.parametrize(
    ("made", "expected", "faults"),
    [
        ([STOCK, ToolCall("get", '{"full":true,"id":7.0}')], [GET, STOCK], ()),
        ([], [], ()),
        ([ToolCall("get", '{"id": 8, "full": true}')], [GET], ("get.id",)),
        ([ToolCall("get", '{"id": 7,')], [GET], ("get's arguments not JSON",)),
        ([ToolCall("delete", GET.arguments)], [GET], ("get not called", "delete called unexpectedly")),
        ([GET, GET], [GET], ("get called unexpectedly",)),
        ([GET], [], ("get called unexpectedly",)),
    ],
)
def test_tool_calls(made, expected, faults):
    target = Output("Right away.", tool_calls=tuple(expected)).written
    assert scored("tool_calls", Output("", tool_calls=tuple(made)), target) == (int(not faults), faults)


def test_a_call_left_in_the_text_counts_only_where_no_tools_were_offered():
    assert scored("tool_calls", str(GET), str(GET))[0] == 1
    assert scored("tool_calls", str(GET), str(GET), request={"tools": [{}]})[0] == 0


@pytest.fixture
def orders(scripted):
    scripted.write(
        "suites/validation.jsonl", jsonl({"text": str(n), "target": {"id": n, "a": 1, "b": 1}} for n in range(40))
    )
    scripted.write("suites/order.json", json.dumps({"name": "order", "schema": SCHEMA}))
    scripted.options = ["-p", "tests.scripted", "--nash-model=script:candidate", "--nash-method=none"]
    scripted.suite(metrics="[json_fields, json, {name: valid, json_schema: order.json}]")
    return scripted


def test_a_failure_names_the_fields_that_broke_and_not_those_that_were_always_wrong(orders):
    orders.models["candidate"] = lambda text: json.dumps({"id": int(text), "a": 1, "b": 2})
    assert orders.quality("--nash-update").results[0]["metrics"]["valid"]["pruned"] == 1
    orders.models["candidate"] = lambda text: json.dumps({"id": text, "a": int(text) % 2, "b": 2})
    [result] = orders.quality().results
    assert (result["verdict"], result["metrics"]["valid"]["pruned"]) == ("fail", 0)
    assert "broke     id (40 of 40 rows), a (20 of 40 rows)\n" in result["message"]


def test_a_reference_that_is_not_json_is_an_error_with_its_place(orders):
    orders.write("suites/validation.jsonl", jsonl([{"text": "a", "target": "{}"}, {"text": "b", "target": "{oops"}]))
    assert "validation.jsonl:2: the reference '{oops' is not JSON" in orders.quality().text


def test_a_schema_needs_no_references_and_can_be_a_must(orders):
    orders.write(
        "suites/toy.yaml",
        'nash: 1\ndata: {files: {validation: validation.jsonl}}\nprompt: "{text}"\n'
        "must_pass: true\nmetrics: [{json_schema: {name: order, schema: {required: [id]}}}]\n",
    )
    orders.models["candidate"] = lambda text: "{}" if text == "7" else '{"id": 1}'
    [result] = orders.quality().results
    assert (result["verdict"], len(result["must_pass"]["failed"])) == ("fail", 1)


def test_a_reference_of_calls_that_cannot_be_read_does_not_expect_none(orders):
    orders.write("suites/validation.jsonl", jsonl([{"text": "a", "target": [{"tool": "get", "with": {}}]}] * 2))
    orders.suite(metrics="[tool_calls]")
    assert "is no list of calls, as a tool call has no name" in orders.quality().text
