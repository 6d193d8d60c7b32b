"""How many calls a run's strategies will make of each model, said before the first one."""

from collections.abc import Iterator, Sequence

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input
from pytest_nash.runner import steps
from pytest_nash.runner.item import Item


def lines(items: Sequence[Item]) -> Iterator[str]:
    """For the suites that have a strategy of many calls. Every row is taken to cost as much as the first."""
    for path in dict.fromkeys(item.job.suite.path for item in items if item.strategy):
        distinct = {(item.job.suite, item.job.kind): item for item in items if item.job.suite.path == path}
        yield from _of_suite(path.stem, list(distinct.values()))


def _of_suite(name: str, items: Sequence[Item]) -> Iterator[str]:
    made, total, tokens, known = set[tuple[Input, Decoding]](), 0, 0, True
    for item in items:
        suite, strategy = item.job.suite, item.strategy
        first, later = first_calls(item), strategy.later_calls if strategy else 0
        each, more = len(first) + (later or 0), " or more" * (later is None)
        if item.job.kind == "speed":
            count = suite.timed_batch(item.environment.effort) * each
            yield f"  {suite.prompting.name}: {count:,}{more} call(s) in each timed round"
            continue
        rows, new = item.data.looks(suite, item.dense)[-1], set(first) - made if strategy else set(first)
        shared = f", of which {len(first) - len(new):,} are made already" * (len(new) < len(first))
        yield f"  {suite.prompting.name}: up to {rows:,} rows, with {each:,}{more} call(s) each{shared}"
        made |= new if strategy else set()
        total, known = total + rows * (len(new) + (later or 0)), known and later is not None
        tokens += rows * (
            sum(decoding.max_new_tokens for _, decoding in new) + (later or 0) * suite.decoding.max_new_tokens
        )
    if total:
        bound = "at most" if known else "in its first steps alone,"
        work = f"{total:,} calls and {tokens:,} new tokens"
        yield f"nash: scoring {name} takes {bound} {work} of each model, less what is cached"


def first_calls(item: Item) -> list[tuple[Input, Decoding]]:
    suite = item.job.suite
    asked = item.data.sample(suite, item.dense).examples[0].asked
    if item.strategy is None:
        return [(asked, suite.decoding)]
    return steps.first_calls(item.strategy.scored, suite, item.dense, asked)
