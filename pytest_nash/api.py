"""The public functions. Each imports torch only when it is called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from pytest_nash.config.options import Options, StrPath, resolve
from pytest_nash.config.raw_options import RawOptions
from pytest_nash.config.settings import Variant
from pytest_nash.core.errors import NashError, SettingError, suggest
from pytest_nash.core.evaluation import Evaluation
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.secrets import masking_errors

if TYPE_CHECKING:
    from pytest_nash.runner.session import Session
    from pytest_nash.suite.schema.suite import Suite


class Evaluator:
    """Prunes, scores and times a model under one set of options. The `nash` fixture returns an instance."""

    def __init__(self, session: Callable[[], "Session"], variant: Variant, folder: Path) -> None:
        self._session = session  # called on first use, as making a session can import torch
        self._variant = variant
        self._folder = folder

    @masking_errors()
    def evaluate(self, suite: StrPath, *, speed: bool = False, strategy: str | None = None) -> Evaluation:
        """Score the models on a suite and, with `speed`, time them. `strategy` names one of the suite's strategies."""
        from pytest_nash.hardware.latency import undriven
        from pytest_nash.runner import builtin
        from pytest_nash.runner.job import Job
        from pytest_nash.runner.run import run_quality, run_speed
        from pytest_nash.suite.loader import by_strategy

        session = self._session()
        loaded = self._load(suite)
        registry = builtin.registry(session.settings)
        suite_by_strategy = {each.prompting.name: each for each in by_strategy(loaded, registry)}
        if strategy is not None and strategy not in suite_by_strategy:
            raise NashError(f"{loaded.path} has no strategy '{strategy}'. {suggest(strategy, suite_by_strategy)}")
        chosen = suite_by_strategy[strategy] if strategy else loaded
        job = Job(chosen, "quality", self._variant, decides=False)
        session.strategies.calls.forget()  # a server may have changed since the last evaluation
        quality = run_quality(session, job)
        timing = run_speed(session, replace(job, kind="speed"), undriven) if speed else None
        return Evaluation.of(quality, timing)

    @masking_errors()
    def prune(self, suites: StrPath | Sequence[StrPath], out: StrPath | None = None) -> Path:
        """Prune one model for all the suites, and return its folder: `out` if given, or else a folder in the cache."""
        from pytest_nash.runner.pruning import filling

        paths = [suites] if isinstance(suites, str | PathLike) else suites
        loaded = [self._load(path) for path in paths]
        if not isinstance(self._variant, Recipe) or not loaded:
            raise SettingError("There is nothing to prune. Give a suite and a pruning method, and no candidate.")
        out_folder = None if out is None else Path(out)
        return filling.one_model(self._session(), loaded, self._variant, out_folder)

    def _load(self, suite: StrPath) -> "Suite":
        """Load a suite at the run's effort. A relative path starts from the evaluator's folder."""
        from pytest_nash.runner import builtin
        from pytest_nash.suite.loader import load_suite

        settings = self._session().settings
        loaded = load_suite(self._folder / suite, settings.calibrate_on, builtin.registry(settings))
        return loaded.at(settings.effort)


@masking_errors()
def load(name_or_folder: StrPath, device: str = "cpu") -> tuple[Any, Any]:
    """Return the model and tokenizer of a pruned folder or a stock checkpoint, in float32 and ready for `generate`."""
    from pytest_nash.loading import hub
    from pytest_nash.models import checkpoint
    from pytest_nash.store.network import Network

    folder = hub.locate(fspath(name_or_folder), Network())
    loaded = checkpoint.load(folder, device)
    return loaded.model, loaded.tokenizer


@masking_errors()
def prune(
    model: StrPath,
    suites: StrPath | Sequence[StrPath],
    out: StrPath | None = None,
    *,
    plugins: Sequence[object] = (),
    **options: Unpack[Options],
) -> Path:
    """Prune one model for all the suites, and return its folder: `out` if given, or else a folder in the cache.

    `plugins` are modules or objects that have hooks.
    """
    with _evaluator(model, plugins, options) as evaluator:
        return evaluator.prune(suites, out)


@masking_errors()
def evaluate(
    model: StrPath,
    suite: StrPath,
    *,
    speed: bool = False,
    strategy: str | None = None,
    plugins: Sequence[object] = (),
    **options: Unpack[Options],
) -> Evaluation:
    """Score a model on a suite and, with `speed`, time it.

    The model is compared with its pruned form, or with `candidate` if that is given. `method="none"` measures it alone.
    """
    with _evaluator(model, plugins, options) as evaluator:
        return evaluator.evaluate(suite, speed=speed, strategy=strategy)


@contextmanager
def _evaluator(model: StrPath, plugins: Sequence[object], options: Options) -> Iterator[Evaluator]:
    """Check the options, and yield an evaluator whose models are closed afterwards."""
    from pytest_nash.runner import builtin

    for key in options:
        if key not in Options.__annotations__:
            raise SettingError(f"There is no option '{key}'. {suggest(key, Options.__annotations__)}")
    here = Path.cwd()
    raw_options = RawOptions({"model": fspath(model), **options}, here, here)
    settings = resolve(raw_options, builtin.with_plugins(*plugins))
    builtin.check_names(settings)
    if len(settings.variants) > 1:
        raise SettingError("A call measures one model, not a sweep. Call it once for each value.")
    from pytest_nash.runner.session import Session

    session = Session(settings)
    with closing(session.models):
        yield Evaluator(lambda: session, settings.variants[0], here)
