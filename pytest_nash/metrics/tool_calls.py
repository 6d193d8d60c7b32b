"""The share of outputs that make the reference's tool calls, by name and parsed arguments, in any order."""

from collections import Counter
from collections.abc import Sequence

from pytest_nash.core import tool_calls
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, MetricSettings, RowScore
from pytest_nash.core.model import REFUSED, Output
from pytest_nash.core.text import clipped
from pytest_nash.core.tool_calls import ToolCall
from pytest_nash.metrics import structured


def make(name: str, settings: MetricSettings) -> Metric:
    return Metric(name, batch_scores=_scores)


def _scores(examples: Sequence[Example], outputs: Sequence[Output]) -> list[RowScore]:
    rows = []
    for example, output in zip(examples, outputs, strict=True):
        if output.finish_reason in REFUSED:  # which is not the right reply even where no call is expected
            rows.append(RowScore([0.0], "it was refused"))
            continue
        made = output.tool_calls
        # Where tools are offered, a call that comes as text is one that the user's application would never get.
        if not made and not example.request.get("tools"):
            _, made = tool_calls.split(output.text)
        scores = [_score(made, tool_calls.split(target)[1]) for target in example.targets or [""]]
        rows.append(max(scores, key=lambda row: row.stats[0]))
    return rows


def _score(made: Sequence[ToolCall], expected: Sequence[ToolCall]) -> RowScore:
    """Score 1 if the calls are the expected ones. Otherwise score 0, and name the tools and arguments at fault."""
    extra = _without(made, expected)
    faults: dict[str, str] = {}  # each one's explanation, by its name
    for wanted in _without(expected, made):
        name = clipped(wanted.name, structured.SHOWN_LENGTH)
        attempt = next((call for call in extra if call.name == wanted.name), None)
        if attempt is None:
            faults[f"{name} not called"] = f"{name} was not called"
            continue
        extra.remove(attempt)
        if isinstance(attempt.parsed_arguments, str):
            faults[f"{name}'s arguments not JSON"] = f"the arguments of {name} are not JSON"
            continue
        given = {name: attempt.parsed_arguments}
        right = {name: wanted.parsed_arguments}
        for path in structured.differences(given, right):
            faults[structured.field_name(path)] = structured.explained(given, right, [path])
    for call in extra:
        name = clipped(call.name, structured.SHOWN_LENGTH)
        faults[f"{name} called unexpectedly"] = f"{name} was called, and should not be"
    if not faults:
        return RowScore([1.0])
    return RowScore([0.0], "; ".join(list(faults.values())[: structured.MAX_EXPLAINED]), faults=tuple(faults))


def _without(calls: Sequence[ToolCall], others: Sequence[ToolCall]) -> list[ToolCall]:
    """Return the calls that `others` does not have. A call that is made twice counts twice."""
    by_text = {str(call): call for call in calls}
    left = Counter(map(str, calls)) - Counter(map(str, others))
    return [by_text[text] for text in left.elements()]
