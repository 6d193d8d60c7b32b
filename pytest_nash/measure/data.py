"""Load the rows and metrics of a run's suites, and keep the rows for reuse."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from weakref import WeakKeyDictionary

from pytest_nash.config.settings import Settings
from pytest_nash.core.digest import digest
from pytest_nash.core.environment import Environment
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric
from pytest_nash.core.model import Model, TextOrClip, input_limit
from pytest_nash.measure import fitting
from pytest_nash.measure.suite_metrics import SuiteMetrics
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import marked_rows
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import ExampleSet, validation_sample, without_absent_replies
from pytest_nash.suite.known_rows import KnownRows
from pytest_nash.suite.marked_rows import MarkedRows
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source, find_source
from pytest_nash.suite.training_rows import TrainingRows, training_inputs, training_pairs, training_references

Draw = Callable[[Suite, Source, str, int], ExampleSet]  # (suite, source, model family, maximum rows)
EVERY_ROW = 10**9
MAX_CACHED_DRAWS = 16  # of each kind, so that memory does not grow with the number of suites


class RunData:
    """The rows and metrics of a run's suites. `draw` picks the rows to score: by default, validation rows."""

    def __init__(
        self, settings: Settings, environment: Environment, metrics: SuiteMetrics, draw: Draw = validation_sample
    ) -> None:
        self._settings = settings
        self._environment = environment
        self._metrics = metrics
        self._draw = draw
        # The number of rows in all after each look, if the data has that many.
        self.planned_rows = (settings.limit,) if settings.limit else environment.effort.scored_rows
        if settings.is_all_recorded and not settings.limit:
            self.planned_rows = (EVERY_ROW,)
        self._left_out: Collection[str] = ()  # the keys of rows that are never drawn
        self._downloads = Downloads(Cache(settings.cache), Network())
        self._sources: dict[object, Source] = {}
        # By model, then by suite and look. Only each model's latest suite is kept.
        self._fitted = WeakKeyDictionary[Model, dict[tuple[Suite, int], ExampleSet]]()
        self.drawn = lru_cache(MAX_CACHED_DRAWS)(self._draw_examples)
        self._marked = lru_cache(MAX_CACHED_DRAWS)(self._read_marked)
        self.training = lru_cache(MAX_CACHED_DRAWS)(self._training)
        self.references = lru_cache(MAX_CACHED_DRAWS)(self._references)
        self.pairs = lru_cache(MAX_CACHED_DRAWS)(self._pairs)
        self.pairs_hash = cache(self._pairs_hash)
        self.as_its_data_is = cache(self._as_its_data_is)

    def with_first(self, known: KnownRows) -> "RunData":
        """Return the same data, but with a baseline's rows drawn before any others."""
        data = self._copy()
        data._draw = partial(validation_sample, known=known)
        return data

    def without(self, keys: Collection[str]) -> "RunData":
        """Return the same data, but without the rows that have these keys."""
        if not keys:
            return self
        data = self._copy()
        data._left_out = keys
        return data

    def _copy(self) -> "RunData":
        """Return a copy that has drawn no rows yet."""
        data = copy.copy(self)
        data._fitted = WeakKeyDictionary()
        data.drawn = cache(data._draw_examples)
        return data

    def source(self, suite: Suite) -> Source:
        if suite.path not in self._sources:
            self._sources[suite.path] = find_source(suite, self._settings.data, self._settings.strict, self._downloads)
        return self._sources[suite.path]

    def is_bundled_sample(self, suite: Suite) -> bool:
        return self.source(suite).kind == "sample"

    def metrics(self, suite: Suite, examples: Sequence[Example] = ()) -> list[Metric]:
        """Return the suite's metrics, set for the script and language of the examples' targets."""
        return self._metrics.of(suite, examples)

    def looks(self, suite: Suite, model: Model) -> list[int]:
        """Return how many rows a quality item has scored in all after each look."""
        available = self.sample(suite, model).available
        if self._left_out:
            return sorted({len(self.sample(suite, model, look).examples) for look in range(len(self.planned_rows))})
        return sorted({min(rows, available) for rows in self.planned_rows})

    def sample(self, suite: Suite, model: Model, look: int = 0) -> ExampleSet:
        """Return the examples up to that look, with this model's prompt and the shots and turns that fit it."""
        drawn = self.drawn(suite, model.info.family, self.planned_rows[look])
        if not fitting.is_needed(drawn):
            return drawn
        samples = {  # without other suites' samples
            (cached_suite, cached_look): sample
            for (cached_suite, cached_look), sample in self._fitted.get(model, {}).items()
            if cached_suite is suite
        }
        if (suite, look) not in samples:
            samples[suite, look] = fitting.fitted(drawn, model, input_limit(model, suite.decoding))
        self._fitted[model] = samples
        return samples[suite, look]

    def marked(self, suite: Suite, model: Model) -> MarkedRows | None:
        """Return the rows that must pass, with this model's prompt and shots, or None without `must_pass`."""
        if not suite.spec.must_pass:
            return None
        marked = self._marked(suite, model.info.family)
        if not fitting.is_needed(marked.sample):
            return marked
        return replace(marked, sample=fitting.fitted(marked.sample, model, input_limit(model, suite.decoding)))

    def _as_its_data_is(self, suite: Suite) -> Suite:
        """Return the suite with what only its rows can show: whether its chats end with replies."""
        return without_absent_replies(suite, self.source(suite)) if suite.spec.messages else suite

    def _read_marked(self, suite: Suite, family: str) -> MarkedRows:
        return marked_rows.read(suite, self.source(suite), family)

    def _draw_examples(self, suite: Suite, family: str, rows: int) -> ExampleSet:
        drawn = self._draw(suite, self.source(suite), family, rows)
        if not self._left_out:
            return drawn
        examples = [example for example in drawn.examples if example.key not in self._left_out]
        return replace(drawn, examples=examples, available=drawn.available - len(self._left_out))

    def _training(self, suite: Suite, family: str, rows: int) -> TrainingRows[TextOrClip]:
        return training_inputs(suite, self.source(suite), family, rows)

    def _references(self, suite: Suite, family: str, rows: int) -> dict[str, str]:
        inputs = self.training(suite, family, rows).rows
        return training_references(suite, self.source(suite), family, inputs)

    def _pairs(self, suite: Suite, family: str, rows: int | None) -> TrainingRows[tuple[str, str]]:
        return training_pairs(suite, self.source(suite), family, rows)

    def _pairs_hash(self, suite: Suite, family: str, rows: int | None) -> str:
        return digest([digest(pair) for pair in self.pairs(suite, family, rows).rows])
