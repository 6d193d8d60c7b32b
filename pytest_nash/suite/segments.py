"""A manifest's segments: telling whether its columns are times in its recordings, and cutting each row's clip.

Columns named `start` and `end` may as well count characters, or place a clip that was cut already in the recording
that it came from. One row cannot show which, so a file's first rows decide together.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any

from pytest_nash.core.audio import Audio, Extent, Segment
from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import dig, folded
from pytest_nash.suite.files.rows import Part, Reading, Row, Rows, blank
from pytest_nash.suite.schema.data import Times

UNIT = r"(time)?(s|sec|secs|seconds|ms)?"
START = re.compile(rf"(segment)?(offset|start|begin){UNIT}")
END = re.compile(rf"(segment)?(end|stop){UNIT}")
DURATION = re.compile(rf"(segment)?duration{UNIT}")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)")
NEMO_CLIPS = "audio_filepath"
HEAD_ROWS = 1000
SLACK_S = 0.15  # for a rounded length, and a codec's padding
MILLISECONDS = 1000
MOST = 0.5
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Span:
    """A row's times as they are written, and the recording that it names."""

    start: float
    end: float | None  # without one, it runs to the recording's end
    recording: str
    extent: Extent

    def seconds(self, per_second: float) -> tuple[float, float]:
        end = self.extent.seconds if self.end is None else self.end / per_second
        return self.start / per_second, end

    def is_whole(self, per_second: float, slack: float = SLACK_S) -> bool:
        """Tell whether it is as long as the file, which then holds just this segment."""
        start, end = self.seconds(per_second)
        return abs(end - start - self.extent.seconds) < (slack if start == 0 else SLACK_S)

    def fits(self, per_second: float) -> bool:
        start, end = self.seconds(per_second)
        return 0 <= start < end <= self.extent.seconds + SLACK_S


@dataclass(frozen=True)
class Plan:
    """How one file's rows are cut."""

    times: Times
    slack: float = SLACK_S  # within which a segment from 0 is its whole file


class Segmenter:
    """Cuts the clips of one source. It remembers each file's plan and each recording's length."""

    def __init__(self, times: Times | None, reading: Reading) -> None:
        """`times` are the columns that the suite names, if it does."""
        self._times = times
        self._reading = reading
        self._plans: dict[Part, Plan | None] = {}
        self._extents: dict[str, Extent | None] = {}

    def rows(self, part: Part, read: Callable[[], Rows], audio: str) -> Rows:
        """Yield the rows of `read`, each with its segment in the column `audio`."""
        for place, row in read():
            if part not in self._plans and (self._times or any(map(_is_time_column, row))):
                self._plans[part] = Plan(self._times) if self._times else self._plan(part, read, audio)
            plan = self._plans.get(part)
            yield place, self._cut(row, audio, plan, place) if plan else row

    def _cut(self, row: Row, audio: str, plan: Plan, place: str) -> Row:
        times = plan.times
        remedy = "Mend that row, or set `data.segments: false` for whole files"
        try:
            span = self._span(row, audio, times, place)
        except ValueError as error:
            raise NashError(f"{place}: {error}. {remedy}.") from None
        if span is None or span.is_whole(times.per_second, plan.slack):
            return row
        start, end = span.seconds(times.per_second)
        length = span.extent.seconds
        if start == 0 and end >= length:
            return row
        if not 0 <= start < min(end, length):
            recording = f"{row[audio].name}, which lasts {length:g} s"
            raise NashError(f"{place}: {start:g} s to {end:g} s is no part of {recording}. {remedy}.")
        if self._times is None:
            notice = f"the recordings were cut by {_shown(times)}; `data.segments: false` keeps them whole"
            self._reading.notices[notice] = None
        return row | {audio: Segment(row[audio], start, end)}

    def _span(self, row: Row, audio: str, times: Times, place: str) -> Span | None:
        """Read a row's times, if it has any. It raises ValueError for a cell that is no time."""

        def time(column: str | None) -> float | None:
            if column is None:
                return None
            return _number(dig(row, column, place) if self._times else row.get(column))

        start = time(times.start)
        end = time(times.end)
        duration = time(times.duration)
        if duration:  # NeMo takes 0 for the rest of the file
            end = (start or 0) + duration
        if start is None and end is None:
            return None
        extent = self._extent(row[audio])
        return Span(start or 0, end, row[audio].key, extent) if extent else None

    def _extent(self, clip: Audio) -> Extent | None:
        if clip.key not in self._extents:
            try:
                self._extents[clip.key] = clip.extent()
            except NashError:  # which is raised again if the row is drawn
                self._extents[clip.key] = None
        return self._extents[clip.key]

    def _plan(self, part: Part, read: Callable[[], Rows], audio: str) -> Plan | None:
        """Decide from a file's first rows whether its columns are times in its recordings, and in what unit."""
        columns = dict.fromkeys(column for _, row in islice(read(), HEAD_ROWS) for column in row)
        times = _named_times(columns, audio)
        if times is None:
            return None
        spans = []
        unreadable = 0
        for place, row in islice(read(), HEAD_ROWS):
            try:
                spans.append(self._span(row, audio, times, place))
            except ValueError:
                unreadable += 1
        if unreadable > len(spans):  # they are dates, say
            return None
        plan = _inferred(times, list(filter(None, spans)))
        if plan is None and any(span and not span.is_whole(times.per_second) for span in spans):
            notice = (
                f"heard the clips of {part.path.name} whole, as its {_shown(times)} do not look like times in them; "
                "`data.times` cuts them, and `data.segments: false` ends this notice"
            )
            self._reading.notices[notice] = None
        return plan


def _is_time_column(name: str) -> bool:
    return any(pattern.fullmatch(folded(name)) for pattern in (START, DURATION))


def _named_times(columns: Collection[str], audio: str) -> Times | None:
    """Find the columns whose names are those of a segment's times. A duration alone is one only to NeMo."""

    def named(pattern: re.Pattern[str]) -> str | None:
        return next((column for column in columns if pattern.fullmatch(folded(column))), None)

    end = named(END)
    duration = named(DURATION)
    start = "offset" if "offset" in columns else named(START)
    if start is None and duration and audio == NEMO_CLIPS:
        start = "offset"
    if start is None or not (end or duration or start == "offset"):
        return None
    per_second = MILLISECONDS if folded(start).endswith("ms") else 1
    if end and not (duration and start == "offset"):
        return Times(start=start, end=end, per_second=per_second)
    return Times(start=start, duration=duration, per_second=per_second)


def _inferred(times: Times, spans: Sequence[Span]) -> Plan | None:
    """Return the plan under which the spans lie in their recordings, if there is one."""
    is_offset = times.start == "offset"
    is_shared = len(set(spans)) > len({span.recording for span in spans})
    whole_numbers = all(span.start % 1 == 0 and (span.end or 0) % 1 == 0 for span in spans)
    in_whole_seconds = whole_numbers and times.per_second == 1 and not is_shared
    slack = 1.0 if in_whole_seconds else SLACK_S
    partial = [span for span in spans if not span.is_whole(times.per_second, slack)]
    if not partial:
        return Plan(times, slack) if is_offset else None
    if in_whole_seconds and folded(times.start) in ("start", "begin"):  # as likely positions in the text
        return None
    needed = MOST if is_shared or is_offset else NEARLY_ALL
    if fmean(span.fits(times.per_second) for span in partial) > needed:
        return Plan(times, slack)
    if not (is_shared and whole_numbers):
        return None
    # Any small number fits as milliseconds or as samples, so these must also reach well into a recording.
    for per_second in (MILLISECONDS, *{span.extent.rate for span in spans}):
        fitting = [span for span in spans if span.fits(per_second)]
        reach = max((span.seconds(per_second)[1] / span.extent.seconds for span in fitting), default=0)
        if len(fitting) == len(spans) and reach > MOST:
            return Plan(times.model_copy(update={"per_second": per_second}))
    return None


def _number(cell: Any) -> float | None:
    """Read a number, or a time such as 1:02:03.5 as seconds. It raises ValueError for anything else but a blank."""
    if blank(cell):
        return None
    text = str(cell).strip()
    clock = CLOCK.fullmatch(text)
    if clock:
        hours, minutes, seconds = map(float, clock.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is no time")
    return number


def _shown(times: Times) -> str:
    return " and ".join(f"'{column}'" for column in (times.start, times.end, times.duration) if column)
