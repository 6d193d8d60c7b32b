"""What a run says before its work starts: where it runs, for how long, and how many calls its strategies make."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import CHECKPOINT, Input
from pytest_nash.core.progress import say
from pytest_nash.inference import steps
from pytest_nash.runner.item import Item
from pytest_nash.runner.session import Session
from pytest_nash.suite.schema.suite import Suite

MAX_MINUTES = 150  # a longer duration is shown in hours


def announce(session: Session, suites: Sequence[Suite], work: str, seconds: float | None, processes: int = 1) -> None:
    """Say which model is to do what work, where, and for how long if that is known."""
    sample_names = dict.fromkeys(suite.name for suite in suites if session.data.source(suite).notice)
    if sample_names:
        say(f"nash: real data cannot be had, so these run on bundled samples: {', '.join(sample_names)}")
    hardware = session.environment.hardware
    device = hardware.get("gpu") or f"{hardware['threads']} CPU threads"
    if processes > 1:
        device = f"{processes} processes of {device}"
    where = f" on {device}" if session.models.first.info.in_process else ""
    expected = "" if seconds is None else f"; expected to take {_format_duration(seconds)}"
    say(f"nash: {session.settings.first}{where}, {work}{expected}")


def announce_items(session: Session, items: Sequence[Item]) -> None:
    """Announce a test run. Its duration is known only for a checkpoint, and without a strategy of many calls."""
    seconds = None
    if session.settings.first.backend == CHECKPOINT and not any(item.strategy for item in items):
        from pytest_nash.runner import duration  # which needs torch

        seconds = duration.gating(items, session.models)
    announce(session, [item.job.suite for item in items], f"{session.environment.effort_name} effort", seconds)
    paths_with_strategies = dict.fromkeys(item.job.suite.path for item in items if item.strategy)
    for path in paths_with_strategies:
        distinct = {(item.job.suite, item.job.kind): item for item in items if item.job.suite.path == path}
        for line in _calls_of_suite(path.stem, list(distinct.values())):
            say(line)


def _format_duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes <= 1:
        return "a minute or so"
    return f"about {minutes / 60:.0f} hours" if minutes > MAX_MINUTES else f"about {minutes} minutes"


@dataclass(frozen=True)
class _RowCalls:
    """The calls that a strategy makes for one row."""

    first: Collection[tuple[Input, Decoding]]  # in its first step
    later: int | None  # the number of calls in later steps, or None if it is not known

    @property
    def count(self) -> int:
        return len(self.first) + (self.later or 0)

    def tokens(self, suite_decoding: Decoding) -> int:
        """Return the most new tokens that the calls can take."""
        first_tokens = sum(decoding.max_new_tokens for _, decoding in self.first)
        later_tokens = (self.later or 0) * suite_decoding.max_new_tokens
        return first_tokens + later_tokens

    def shown(self, rows: int = 1) -> str:
        or_more = " or more" if self.later is None else ""
        return f"{rows * self.count:,}{or_more} call(s)"


def _calls_of_suite(name: str, items: Sequence[Item]) -> Iterator[str]:
    """Yield a line for each item's calls, and their total. Every row is taken to cost as much as the first."""
    made: set[tuple[Input, Decoding]] = set()  # the calls of the strategies so far, which share a cache
    calls = 0
    tokens = 0
    all_known = True
    for item in items:
        suite = item.job.suite
        row = _RowCalls(first_calls(item), item.strategy.later_calls if item.strategy else 0)
        if item.job.kind == "speed":
            count = row.shown(suite.timed_batch(item.environment.effort))
            yield f"  {suite.prompting.name}: {count} in each timed round"
            continue
        shareable = made if item.strategy else set()  # an item without a strategy has a separate cache
        uncached = _RowCalls(set(row.first) - shareable, row.later)
        shareable.update(uncached.first)
        rows = item.data.looks(suite, item.first)[-1]
        reused = row.count - uncached.count
        shared = f", of which {reused:,} are made already" if reused > 0 else ""
        yield f"  {suite.prompting.name}: up to {rows:,} rows, with {row.shown()} each{shared}"
        calls += rows * uncached.count
        tokens += rows * uncached.tokens(suite.decoding)
        if row.later is None:
            all_known = False
    if calls:
        bound = "at most" if all_known else "in its first steps alone,"
        work = f"{calls:,} calls and {tokens:,} new tokens"
        yield f"nash: scoring {name} takes {bound} {work} of each model, less what is cached"
    if calls and any(item.lacks_a_fingerprint and item.settings.may_store(calls_for_a_baseline=True) for item in items):
        yield "  a result that may become a baseline takes up to as many again, to see whether the model repeats itself"


def first_calls(item: Item) -> list[tuple[Input, Decoding]]:
    """Return the calls that an item's first row starts with."""
    suite = item.job.suite
    asked = item.data.sample(suite, item.first).examples[0].asked
    if item.strategy is None:
        return [(asked, suite.decoding)]
    return steps.first_calls(item.strategy.scored, suite, item.first, asked)
