"""What one item works with. It sees models only as `Model`, and does not know where they came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pytest_nash.config.settings import Settings
from pytest_nash.core.environment import Environment
from pytest_nash.core.model import Model
from pytest_nash.core.results import SparsityJson, StoredFile
from pytest_nash.inference.generate import Predictor
from pytest_nash.inference.strategy_model import ReadyStrategy, StrategyModel
from pytest_nash.measure.data import RunData
from pytest_nash.runner.job import Job
from pytest_nash.suite.schema.suite import FLOORS, Limits


class ModelSource(ABC):
    """Where the model under test comes from."""

    @abstractmethod
    def model(self) -> Model:
        """The first call may take long."""

    def provenance(self) -> dict[str, Any]:
        """What the model is made from, if it is made here."""
        return {}

    def notices(self) -> Iterable[str]:
        return ()

    def sparsity(self) -> SparsityJson | None:
        return None

    def latency_table(self) -> StoredFile | None:
        """To be stored with the baseline, as the model's shape follows from it."""
        return None


@dataclass(frozen=True)
class GivenModel(ModelSource):
    given: Model

    def model(self) -> Model:
        return self.given


@dataclass(frozen=True)
class Item:
    job: Job
    first: Model
    source: ModelSource
    data: RunData
    predictor: Predictor
    settings: Settings
    environment: Environment
    strategy: ReadyStrategy | None = None  # if it calls the model

    @property
    def limits(self) -> Limits:
        suite = self.job.suite
        limits = suite.spec.gates.at(self.environment.effort_name, self.data.is_bundled_sample(suite))
        return limits.model_copy(update=dict.fromkeys(FLOORS.values())) if self.job.mode == "alone" else limits

    @property
    def models(self) -> list[Model]:
        """The dense one, and then any other, each under the strategy."""
        models = [self.first] if self.job.mode == "alone" else [self.first, self.source.model()]
        return [StrategyModel(model, self.strategy, self.first) for model in models] if self.strategy else models
