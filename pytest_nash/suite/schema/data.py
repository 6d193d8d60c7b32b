"""The keys of a suite file that say where its rows come from."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from pytest_nash.suite.schema.types import Count, Patterns, Positive, Section

SLICE = "{slice}"  # stands for a slice's name in a file's name


def _expand_lone_file(value: Any) -> Any:
    """Read `files: NAME` as `files: {train: NAME}`."""
    return {"train": value} if isinstance(value, str) else value


def _refuse_path(name: str) -> str:
    """Refuse a Hub name that looks like a path, as the Hub's clients make folders of such names."""
    if re.search(r"^[/~.]|^\w:|\\|/\.\.?(/|$)", name):
        raise ValueError("give a name on the Hub; a path belongs under `files`")
    return name


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("give a name that Python knows, such as cp1252 or shift_jis") from None
    return name


HubName = Annotated[str, AfterValidator(_refuse_path)]


class Files(Section):
    """The path or URL of each split's rows."""

    train: str | None = None
    validation: str | None = None


class HubSplits(Section):
    """The Hub data set's name for each split."""

    train: HubName | None = None
    validation: HubName | None = None


class Times(Section):
    """The columns that place a row's segment in its recording."""

    start: str
    end: str | None = None
    duration: str | None = None
    per_second: Positive = 1  # the columns' units in one second, such as 1000 for milliseconds

    @model_validator(mode="after")
    def _check_end_or_duration(self) -> Self:
        if self.end and self.duration:
            raise ValueError("give `end` or `duration`, not both")
        return self


class Join(Section):
    """A second file, and the column that pairs each row with a row of that file."""

    file: str
    on: str


class Split(Section):
    """The division of one file into validation and training rows."""

    validation: Count | None = None  # a number of rows, as is `train`
    train: Count | None = None
    seed: int = 0
    per_slice: bool = False


class Data(Section):
    """The keys under a suite's `data`."""

    hub: HubName | None = None
    config: HubName | None = None
    revision: HubName | None = None
    splits: HubSplits | None = None
    files: Annotated[Files | None, BeforeValidator(_expand_lone_file)] = None
    join: Join | None = None
    columns: dict[str, str] = {}  # columns to add, each with the path of its value
    split: Split | None = None
    slices: list[str] = []  # the names that stand in turn for {slice} in `files`
    public: bool = True  # if not, the rows come from --nash-data=DIR or the bundled sample
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    literals: dict[str, bool] = {}  # by column: whether its text is parsed as lists or mappings
    header: list[str] = []  # the columns' names, for files that have no header
    segments: bool = True  # if not, recordings are never cut at the rows' times
    times: Times | None = None  # without it, the rows show whether they are segments

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        """Check that the keys name exactly one source, and that the other keys fit it."""
        sources = [self.hub is not None, self.files is not None, not self.public]
        if sources.count(True) != 1:
            raise ValueError("give either `hub` or `files`, or else `public: false`")
        has_file_per_slice = self.files and all(SLICE in name for _, name in self.files if name)
        if self.slices and not has_file_per_slice:
            raise ValueError(f"`slices` needs `files` with {SLICE} in each name")
        if self.files and (self.config or self.revision):
            raise ValueError("`config` and `revision` go with `hub`, not with `files`")
        if self.splits and not self.hub:
            raise ValueError("`splits` goes with `hub`; under `files`, give each split its path")
        if self.splits and not (self.splits.train or self.splits.validation):
            raise ValueError("give `splits` a `train` or a `validation` name")
        if self.splits and self.split and self.splits.train and self.splits.validation:
            raise ValueError("`split` divides the training rows: remove it, or `splits.validation`")
        if self.header and not self.files:
            raise ValueError("`header` goes with `files`")
        if self.times and not self.segments:
            raise ValueError("give `times` or `segments: false`, not both")
        if self.files and self.split and (self.files.validation or not self.files.train):
            raise ValueError("`split` divides one file: give it as `files: NAME`")
        if self.files and not (self.files.train or self.files.validation):
            raise ValueError("give `files` a path, or a `train` and a `validation` path")
        return self


class Cleaning(Section):
    """The keys for one column under a suite's `clean`."""

    html: bool = False
    remove: Patterns = []
    one_line: bool = False
    lettered: bool = False  # puts "A. ", "B. " and so on before a list's entries
