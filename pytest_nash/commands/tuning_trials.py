"""`nash tune`: scoring a strategy's trials on training rows."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from statistics import fmean

from pytest_nash.config.settings import Settings
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.progress import say
from pytest_nash.inference.strategy_model import StrategyModel
from pytest_nash.measure.data import RunData
from pytest_nash.measure.quality import score
from pytest_nash.measure.usage import Usage
from pytest_nash.runner import builtin, duration
from pytest_nash.runner.run import working
from pytest_nash.runner.session import Session
from pytest_nash.strategies import tuning
from pytest_nash.suite.schema.strategies import Combinatorial
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import tuning_sample

ROWS = 135


def tune(settings: Settings, suites: Sequence[Suite], name: str, trials: int) -> dict[str, float]:
    """The first trial has the suite's own values, so they stand unless others score more."""
    suite, keys = _tunable(suites, name)
    tuning.library()
    session = Session.of_first_model(replace(settings, limit=settings.limit or ROWS))
    data = RunData(session.settings, session.environment.effort, builtin.registry(settings), tuning_sample)
    with closing(session.models), working():
        model = session.models.first
        suite.choices(model.info.family)
        sample = data.sample(suite, model)
        metric = data.metrics(suite, sample.examples)[0]
        calls = len(sample.examples) * (keys.samples + trials)
        work = f"{trials} trials on {len(sample.examples):,} training rows, in at most {calls:,} calls"
        duration.announce(session, [suite], work, None)
        for notice in sample.notices:
            say(f"nash: {notice}")

        notices: dict[float, list[str]] = {}  # of the first trial with each score

        empty: list[dict[str, float]] = []  # the trials without any output

        def scored(values: dict[str, float]) -> float:
            prompting = suite.prompting.model_copy(update={"combinatorial": keys.model_copy(update=values)})
            ready = session.strategies.ready(tried := replace(suite, prompting=prompting))
            assert ready is not None
            found = score(
                StrategyModel(model, ready), tried, sample.examples, [metric], session.predictor(), None, "alone"
            )
            if not any(output.text for output in found.outputs):
                empty.append(values)
            mean, usage = (
                fmean(found.gated_scores(metric)),
                Usage(model, sample.examples, found.outputs, suite.decoding),
            )
            notices.setdefault(mean, list(usage.notices("")))
            return mean

        results = []
        for number, (result, values) in enumerate(islice(tuning.trials(keys, scored), trials), 1):
            results.append((result, values))
            shown = ", ".join(f"{key} {value:g}" for key, value in values.items())
            say(f"nash: trial {number}: {metric.label} {metric.shown(result)} with {shown}")
    best, values = max(results, key=lambda trial: trial[0])
    say(
        f"nash: the best has {metric.label} {metric.shown(best)}, and the suite's own values "
        f"{metric.shown(results[0][0])}. The best of many is partly luck: only the gate's validation rows show a gain."
    )
    for notice in notices[best]:
        say(f"nash: with the best, {notice}")
    if values in empty or best <= 0:
        cause = "every output was empty" if values in empty else f"no trial's {metric.gated_title} was above 0"
        raise NashError(
            f"Nothing was tuned, as {cause}. Gate the suite with --nash-report=DIR, read the outputs, "
            "and mend its prompt, `stop` or `answer`."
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
