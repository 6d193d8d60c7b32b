"""The metrics that a suite lists, each set up for its rows, and with the model that it needs."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.config.settings import Settings
from pytest_nash.core.entailment import FindEntailment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.example import Example
from pytest_nash.core.hooks import Registry
from pytest_nash.core.metric import Metric, MetricSettings
from pytest_nash.inference.judge import Judge
from pytest_nash.metrics import judge as judge_metric
from pytest_nash.metrics import registry
from pytest_nash.suite import cells, json_schemas
from pytest_nash.suite.schema.metrics import MetricEntry
from pytest_nash.suite.schema.suite import Suite

SCHEMA_METRIC = registry.BuiltInMetric("json_schema")


class SuiteMetrics:
    """Makes the metrics of a run's suites."""

    def __init__(
        self, settings: Settings, hooks: Registry, judge: Judge | None, find_entailment: FindEntailment
    ) -> None:
        self._settings = settings
        self._hooks = hooks
        self._judge = judge
        self._find_entailment = find_entailment

    def of(self, suite: Suite, examples: Sequence[Example] = ()) -> list[Metric]:
        """Return the suite's metrics, set for the script and language of the examples' targets.

        Raise if a metric does not go with the suite's limits, `must_pass` or assertions.
        """
        metrics = [self._metric(suite, entry, examples) for entry in suite.spec.metrics]
        _check_error_rates(suite, metrics)
        _check_must_pass(suite, metrics[0])
        _check_assertions(suite, metrics)
        return metrics

    def _metric(self, suite: Suite, entry: MetricEntry, examples: Sequence[Example]) -> Metric:
        if entry.judge:
            return self._judged_metric(suite, entry.name, entry.judge)
        targets = [text for example in examples for text in example.targets]
        settings = MetricSettings(self._settings.strict, suite.spec.written_language, suite.spec.normalize, targets)
        has_schema = entry.json_schema is not None
        registered = SCHEMA_METRIC if has_schema else self._hooks.get("metric", entry.name)
        if registered == SCHEMA_METRIC:
            schema, place = json_schemas.find(suite, entry)
            metric = registry.built_in("json_schema", replace(settings, schema=schema, schema_place=place))
            return replace(metric, name=entry.name)
        if registered == registry.BuiltInMetric("faithfulness"):
            settings = replace(
                settings,
                references=targets if suite.has_right_outputs else (),
                has_references=suite.has_right_outputs,
                sources=_sources(suite, examples),
                entailment=self._find_entailment(suite.path, entry.model, entry.revision),
            )
        return registry.resolve(entry.name, registered, settings)

    def _judged_metric(self, suite: Suite, name: str, question: str) -> Metric:
        if self._judge is None:
            raise SettingError(
                f"{self._settings.shown(suite.path)}: the metric '{name}' needs a model to answer its question. "
                "Pass --nash-judge=MODEL, such as openai:my-model@http://localhost:8000/v1, "
                "or set nash_judge in the ini file."
            )
        return judge_metric.make(name, question, self._judge.name, self._judge.ask, suite.has_right_outputs)


def _sources(suite: Suite, examples: Sequence[Example]) -> list[str]:
    """Return the texts that `faithfulness` checks the outputs against. Raise if the rows have none."""
    sources = [cells.source(example) for example in examples]
    if suite.spec.audio or (sources and not any(sources)):
        raise NashError(f"{suite.path}: faithfulness needs a text to check against, in a column of the prompt.")
    return sources


def _check_error_rates(suite: Suite, metrics: Sequence[Metric]) -> None:
    """Raise if `max_error_rate` limits a metric that is not an error rate."""
    for entry, metric in zip(suite.spec.metrics, metrics, strict=True):
        if entry.gates.sets_anywhere("max_error_rate") and not metric.error_rate:
            raise NashError(f"{suite.path}: '{entry.name}' is not an error rate. Give it min_score instead.")
    if suite.spec.gates.sets_anywhere("max_error_rate") and not metrics[0].error_rate:
        raise NashError(f"{suite.path}: max_error_rate is for the first of `metrics`. Put wer or cer first.")


def _check_must_pass(suite: Suite, first: Metric) -> None:
    """Raise if rows must pass, and the first metric cannot tell which do."""
    if not suite.spec.must_pass:
        return
    needs_targets = first.row_stats or first.name in suite.built_in_metrics - suite.metrics_without_targets
    if needs_targets and not suite.spec.reference:
        raise NashError(f"{suite.path}: `must_pass` needs `reference`, for {first.name} to compare with. Add it.")
    if first.name == "faithfulness" and first.name in suite.built_in_metrics:
        raise NashError(
            f"{suite.path}: `must_pass` needs a score of 1 on the first metric, which faithfulness never quite gives. "
            "Put another metric first, or give faithfulness a min_score instead."
        )


def _check_assertions(suite: Suite, metrics: Sequence[Metric]) -> None:
    """Raise if a built-in metric would compare outputs with assertions."""
    for entry, metric in zip(suite.spec.metrics, metrics, strict=True):
        if suite.has_assertions and metric.row_stats and entry.name in suite.built_in_metrics:
            raise NashError(
                f"{suite.path}: {metric.name} would take the assertions for right outputs. "
                "Keep rows with assertions in a file and a suite of their own, which `nash init FILE` writes."
            )
