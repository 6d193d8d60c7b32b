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
    """One model under one recipe. The `nash` fixture is one, with the options of its run."""

    def __init__(self, session: Callable[[], "Session"], variant: Variant, folder: Path) -> None:
        self._session, self._variant, self._folder = session, variant, folder

    @masking_errors()
    def evaluate(self, suite: StrPath, *, speed: bool = False, strategy: str | None = None) -> Evaluation:
        """Score the run's models and, with `speed`, time them."""
        from pytest_nash.hardware.latency import undriven
        from pytest_nash.runner import builtin
        from pytest_nash.runner.job import Job
        from pytest_nash.runner.run import run_quality, run_speed
        from pytest_nash.suite.loader import by_strategy

        session, first = self._session(), self._load(suite)
        named = {each.prompting.name: each for each in by_strategy(first, builtin.registry(session.settings))}
        if strategy is not None and strategy not in named:
            raise NashError(f"{first.path} has no strategy '{strategy}'. {suggest(strategy, named)}")
        job = Job(named[strategy] if strategy else first, "quality", self._variant, decides=False)
        session.strategies.calls.forget()
        quality = run_quality(session, job)
        return Evaluation.of(quality, run_speed(session, replace(job, kind="speed"), undriven) if speed else None)

    @masking_errors()
    def prune(self, suites: StrPath | Sequence[StrPath], out: StrPath | None = None) -> Path:
        """The folder of one model for all the suites, which `load` reads: `out`, or else one in the cache."""
        from pytest_nash.runner.pruning import filling

        loaded = list(map(self._load, [suites] if isinstance(suites, str | PathLike) else suites))
        if not isinstance(self._variant, Recipe) or not loaded:
            raise SettingError("There is nothing to prune. Give a suite and a pruning method, and no candidate.")
        return filling.one_model(self._session(), loaded, self._variant, None if out is None else Path(out))

    def _load(self, suite: StrPath) -> "Suite":
        from pytest_nash.runner import builtin
        from pytest_nash.suite.loader import load_suite

        settings = self._session().settings
        return load_suite(self._folder / suite, settings.calibrate_on, builtin.registry(settings)).at(settings.effort)


@masking_errors()
def load(name_or_folder: StrPath, device: str = "cpu") -> tuple[Any, Any]:
    """The model and tokenizer of a pruned folder or a stock checkpoint, in float32 and ready for `generate`."""
    from pytest_nash.loading import hub
    from pytest_nash.models import checkpoint
    from pytest_nash.store.network import Network

    loaded = checkpoint.load(hub.locate(fspath(name_or_folder), Network()), device)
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
    """The folder of one pruned model for all the suites. `plugins` are modules or objects that have hooks."""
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
    """Measure a model beside its pruned form, beside a `candidate`, or with `method="none"` alone."""
    with _evaluator(model, plugins, options) as evaluator:
        return evaluator.evaluate(suite, speed=speed, strategy=strategy)


@contextmanager
def _evaluator(model: StrPath, plugins: Sequence[object], options: Options) -> Iterator[Evaluator]:
    from pytest_nash.runner import builtin

    if unknown := [key for key in options if key not in Options.__annotations__]:
        raise SettingError(f"There is no option '{unknown[0]}'. {suggest(unknown[0], Options.__annotations__)}")
    here = Path.cwd()
    settings = resolve(RawOptions({"model": fspath(model), **options}, here, here), builtin.with_plugins(*plugins))
    builtin.check_names(settings)
    if len(settings.variants) > 1:
        raise SettingError("A call measures one model, not a sweep. Call it once for each value.")
    from pytest_nash.runner.session import Session

    session = Session(settings)
    with closing(session.models):
        yield Evaluator(lambda: session, settings.variants[0], here)
