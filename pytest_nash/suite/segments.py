"""A manifest's segments: telling whether its columns are times in its recordings, and cutting each row's clip.

Columns named `start` and `end` are not always times to cut at. They may count characters, or say where a clip that is
already cut lay in its original recording. One row cannot show which, so a file's first rows decide together.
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
NEMO_CLIPS = "audio_filepath"  # the audio column of a NeMo manifest
HEAD_ROWS = 1000  # how many of a file's first rows decide
SLACK_S = 0.15  # seconds by which two lengths may differ, through rounding or a codec's padding
MILLISECONDS = 1000
HALF = 0.5
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Span:
    """A row's times as they are written, and the recording that it names."""

    start: float
    end: float | None  # None if the span runs to the recording's end
    recording: str
    extent: Extent

    def seconds(self, per_second: float) -> tuple[float, float]:
        """Return the start and the end in seconds, given how many of the written units make one second."""
        end = self.extent.seconds if self.end is None else self.end / per_second
        return self.start / per_second, end

    def is_whole(self, per_second: float, slack: float = SLACK_S) -> bool:
        """Tell whether the span is as long as its file, which then holds just this segment.

        `slack` is the tolerance in seconds for a span that starts at 0. Any other span gets SLACK_S.
        """
        start, end = self.seconds(per_second)
        tolerance = slack if start == 0 else SLACK_S
        return abs(end - start - self.extent.seconds) < tolerance

    def fits(self, per_second: float) -> bool:
        """Tell whether the span lies within its recording."""
        start, end = self.seconds(per_second)
        return 0 <= start < end <= self.extent.seconds + SLACK_S


@dataclass(frozen=True)
class Plan:
    """The rule by which one file's rows are cut."""

    times: Times
    slack: float = SLACK_S  # a segment that starts at 0, and is this near its file's length, is the whole file


class Segmenter:
    """Cuts one source's clips into segments, and remembers each file's plan and each recording's length."""

    def __init__(self, times: Times | None, reading: Reading) -> None:
        self._times = times  # the columns that the suite names, if it names any
        self._reading = reading
        self._plans: dict[Part, Plan | None] = {}
        self._extents: dict[str, Extent | None] = {}

    def rows(self, part: Part, read: Callable[[], Rows], audio: str) -> Rows:
        """Yield a file's rows, each with its segment in the column `audio`. `read` reads the file from its start."""
        for place, row in read():
            if part not in self._plans:
                if self._times:
                    self._plans[part] = Plan(self._times)
                elif any(map(_is_time_column, row)):
                    self._plans[part] = self._infer_plan(part, read, audio)
            plan = self._plans.get(part)
            if plan:
                yield place, self._cut(row, audio, plan, place)
            else:
                yield place, row

    def _cut(self, row: Row, audio: str, plan: Plan, place: str) -> Row:
        """Return the row with its segment in place of its clip, unless the segment is the whole clip."""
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
            notice = f"the recordings were cut by {_time_names(times)}; `data.segments: false` keeps them whole"
            self._reading.notices[notice] = None
        return row | {audio: Segment(row[audio], start, end)}

    def _span(self, row: Row, audio: str, times: Times, place: str) -> Span | None:
        """Read a row's times. Return None if it has none, or if its recording cannot be read.

        Raise ValueError for a cell that is not a time.
        """

        def time(column: str | None) -> float | None:
            if column is None:
                return None
            # A column that the suite names must exist. One that was inferred may be missing from a row.
            cell = dig(row, column, place) if self._times else row.get(column)
            return _parse_time(cell)

        start = time(times.start)
        end = time(times.end)
        duration = time(times.duration)
        if duration:  # NeMo takes 0 for the rest of the file
            end = (start or 0) + duration
        if start is None and end is None:
            return None
        extent = self._extent(row[audio])
        if not extent:
            return None
        return Span(start or 0, end, row[audio].key, extent)

    def _extent(self, clip: Audio) -> Extent | None:
        """Return a recording's length and sampling rate, or None if it cannot be read."""
        if clip.key not in self._extents:
            try:
                self._extents[clip.key] = clip.extent()
            except NashError:  # the error is raised again if the row is drawn
                self._extents[clip.key] = None
        return self._extents[clip.key]

    def _infer_plan(self, part: Part, read: Callable[[], Rows], audio: str) -> Plan | None:
        """Decide from a file's first rows whether its columns are times in its recordings, and in what unit."""
        columns = dict.fromkeys(column for _, row in islice(read(), HEAD_ROWS) for column in row)
        times = _find_time_columns(columns, audio)
        if times is None:
            return None
        spans = []
        unreadable = 0
        for place, row in islice(read(), HEAD_ROWS):
            try:
                spans.append(self._span(row, audio, times, place))
            except ValueError:
                unreadable += 1
        if unreadable > len(spans):  # the columns hold something else, such as dates
            return None
        timed = [span for span in spans if span is not None]
        plan = _fitting_plan(times, timed)
        if plan is None and any(not span.is_whole(times.per_second) for span in timed):
            time_names = _time_names(times)
            notice = (
                f"heard the clips of {part.path.name} whole, as its {time_names} do not look like times in them; "
                "`data.times` cuts them, and `data.segments: false` ends this notice"
            )
            self._reading.notices[notice] = None
        return plan


def _is_time_column(name: str) -> bool:
    """Tell whether a column is named like a segment's start or duration."""
    return any(pattern.fullmatch(folded(name)) for pattern in (START, DURATION))


def _find_time_columns(columns: Collection[str], audio: str) -> Times | None:
    """Find the columns that are named like a segment's times. A duration with no start counts only for NeMo."""

    def find_column(pattern: re.Pattern[str]) -> str | None:
        return next((column for column in columns if pattern.fullmatch(folded(column))), None)

    end = find_column(END)
    duration = find_column(DURATION)
    start = "offset" if "offset" in columns else find_column(START)
    if start is None and duration and audio == NEMO_CLIPS:
        start = "offset"
    is_offset = start == "offset"  # an offset needs no end, as it may run to the end of the file
    if start is None or not (end or duration or is_offset):
        return None
    per_second = MILLISECONDS if folded(start).endswith("ms") else 1
    is_nemo_pair = duration and is_offset
    if end and not is_nemo_pair:
        return Times(start=start, end=end, per_second=per_second)
    return Times(start=start, duration=duration, per_second=per_second)


def _fitting_plan(times: Times, spans: Sequence[Span]) -> Plan | None:
    """Return the plan under which the spans lie in their recordings, if there is one."""
    is_offset = times.start == "offset"
    recordings = {span.recording for span in spans}
    shares_recordings = len(set(spans)) > len(recordings)  # some recording has several segments
    whole_numbers = all(span.start % 1 == 0 and (span.end or 0) % 1 == 0 for span in spans)
    in_whole_seconds = whole_numbers and times.per_second == 1 and not shares_recordings
    slack = 1.0 if in_whole_seconds else SLACK_S
    partial_spans = [span for span in spans if not span.is_whole(times.per_second, slack)]
    if not partial_spans:
        return Plan(times, slack) if is_offset else None
    if in_whole_seconds and folded(times.start) in ("start", "begin"):
        return None  # these are just as likely to be positions in the text

    needed_share = HALF if shares_recordings or is_offset else NEARLY_ALL
    fitting_share = fmean(span.fits(times.per_second) for span in partial_spans)
    if fitting_share > needed_share:
        return Plan(times, slack)
    if shares_recordings and whole_numbers:
        return _plan_in_smaller_unit(times, spans)
    return None


def _plan_in_smaller_unit(times: Times, spans: Sequence[Span]) -> Plan | None:
    """Return a plan that reads the times as milliseconds or as samples, if every span then fits.

    Any small number fits in such a unit, so some span must also end in the second half of its recording.
    """
    sampling_rates = {span.extent.rate for span in spans}
    for per_second in (MILLISECONDS, *sampling_rates):
        fitting = [span for span in spans if span.fits(per_second)]
        latest_end = 0.0  # as a share of its recording's length
        for span in fitting:
            _, end = span.seconds(per_second)
            latest_end = max(latest_end, end / span.extent.seconds)
        if len(fitting) == len(spans) and latest_end > HALF:
            return Plan(times.model_copy(update={"per_second": per_second}))
    return None


def _parse_time(cell: Any) -> float | None:
    """Read a number, or a time such as 1:02:03.5 as seconds. Return None for a blank, or raise ValueError."""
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


def _time_names(times: Times) -> str:
    """Name the time columns for a message, as in `'start' and 'end'`."""
    return " and ".join(f"'{column}'" for column in (times.start, times.end, times.duration) if column)
