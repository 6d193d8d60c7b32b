"""Reasons why a timing proves nothing, however fast it is: other rows, or far less text."""

from dataclasses import dataclass
from statistics import median

from pytest_nash.core import units
from pytest_nash.core.check import Check
from pytest_nash.gate.rules import for_review
from pytest_nash.gate.speed import Speed

EMPTY = "the model wrote nothing for the rows that were timed"
MIN_WORD_SHARE = 1 / 3  # outputs with less than this share of the baseline's words are far shorter
MIN_WORDS = 6  # if the baseline has fewer words, a shorter output means nothing
MAX_LENGTH_DIFFERENCE = 0.25  # the share by which the outputs for stand-in rows may differ in length


@dataclass(frozen=True)
class TimedWork:
    """What the candidate is timed on, beside what its baseline was timed on."""

    old: Speed | None
    words: int  # the words that the candidate writes for the timed rows
    has_like_rows: bool  # the timed rows are the baseline's, or stand-ins of about their lengths
    has_stand_ins: bool  # some timed rows stand in for rows that are gone
    rounds_decode_freely: bool  # the model cannot be held to a number of tokens
    has_timed_limits: bool  # the suite limits p95 latency or throughput, for which the model decodes freely
    expects_text: bool  # not every row is a silent clip

    @property
    def comparable(self) -> Speed | None:
        """The baseline's rounds, or None if there are none or they timed different work."""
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
    def is_shorter(self) -> bool:
        """Whether the model wrote fewer words than it did for the baseline."""
        return self.old is not None and self.old.words is not None and self.words < self.old.words

    @property
    def breakdown(self) -> str | None:
        """The reason why this run is not fit to be a baseline, if it is not."""
        writes_nothing = self._length_matters and self.words == 0 and self.expects_text
        was_accepted = self.old is not None and self.old.words == 0
        return EMPTY if writes_nothing and not was_accepted else None

    def checks(self, now: Speed, strict: bool, decisive: bool) -> list[Check]:
        """Return a check for review if the timing proves nothing.

        The check for other rows fails if `strict` is set, and the one for short outputs if `decisive` is.
        """
        if self.old and self.comparable is None:
            return [for_review(_other_rows_check(now, self.old), strict)]
        if self.breakdown or self._is_far_shorter:
            return [for_review(self._short_outputs_check(), decisive)]
        return []

    @property
    def _length_matters(self) -> bool:
        """Whether shorter outputs would make the model look faster."""
        return self.rounds_decode_freely or self.has_timed_limits

    @property
    def _is_far_shorter(self) -> bool:
        old = self.comparable
        if old is None or old.words is None or not self._length_matters:
            return False
        return old.words >= MIN_WORDS and self.words < MIN_WORD_SHARE * old.words

    def _is_as_long(self, old: Speed) -> bool:
        """Tell whether the model wrote about as many words as it did for the baseline."""
        return old.words is not None and abs(self.words - old.words) <= max(1, MAX_LENGTH_DIFFERENCE * old.words)

    def _short_outputs_check(self) -> Check:
        cause = EMPTY
        if self.old and self.old.words:
            counts = f"{self.words:,} word(s) for the rows that were timed, and the baseline's {self.old.words:,}"
            cause = f"the model wrote {counts}"
        return Check("timed_outputs", "inconclusive", f"{cause}, so its speed proves nothing")


def _other_rows_check(now: Speed, old: Speed) -> Check:
    latencies = f"from {units.seconds(median(old.candidate))} to {units.seconds(median(now.candidate))}"
    message = f"the baseline's timed rows are gone, and no others are as long. On today's, latency went {latencies}"
    return Check("timed_rows", "inconclusive", message)
