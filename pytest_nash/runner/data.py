"""A run's data and metrics, each found once. Needs no model."""

from functools import cache, lru_cache

from pytest_nash.core.digest import digest
from pytest_nash.core.settings import Settings
from pytest_nash.metrics.registry import Metric, registered
from pytest_nash.runner import builtin
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import training_inputs, training_pairs, validation_sample
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source, find_source

KEPT_DRAWS = 16  # of each kind, so that memory does not grow with the number of suites


class RunData:
    def __init__(self, settings: Settings, network: Network) -> None:
        self._settings = settings
        self._downloads = Downloads(Cache(settings.cache), network)
        self._sources: dict[object, Source] = {}
        kept = lru_cache(KEPT_DRAWS)
        self.validation = kept(lambda suite, family, rows: validation_sample(suite, self.source(suite), family, rows))
        self.training = kept(lambda suite, family, rows: training_inputs(suite, self.source(suite), family, rows))
        self.pairs = kept(lambda suite, family, rows: training_pairs(suite, self.source(suite), family, rows))
        self.pairs_hash = cache(lambda *args: digest(list(map(digest, self.pairs(*args).rows))))

    def source(self, suite: Suite) -> Source:
        if suite.path not in self._sources:
            self._sources[suite.path] = find_source(suite, self._settings.data, self._settings.strict, self._downloads)
        return self._sources[suite.path]

    def metrics(self, suite: Suite) -> list[Metric]:
        registry, strict = builtin.registry(self._settings), self._settings.strict
        names = dict.fromkeys(suite.spec.metrics)
        return [registered(name, registry.get("metric", name), strict) for name in names]
