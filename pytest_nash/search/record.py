"""`search.json`: what a search has found so far. A search that was killed resumes from this file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from pytest_nash.core.check import Verdict
from pytest_nash.core.errors import NashError
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.secrets import masked_json
from pytest_nash.store import migrate
from pytest_nash.store.atomic import is_taken, sweep, write_text

FILE = "search.json"
# Each key is left out of the file while it has this value.
OMITTED_DEFAULTS: dict[str, object] = {
    **dict.fromkeys(("held_back_by", "size", "divergence", "missed")),
    **{"other_metrics": [], "raced": [], "max_threads": 0, "minimize": "latency"},
}
GIVEN = "given"  # the runtime of a form that the user named, whose precision is then its name
Goal = Literal["latency", "size"]


@dataclass(frozen=True)
class Form:
    """A way to deploy a model: a runtime, a precision, and any tunings of CTranslate2."""

    runtime: str
    precision: str
    split_batches: bool = False
    vocabulary_map: bool = False
    max_threads: int = 0

    @property
    def plain(self) -> "Form":
        """The same runtime and precision, without the tunings."""
        return Form(self.runtime, self.precision)

    def __str__(self) -> str:
        name = self.precision if self.runtime == GIVEN else f"{self.runtime} {self.precision}"
        if self.split_batches:
            name += ", split batches"
        if self.max_threads:
            name += f", {self.max_threads} thread(s)"
        if self.vocabulary_map:
            name += ", vocabulary map"
        return name


@dataclass(frozen=True)
class OtherMetric:
    """The retention of a gated metric other than its suite's first."""

    suite: str
    metric: str
    retention: Estimate


@dataclass(frozen=True)
class Trial:
    """One model that was tried, measured on held-out training rows. With several suites, the worst quality counts."""

    form: Form
    gain: float | None = None  # the speedup that pruning aimed for, over the same form unpruned; None if not pruned
    sparsity: float = 0
    speedup: Estimate | None = None
    retention: Estimate | None = None
    outlook: float | None = None  # the expected lower end of the retention's interval on the validation rows
    problem: str | None = None  # why the model is ruled out
    other_metrics: tuple[OtherMetric, ...] = ()
    size: int | None = None  # of its weights on disk, in bytes
    divergence: float | None = None  # from the reference model, in nats a token, where that screens the forms
    missed: str | None = None  # the limits on latency, throughput or memory that it is past
    raced: tuple[int, ...] = ()  # the indices of the trials that it was timed against

    @property
    def is_open(self) -> bool:
        """Whether it is neither scored nor ruled out."""
        return self.retention is None and not self.problem

    @property
    def name(self) -> str:
        return f"{self.form}, pruned to {self.sparsity:.2f}" if self.gain else str(self.form)

    @property
    def speed(self) -> float:
        """The estimated speedup, or 0 if the trial was not timed."""
        return self.speedup.value if self.speedup else 0

    @property
    def lowest_other(self) -> OtherMetric | None:
        """The entry of `other_metrics` with the lowest retention, or None if there are none."""
        return min(self.other_metrics, key=lambda other: other.retention.value, default=None)

    @property
    def highest_keep(self) -> float:
        """The highest `--keep` that the figures meet: the outlook or, if lower, another metric's estimate."""
        estimates = [other.retention.value for other in self.other_metrics]
        return min([self.outlook or 0, *estimates])

    def keeps(self, keep: float) -> bool:
        """Return whether the validation rows are expected to confirm that the model retains the share `keep`."""
        return self.problem is None and self.outlook is not None and self.highest_keep >= keep

    def qualifies(self, keep: float) -> bool:
        """Return whether it is fast and small enough too."""
        return self.keeps(keep) and not self.missed


@dataclass(frozen=True)
class Confirmation:
    """The chosen model's result on one suite's validation rows."""

    suite: str
    rows: int
    metric: str
    retention: Estimate | None
    verdict: Verdict
    message: str
    limit: str | None = None  # the suite's limit that decided the verdict; None if the retention decided it
    other_metrics: tuple[OtherMetric, ...] = ()
    held_back_by: str | None = None  # the name of the other metric whose retention decided the verdict, if one did


@dataclass(frozen=True)
class Timing:
    """The chosen model's speedups on one suite, at one batch size."""

    suite: str
    batch_size: int
    speedup: Estimate
    over_unpruned: Estimate | None  # over the same form unpruned; None if the chosen model is not pruned
    over_plain: Estimate | None = None  # over the same form unpruned and untuned; None if the form has no tuning


@dataclass
class Search:
    """The record of a search, which is saved after every step."""

    inputs: str  # a hash of all that the trials depend on
    model: str
    keep: float
    device: str
    format: int = migrate.FORMATS["search"]
    trials: list[Trial] = field(default_factory=list)
    choice: int | None = None  # the index of the chosen trial
    confirmations: list[Confirmation] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    command: str | None = None  # the pytest command that gates the choice
    verdict: Verdict | None = None  # None until the search has finished
    minimize: Goal = "latency"
    size: int | None = None  # of the reference model's weights, if they are on this machine

    def merit(self, trial: Trial) -> float:
        """Return how many times faster, or smaller, than the reference model a trial is. It is 0 if unmeasured.

        If that model's size is unknown, every form counts as smaller.
        """
        if self.minimize == "latency":
            return trial.speed
        largest = max(other.size or 0 for other in (trial, *self.trials))
        return (self.size or largest + 1) / trial.size if trial.size else 0

    @property
    def pruned_trials(self) -> int:
        """The number of pruned models that have been tried."""
        return sum(1 for trial in self.trials if trial.gain)

    def write(self, folder: Path) -> None:
        """Write the record to search.json in the folder."""
        content = json.loads(TypeAdapter(Search).dump_json(self))
        forms = [trial["form"] for trial in content["trials"]]
        for entry in (content, *forms, *content["trials"], *content["confirmations"]):
            for key, default in OMITTED_DEFAULTS.items():
                if entry.get(key) == default:
                    entry.pop(key, None)
        write_text(folder / FILE, json.dumps(masked_json(content), indent=2, ensure_ascii=False) + "\n")


def resumed(folder: Path, fresh: Search) -> Search:
    """Return the folder's unfinished record of the same search, or `fresh` if the folder is missing or empty.

    Raise an error if the folder holds anything else.
    """
    if folder.is_dir():
        sweep(folder)
    if not is_taken(folder):
        return fresh
    try:
        stored = migrate.load("search", json.loads((folder / FILE).read_bytes()), folder / FILE)
        found = TypeAdapter(Search).validate_python(stored)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise NashError(f"--out={folder} is not empty, and nothing is overwritten. Give a new folder.") from None
    if found.verdict is not None:
        raise NashError(f"--out={folder} holds a finished search, and nothing is overwritten. Give a new folder.")
    if (found.inputs, found.keep, found.minimize) != (fresh.inputs, fresh.keep, fresh.minimize):
        raise NashError(
            f"--out={folder} holds an unfinished search with another model, suite, option, machine or version. "
            "Run that one again as it was, or give a new folder."
        )
    return found
