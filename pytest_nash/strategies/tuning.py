"""Optuna's search for the parameters of Combinatorial Reasoning, over the paper's ranges."""

from collections.abc import Callable, Iterator
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.schema.strategies import MOST_BITS, Combinatorial

Values = dict[str, float]
DIGITS = 3  # significant digits of a value that is tried


def trials(settings: Combinatorial, score: Callable[[Values], float]) -> Iterator[tuple[float, Values]]:
    """Yield each trial's score and parameter values, without end. The first trial has the values of `settings`."""
    optuna = library()
    ranges = _ranges(optuna.distributions, settings)
    values = {key: getattr(settings, key) for key in ranges}
    yield score(values), values
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    while True:
        trial = study.ask(ranges)
        values = _rounded(trial.params)
        result = score(values)
        study.tell(trial, result)
        yield result, values


def library() -> Any:
    """Import and return Optuna with its logging turned down, or say how to install it."""
    try:
        import optuna
    except ImportError:
        raise NashError("`nash tune` needs Optuna. Run: pip install 'optuna>=5'") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def _ranges(distributions: Any, settings: Combinatorial) -> dict[str, Any]:
    """Return the range to search for each parameter that matters under `settings.select`."""
    float_range = distributions.FloatDistribution
    linear = {"mu": float_range(0.001, 70, log=True), "alpha": float_range(0.0001, 20, log=True)}
    quadratic = {"beta": float_range(-2, 10), "bits": distributions.IntDistribution(1, MOST_BITS)}
    return linear if settings.select == "linear" else linear | quadratic


def _rounded(values: Values) -> Values:
    """Round the values to the digits that are printed, so that what is printed is what was tried."""
    rounded = {}
    for key, value in values.items():
        number_type = type(value)  # `bits` stays a whole number
        printed = f"{value:.{DIGITS}g}"
        rounded[key] = number_type(float(printed))
    return rounded
