"""The work of `nash tune`: score trials of a strategy's values on training rows."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean

from pytest_nash.config.settings import Settings
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.inference.generate import Task
from pytest_nash.inference.strategy_model import StrategyModel
from pytest_nash.measure.data import RunData
from pytest_nash.measure.scoring import score
from pytest_nash.measure.usage import Usage
from pytest_nash.runner import forecast
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.strategies import tuning
from pytest_nash.suite.schema.strategies import Combinatorial
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import tuning_sample

DEFAULT_ROWS = 135


@dataclass(frozen=True)
class _Trial:
    """One set of values for a strategy's parameters, and its score."""

    values: dict[str, float]
    score: float
    notices: list[str]
    has_output: bool  # false if every output was empty


def tune(settings: Settings, suites: Sequence[Suite], name: str, trial_count: int) -> dict[str, float]:
    """Return the values with which the strategy `name` scores best.

    The first trial has the suite's own values, which are returned unless another trial scores higher.
    """
    suite, combinatorial = _find_strategy(suites, name)
    tuning.library()  # raises at once if Optuna is missing
    session = Session.of_first_model(replace(settings, limit=settings.limit or DEFAULT_ROWS))
    data = RunData(session.settings, session.environment, session.metrics, tuning_sample)
    with closing(session.models), working():
        model = session.models.first
        suite.choices(model.info.family)  # raises at once if the suite's `scoring` cannot work for this model
        sample = data.sample(suite, model)
        metric = data.metrics(suite, sample.examples)[0]
        row_count = len(sample.examples)
        max_calls = row_count * (combinatorial.samples + trial_count)
        work = f"{trial_count} trials on {row_count:,} training rows, in at most {max_calls:,} calls"
        forecast.announce(session, [suite], work, None)
        for notice in sample.notices:
            say(f"nash: {notice}")

        trials: list[_Trial] = []

        def try_values(values: dict[str, float]) -> float:
            """Run a trial with these values, add it to `trials`, and return its score."""
            parameters = combinatorial.model_copy(update=values)
            prompting = suite.prompting.model_copy(update={"combinatorial": parameters})
            trial_suite = replace(suite, prompting=prompting)
            trial = _run_trial(session, model, trial_suite, sample.examples, metric, values)
            trials.append(trial)
            return trial.score

        outcomes = islice(tuning.trials(combinatorial, try_values), trial_count)
        for number, (trial_score, values) in enumerate(outcomes, 1):
            shown_values = ", ".join(f"{key} {value:g}" for key, value in values.items())
            say(f"nash: trial {number}: {metric.label} {metric.shown(trial_score)} with {shown_values}")
    return _best_values(trials, metric)


def _run_trial(
    session: Session, model: Model, suite: Suite, examples: Sequence[Example], metric: Metric, values: dict[str, float]
) -> _Trial:
    """Score the model under the strategy of `suite`, which already holds `values`."""
    strategy = session.strategies.ready(suite)
    assert strategy is not None
    task = Task.of(model, suite, examples, alone=True)
    predictions = session.predictor().predict(StrategyModel(model, strategy), task)
    scored = score(suite, examples, predictions, [metric])
    metric_notice = metric.check_rows(scored.rows[metric.name])
    has_output = any(output.text for output in scored.outputs)
    mean_score = fmean(scored.on(metric).score)
    usage = Usage(model, examples, scored.outputs, suite.decoding)
    notices = [notice for notice in (*usage.notices(), metric_notice) if notice]
    return _Trial(values, mean_score, notices, has_output)


def _best_values(trials: Sequence[_Trial], metric: Metric) -> dict[str, float]:
    """Announce the best trial, and return its values. Raise if it had no output or no score above 0."""
    best = max(trials, key=lambda trial: trial.score)
    say(
        f"nash: the best has {metric.label} {metric.shown(best.score)}, "
        f"and the suite's own values {metric.shown(trials[0].score)}. "
        "The best of many is partly luck: only the gate's validation rows show a gain."
    )
    for notice in best.notices:
        say(f"nash: with the best, {notice}")

    if any(trial.values == best.values and not trial.has_output for trial in trials):
        cause = "every output was empty"
    elif best.score <= 0:
        cause = f"no trial's {metric.gated_title} was above 0"
    else:
        return best.values
    raise NashError(
        f"Nothing was tuned, as {cause}. Gate the suite with --nash-report=DIR, read the outputs, "
        "and mend its prompt, `stop` or `answer`."
    )


def _find_strategy(suites: Sequence[Suite], name: str) -> tuple[Suite, Combinatorial]:
    """Return the suite under the strategy `name`, and the values to tune. Raise if it cannot be tuned."""
    if len({suite.path for suite in suites}) > 1:
        raise NashError("`nash tune` takes one suite. Name its file.")
    by_strategy = {suite.prompting.name: suite for suite in suites}
    if name not in by_strategy:
        raise NashError(f"{suites[0].path} has no strategy '{name}'. {suggest(name, by_strategy)}")
    suite = by_strategy[name]
    combinatorial = suite.prompting.combinatorial
    if combinatorial is None:
        raise NashError(f"The strategy '{name}' has nothing to tune. Name one with the key `combinatorial`.")
    if combinatorial.select == "random":
        raise NashError(f"The strategy '{name}' chooses at random. Tune the method itself, and give it those values.")
    if not suite.spec.reference:
        raise NashError(f"{suite.path} has no `reference`, and tuning needs right answers. Add it.")
    return suite, combinatorial
