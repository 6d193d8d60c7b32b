"""What a search needs to know of one kind of form."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_nash.core.model import Model
from pytest_nash.loading import folders
from pytest_nash.search.record import Form, Search, Trial
from pytest_nash.suite.schema.suite import Suite


class Delivery(NamedTuple):
    """A chosen model, as it is handed over."""

    model: Model
    gate_options: list[str]  # which name it as the candidate


class Usage(NamedTuple):
    """The part of a model's card that says how to run it."""

    library: str
    lines: list[str]


class Maker(ABC):
    """Makes the forms of a model."""

    @property
    @abstractmethod
    def key(self) -> object:
        """All that the forms depend on, besides the reference model, the held-out rows and the machine."""

    @abstractmethod
    def work(self, search: Search) -> tuple[str, float | None]:
        """Describe the work that is left, and return its seconds if they can be foreseen."""

    @abstractmethod
    def next_form(self, search: Search) -> Form | None:
        """Return the next form to measure before any is scored, or None if there is no other."""

    def next_after_scoring(self, search: Search) -> Trial | None:
        """Return a further trial that the scores so far call for."""
        return None

    @abstractmethod
    def load(self, trial: Trial) -> Model:
        """Make a trial's model if need be, and load it. The caller closes it."""

    @abstractmethod
    def size(self, trial: Trial) -> int | None:
        """Return the bytes of a trial's weights, or None if they are not on this machine."""

    def divergence(self, trial: Trial) -> float | None:
        """Return a cheap measure of how far a trial is from the reference model. With one, only a few are scored."""
        return None

    @abstractmethod
    def deliver(self, trial: Trial, folder: Path) -> Delivery:
        """Put the chosen model in a folder, unless the user has it already, and load it from there."""

    def usage(self, trial: Trial, model: Model, suites: Sequence[Suite]) -> Usage | None:
        """Say how to get the text that the delivered model has just given. Without that there is no card."""
        return None


def weights_size(folder: Path) -> int:
    """Return the bytes of the weights that are loaded from a folder, which may hold other copies too."""
    return sum((folder / name).stat().st_size for name in folders.weight_files(folder, folders.kind(folder)))
