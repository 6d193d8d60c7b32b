"""What every reader makes of a log: tasks, each with a row for every question."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.metric import MetricScale

EXCERPT_LENGTH = 300  # characters that are kept of each text, so that memory does not grow with the texts
NOT_A_MEAN = "not a mean over rows"


@dataclass(slots=True)
class Row:
    """One question, with all its epochs or repeats."""

    id: str
    question: int  # a hash of what was asked
    target: int  # a hash of what was expected
    output: int  # a hash of what the model wrote
    texts: tuple[str, str, str]  # excerpts of the input, the target and the output
    scores: dict[str, Any]  # by metric: a number or, for a corpus metric, its statistics. An error has none
    setting: int = 0  # a hash of what else tells equal questions apart, such as the files of an agent's sandbox


@dataclass
class Task:
    name: str
    file: Path
    model: str = ""
    full_name: str = ""  # if its name is cut short
    aliases: tuple[str, ...] = ()  # by which it is matched, in turn, if the other log has no task of its name
    rows: list[Row] = field(default_factory=list)
    metrics: dict[str, MetricScale] = field(default_factory=dict)  # the main one first
    left_out: dict[str, str] = field(default_factory=dict)  # why each of the other metrics is, by its name
    settings: dict[str, Any] = field(default_factory=dict)  # that may explain a change
    definitions: dict[str, Any] = field(default_factory=dict)  # by metric. Scores under two are never compared
    error_share: float = 0  # of its calls
    shortfall: str | None = None  # why it seems to lack rows, which matters only if the other log has them
    notices: list[str] = field(default_factory=list)

    def leave_out(self, metric: str, reason: str = NOT_A_MEAN) -> None:
        self.metrics.pop(metric, None)
        self.left_out[metric] = reason

    def keep_if_mean(self, metric: str, reported: Sequence[Any]) -> None:
        """Leave a metric out unless the mean of its rows is among the figures that the tool reported for it."""
        values = [row.scores[metric] for row in self.rows if metric in row.scores]
        figures = [figure for figure in reported if isinstance(figure, int | float)]
        mean = fmean(values) if values else math.nan
        if figures and not any(math.isclose(mean, figure, abs_tol=1e-6) for figure in figures):
            self.leave_out(metric)


@dataclass(frozen=True)
class Log:
    tool: str
    tasks: list[Task]


def excerpt(text: str, length: int = EXCERPT_LENGTH) -> str:
    """Return the start of a text. Masking knows a secret that is cut short by the ellipsis after it."""
    return text if len(text) <= length else f"{text[:length]}…"


def ending(text: str) -> str:
    """Return the end of a prompt, which has its question. It starts at a space, and so not within a secret."""
    return text if len(text) <= EXCERPT_LENGTH else f"…{text[-EXCERPT_LENGTH:].partition(' ')[2]}"


def merged(repeats: Sequence[Row]) -> Row:
    """Return one row for the repeats of a question, with the mean of each score. The texts are the worst repeat's."""
    if len(repeats) == 1:
        return repeats[0]
    scores = {}
    for name in dict.fromkeys(name for row in repeats for name in row.scores):
        values = [row.scores[name] for row in repeats if name in row.scores]
        scores[name] = fmean(values) if isinstance(values[0], float) else values[0]
    shown = min(repeats, key=lambda row: _first_number(row.scores))
    outputs = hash(frozenset(row.output for row in repeats))
    return Row(repeats[0].id, shown.question, shown.target, outputs, shown.texts, scores, shown.setting)


def _first_number(scores: Mapping[str, Any]) -> float:
    return next((value for value in scores.values() if isinstance(value, float)), math.inf)


def number(value: Any) -> float | None:
    """Return a score as a float, or None if it is not a finite number."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


@contextmanager
def reading(file: Path, tool: str) -> Iterator[None]:
    """Turn what reading an unexpected structure raises into an error that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise NashError(f"{file} cannot be read as a log of {tool} ({cause}). Give the file as it wrote it.") from None
