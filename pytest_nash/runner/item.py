"""What one item works with. It sees models only as `Model`, and does not know where they came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pytest_nash.config.settings import Settings
from pytest_nash.core import gates
from pytest_nash.core.environment import Environment
from pytest_nash.core.model import Model
from pytest_nash.core.results import SparsityJson, StoredFile
from pytest_nash.inference.generate import Predictor
from pytest_nash.inference.strategy_model import ReadyStrategy, StrategyModel
from pytest_nash.measure.data import RunData
from pytest_nash.runner.job import Job
from pytest_nash.suite.schema.limits import Limits
from pytest_nash.suite.schema.metrics import MetricEntry


class ModelSource(ABC):
    """Where the candidate comes from."""

    @abstractmethod
    def model(self) -> Model:
        """Return the candidate. The first call may take long."""

    def provenance(self) -> dict[str, Any]:
        """Return what the model is made from, if it is made here."""
        return {}

    def notices(self) -> Iterable[str]:
        return ()

    def sparsity(self) -> SparsityJson | None:
        return None

    def latency_table(self) -> StoredFile | None:
        """Return the latency table that decided the model's shape, to be stored with the baseline."""
        return None


@dataclass(frozen=True)
class GivenModel(ModelSource):
    """A candidate that the user named."""

    given: Model

    def model(self) -> Model:
        return self.given


@dataclass(frozen=True)
class Item:
    """A job, with its models and the parts of the run that it needs."""

    job: Job
    first: Model  # `--nash-model`: the reference or, if it runs alone, the candidate
    source: ModelSource
    data: RunData
    predictor: Predictor
    settings: Settings
    environment: Environment
    strategy: ReadyStrategy | None = None  # None unless the suite's strategy calls the model

    @property
    def reference(self) -> Model | None:
        """The model that the candidate is compared with in this run, under the strategy."""
        return None if self.job.mode == "alone" else self._under_strategy(self.first)

    @property
    def candidate(self) -> Model:
        """The model that is gated, under the strategy."""
        return self._under_strategy(self.source.model())

    @property
    def models(self) -> list[Model]:
        """The reference model, if there is one, and then the candidate."""
        return [model for model in (self.reference, self.candidate) if model is not None]

    @property
    def stated_limits(self) -> Limits:
        """The limits that the suite sets for this run's effort and data."""
        suite = self.job.suite
        return suite.spec.gates.at(self.environment.effort_name, self.data.is_bundled_sample(suite))

    def own_limits(self, entry: MetricEntry) -> dict[str, float | None]:
        """Return the limits that the suite sets on one metric for this run's effort and data, by their keys."""
        return entry.gates.stated(self.environment.effort_name, self.data.is_bundled_sample(self.job.suite))

    @property
    def limits(self) -> Limits:
        """The limits that apply. When a model runs alone, those that need a reference model are turned off."""
        limits = self.stated_limits
        if self.job.mode == "alone":
            turned_off = dict.fromkeys(gates.keys(self.job.kind, "reference"))
            limits = limits.model_copy(update=turned_off)
        return limits

    def _under_strategy(self, model: Model) -> Model:
        return StrategyModel(model, self.strategy, self.first) if self.strategy else model

    @property
    def lacks_a_fingerprint(self) -> bool:
        """Whether a model, such as a server, could change or vary between two runs without a trace."""
        infos = self.first.info, self.source.model().info
        return any(info.fingerprint is None and not info.is_recorded for info in infos)
