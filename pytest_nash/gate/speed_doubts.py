"""Reasons why a timing proves nothing, however fast it is: other rows, or far less text."""

from dataclasses import dataclass
from statistics import median

from pytest_nash.core import units
from pytest_nash.core.results import Check
from pytest_nash.gate.rules import for_review
from pytest_nash.gate.speed import Speed

EMPTY = "the model wrote nothing for the rows that were timed"
FAR_SHORTER = 1 / 3  # of the baseline's words
MIN_WORDS = 6  # of a baseline, below which a short answer is no sign of anything
ALIKE = 0.25  # the share by which the outputs for other rows may differ in length


@dataclass(frozen=True)
class TimedWork:
    """What the candidate is timed on, beside what its baseline was timed on."""

    old: Speed | None
    words: int  # that the candidate writes for the timed rows
    has_like_rows: bool  # the baseline's, or others of their lengths
    has_stand_ins: bool  # some of them are others
    rounds_decode_freely: bool  # the model cannot be held to a number of tokens
    has_timed_limits: bool  # which always let the model decode freely
    expects_text: bool  # not every row is a silent clip

    @property
    def comparable(self) -> Speed | None:
        """The baseline's rounds, unless they were of other work."""
        if self.old is None or not self.has_like_rows:
            return None
        if self.rounds_decode_freely and self.has_stand_ins and not self._is_as_long(self.old):
            return None
        return self.old

    @property
    def is_due(self) -> bool:
        """Whether the work differs so much from the baseline's that an update should store this run."""
        return self.old is not None and (self.comparable is None or self._is_far_shorter)

    @property
    def breakdown(self) -> str | None:
        """The reason why this run is not fit to be a baseline, if it is not."""
        writes_nothing = self._length_matters and self.words == 0 and self.expects_text
        was_accepted = self.old is not None and self.old.words == 0
        return EMPTY if writes_nothing and not was_accepted else None

    def checks(self, now: Speed, strict: bool, decisive: bool) -> list[Check]:
        """Return a check for review if the timing proves nothing."""
        if self.old and self.comparable is None:
            return [for_review(_other_rows(now, self.old), strict)]
        if self.breakdown or self._is_far_shorter:
            return [for_review(self._short_outputs(), decisive)]
        return []

    @property
    def _length_matters(self) -> bool:
        return self.rounds_decode_freely or self.has_timed_limits

    @property
    def _is_far_shorter(self) -> bool:
        old = self.comparable
        if old is None or old.words is None or not self._length_matters:
            return False
        return old.words >= MIN_WORDS and self.words < FAR_SHORTER * old.words

    def _is_as_long(self, old: Speed) -> bool:
        return old.words is not None and abs(self.words - old.words) <= max(1, ALIKE * old.words)

    def _short_outputs(self) -> Check:
        cause = EMPTY
        if self.old and self.old.words:
            counts = f"{self.words:,} word(s) for the rows that were timed, and the baseline's {self.old.words:,}"
            cause = f"the model wrote {counts}"
        return Check("timed_outputs", "inconclusive", f"{cause}, so its speed proves nothing")


def _other_rows(now: Speed, old: Speed) -> Check:
    latencies = f"from {units.seconds(median(old.candidate))} to {units.seconds(median(now.candidate))}"
    message = f"the baseline's timed rows are gone, and no others are as long. On today's, latency went {latencies}"
    return Check("timed_rows", "inconclusive", message)
