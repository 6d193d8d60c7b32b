"""A run's rows and metrics, each found once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from weakref import WeakKeyDictionary

from pytest_nash.config.settings import Settings
from pytest_nash.core.digest import digest
from pytest_nash.core.effort import Effort
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.hooks import Registry
from pytest_nash.core.metric import Metric, MetricSettings
from pytest_nash.core.model import Model, input_limit
from pytest_nash.metrics import registry
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.examples import ExampleSet, validation_sample
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source, find_source
from pytest_nash.suite.training_rows import training_inputs, training_pairs

Draw = Callable[[Suite, Source, str, int], ExampleSet]  # also takes a family, and the most rows
KEPT_DRAWS = 16  # of each kind, so that memory does not grow with the number of suites


class RunData:
    def __init__(self, settings: Settings, effort: Effort, hooks: Registry, draw: Draw = validation_sample) -> None:
        """Another `draw` puts training rows in the place of the validation rows."""
        self._settings, self._hooks = settings, hooks
        self._planned_rows = (settings.limit,) if settings.limit else effort.scored_rows
        self._downloads = Downloads(Cache(settings.cache), Network())
        self._sources: dict[object, Source] = {}
        self._with_shots = WeakKeyDictionary[Model, dict[tuple[Suite, int], ExampleSet]]()  # the latest suite's
        kept = lru_cache(KEPT_DRAWS)
        self.drawn = kept(lambda suite, family, rows: draw(suite, self.source(suite), family, rows))
        self.training = kept(lambda suite, family, rows: training_inputs(suite, self.source(suite), family, rows))
        self.pairs = kept(lambda suite, family, rows: training_pairs(suite, self.source(suite), family, rows))
        self.pairs_hash = cache(lambda *args: digest(list(map(digest, self.pairs(*args).rows))))

    def source(self, suite: Suite) -> Source:
        if suite.path not in self._sources:
            self._sources[suite.path] = find_source(suite, self._settings.data, self._settings.strict, self._downloads)
        return self._sources[suite.path]

    def is_bundled_sample(self, suite: Suite) -> bool:
        return self.source(suite).kind == "sample"

    def metrics(self, suite: Suite, examples: Sequence[Example] = ()) -> list[Metric]:
        """Return the suite's metrics, set for the script and language of the examples' references."""
        spec = suite.spec
        references = [text for example in examples for text in example.targets]
        settings = MetricSettings(self._settings.strict, spec.written_language, spec.normalize, references)
        found = [
            registry.resolve(name, self._hooks.get("metric", name), settings) for name in dict.fromkeys(spec.metrics)
        ]
        if spec.gates.limits_error_rate and not found[0].error_rate:
            raise NashError(f"{suite.path}: max_error_rate is for the first of `metrics`. Put wer or cer first.")
        return found

    def looks(self, suite: Suite, model: Model) -> list[int]:
        """The rows that a quality item has scored by each of its looks."""
        available = self.sample(suite, model).available
        return sorted({min(rows, available) for rows in self._planned_rows})

    def sample(self, suite: Suite, model: Model, look: int = 0) -> ExampleSet:
        """The examples up to that look, with this model's prompt and the shots that it has room for."""
        drawn = self.drawn(suite, model.info.family, self._planned_rows[look])
        if not drawn.preambles:
            return drawn
        known = {key: sample for key, sample in self._with_shots.get(model, {}).items() if key[0] is suite}
        if (suite, look) not in known:
            known[suite, look] = _with_shots(drawn, model, input_limit(model, suite.decoding))
        self._with_shots[model] = known
        return known[suite, look]


def _with_shots(sample: ExampleSet, model: Model, limit: int) -> ExampleSet:
    def fits(text: str) -> bool:
        return (model.count_tokens(text) or 0) <= limit

    def fitted(example: Example) -> Example:
        text, dropped = sample.preambles[example.slice].before(example.input, fits)
        return replace(example, input=text, shots_dropped=dropped)

    examples, notices = list(map(fitted, sample.examples)), list(sample.notices)
    if short := [example.shots_dropped for example in examples if example.shots_dropped]:
        notices.append(
            f"dropped {sum(short)} shot(s) from {len(short)} of {len(examples)} prompts, to fit {limit} tokens"
        )
    return replace(sample, examples=examples, notices=notices)
