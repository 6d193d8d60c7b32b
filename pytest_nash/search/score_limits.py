"""What a search's choice must meet besides `--keep`: absolute limits, and the reference model's tool calls."""

from collections.abc import Iterator

from pytest_nash.core.check import Check
from pytest_nash.gate import absolute, intervals, tool_calls
from pytest_nash.gate.absolute import Limit
from pytest_nash.gate.looks import Look
from pytest_nash.suite.schema.limits import Limits
from pytest_nash.suite.schema.suite import Suite


def measured(suite: Suite, look: Look, effort: str, on_sample: bool) -> Iterator[Limit]:
    """Yield each limit with its verdict. The suite's own are on its first metric, and an entry's on its metric."""
    limits = suite.spec.gates.at(effort, on_sample)
    entries = zip(suite.spec.metrics, look.measurement.metrics, strict=True)
    for place, (entry, metric) in enumerate(entries):
        if entry.gate:
            own = (Limits() if place else limits).model_copy(update=entry.gates.stated(effort, on_sample))
            yield from absolute.scores(look.measurement.on(metric), own, strict=False)
    if limits.max_output_tokens:
        yield absolute.output_tokens(look.output_tokens, limits.max_output_tokens, strict=False)


def unscored_calls(suite: Suite, look: Look, keep: float) -> list[Check]:
    """Hold the share of rows with the reference model's tool calls to `keep`, unless a gated metric scores them."""
    entries = zip(suite.spec.metrics, look.measurement.metrics, strict=True)
    if any(entry.gate and metric.name == tool_calls.METRIC for entry, metric in entries):
        return []
    return tool_calls.against_reference(look.run, keep, strict=False)


def is_missed(found: Limit) -> bool:
    """Tell whether a limit's estimate is past it. One that cannot be measured is left to the confirmation."""
    return found.check.verdict == "fail" or (found.measured is not None and absolute.is_past_limit(found))


def may_pass(found: Limit, rows: int) -> bool:
    """Tell whether so many rows could pass a limit, were they to show the same estimate."""
    if found.measured is None:
        return True
    expected = intervals.narrowing(found.measured)(rows / found.count)
    return absolute.verdict_on(found.check.gate, expected, found.limit, strict=False) == "pass"
