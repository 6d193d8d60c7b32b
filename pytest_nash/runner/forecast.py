"""How many calls a run's strategies will make of each model, said before the first one."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input
from pytest_nash.inference import steps
from pytest_nash.runner.item import Item


@dataclass(frozen=True)
class _RowCalls:
    first: Collection[tuple[Input, Decoding]]
    later: int | None  # unless their number is not known

    @property
    def count(self) -> int:
        return len(self.first) + (self.later or 0)

    def tokens(self, usual: Decoding) -> int:
        return sum(decoding.max_new_tokens for _, decoding in self.first) + (self.later or 0) * usual.max_new_tokens

    def shown(self, rows: int = 1) -> str:
        return f"{rows * self.count:,}{' or more' * (self.later is None)} call(s)"


def lines(items: Sequence[Item]) -> Iterator[str]:
    """For the suites that have a strategy of many calls. Every row is taken to cost as much as the first."""
    for path in dict.fromkeys(item.job.suite.path for item in items if item.strategy):
        distinct = {(item.job.suite, item.job.kind): item for item in items if item.job.suite.path == path}
        yield from _of_suite(path.stem, list(distinct.values()))


def _of_suite(name: str, items: Sequence[Item]) -> Iterator[str]:
    made, calls, tokens, known = set[tuple[Input, Decoding]](), 0, 0, True
    for item in items:
        suite, row = item.job.suite, _RowCalls(first_calls(item), item.strategy.later_calls if item.strategy else 0)
        if item.job.kind == "speed":
            count = row.shown(suite.timed_batch(item.environment.effort))
            yield f"  {suite.prompting.name}: {count} in each timed round"
            continue
        shareable = made if item.strategy else set()  # a single prompt's outputs are cached apart
        rows, new = item.data.looks(suite, item.first)[-1], _RowCalls(set(row.first) - shareable, row.later)
        shareable.update(new.first)
        shared = f", of which {row.count - new.count:,} are made already" * (new.count < row.count)
        yield f"  {suite.prompting.name}: up to {rows:,} rows, with {row.shown()} each{shared}"
        calls += rows * new.count
        tokens += rows * new.tokens(suite.decoding)
        known &= row.later is not None
    if calls:
        bound = "at most" if known else "in its first steps alone,"
        work = f"{calls:,} calls and {tokens:,} new tokens"
        yield f"nash: scoring {name} takes {bound} {work} of each model, less what is cached"


def first_calls(item: Item) -> list[tuple[Input, Decoding]]:
    suite = item.job.suite
    asked = item.data.sample(suite, item.first).examples[0].asked
    if item.strategy is None:
        return [(asked, suite.decoding)]
    return steps.first_calls(item.strategy.scored, suite, item.first, asked)
