"""`nash tune`: Optuna's search for a strategy's parameters, on training rows."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import Any

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.progress import say
from pytest_nash.core.settings import Settings
from pytest_nash.runner import builtin, forecast
from pytest_nash.runner.data import RunData
from pytest_nash.runner.quality import score
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.runner.strategy_model import StrategyModel
from pytest_nash.suite.examples import tuning_sample
from pytest_nash.suite.schema.strategies import MOST_BITS, Combinatorial
from pytest_nash.suite.schema.suite import Suite

ROWS = 135
DIGITS = 3


def tune(settings: Settings, suites: Sequence[Suite], name: str, trials: int) -> dict[str, float]:
    """The first trial has the suite's own values, so they stand unless others score more."""
    suite, keys = _tunable(suites, name)
    optuna = _optuna()
    ranges = _ranges(optuna.distributions, keys)
    session = Session.of_first_model(replace(settings, limit=settings.limit or ROWS))
    data = RunData(session.settings, session.environment.effort, builtin.registry(settings), tuning_sample)
    with closing(session.models), working():
        model, [metric, *_] = session.models.dense, data.metrics(suite)
        suite.choices(model.info.family)
        sample = data.sample(suite, model)
        calls = len(sample.examples) * (keys.samples + trials)
        work = f"{trials} trials on {len(sample.examples):,} training rows, in at most {calls:,} calls"
        forecast.announce(session, [suite], work, None)
        for notice in sample.notices:
            say(f"nash: {notice}")

        def scored(values: dict[str, float]) -> float:
            prompting = suite.prompting.model_copy(update={"combinatorial": keys.model_copy(update=values)})
            ready = session.strategies.ready(tried := replace(suite, prompting=prompting))
            assert ready is not None
            found = score(
                StrategyModel(model, ready), tried, sample.examples, [metric], session.predictor(), None, "alone"
            )
            return fmean(found.gated_scores(metric))

        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
        results: list[tuple[float, dict[str, float]]] = []
        for number in range(1, trials + 1):
            trial = study.ask(ranges) if results else None
            values = _rounded(trial.params) if trial else {key: getattr(keys, key) for key in ranges}
            results.append((result := scored(values), values))
            if trial:
                study.tell(trial, result)
            shown = ", ".join(f"{key} {value:g}" for key, value in values.items())
            say(f"nash: trial {number}: {metric.label} {metric.shown(result)} with {shown}")
    best, values = max(results, key=lambda pair: pair[0])
    say(
        f"nash: the best has {metric.label} {metric.shown(best)}, and the suite's own values "
        f"{metric.shown(results[0][0])}. The best of many is partly luck: only the gate's validation rows show a gain."
    )
    return values


def _tunable(suites: Sequence[Suite], name: str) -> tuple[Suite, Combinatorial]:
    if len({suite.path for suite in suites}) > 1:
        raise NashError("`nash tune` takes one suite. Name its file.")
    named = {suite.prompting.name: suite for suite in suites}
    if name not in named:
        raise NashError(f"{suites[0].path} has no strategy '{name}'. {suggest(name, named)}")
    if (keys := (suite := named[name]).prompting.combinatorial) is None:
        raise NashError(f"The strategy '{name}' has nothing to tune. Name one with the key `combinatorial`.")
    if keys.select == "random":
        raise NashError(f"The strategy '{name}' chooses at random. Tune the method itself, and give it those values.")
    if not suite.spec.reference:
        raise NashError(f"{suite.path} has no `reference`, and tuning needs right answers. Add it.")
    return suite, keys


def _ranges(distributions: Any, keys: Combinatorial) -> dict[str, Any]:
    """The paper's."""
    real = distributions.FloatDistribution
    linear = {"mu": real(0.001, 70, log=True), "alpha": real(0.0001, 20, log=True)}
    quadratic = {"beta": real(-2, 10), "bits": distributions.IntDistribution(1, MOST_BITS)}
    return linear if keys.select == "linear" else linear | quadratic


def _rounded(values: dict[str, float]) -> dict[str, float]:
    """So that what is printed is what was tried."""
    return {key: type(value)(float(f"{value:.{DIGITS}g}")) for key, value in values.items()}


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise NashError("`nash tune` needs Optuna. Run: pip install 'optuna>=5'") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
