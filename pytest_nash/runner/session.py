"""The parts that last for a whole run."""

from dataclasses import replace
from importlib import import_module

from pytest_nash.backends.external.recorded import RecordedModel
from pytest_nash.config.settings import Alone, Settings
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import SettingError
from pytest_nash.core.model import CHECKPOINT
from pytest_nash.hardware import device
from pytest_nash.inference.calls import Calls
from pytest_nash.inference.generate import Predictor
from pytest_nash.inference.judge import Judge
from pytest_nash.measure.data import RunData
from pytest_nash.measure.suite_metrics import SuiteMetrics
from pytest_nash.runner import builtin
from pytest_nash.runner.entailment import EntailmentModels
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.models import Models
from pytest_nash.runner.strategies import Strategies
from pytest_nash.store.cache import Cache


class Session:
    """A run's device, data, cache and models, which all its items share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.environment = _environment(settings)
        self.cache = Cache(settings.cache, settings.cache_size)
        judge = None
        if settings.judge:
            judge = Judge(settings.judge, lambda: self.models.judge(), self.cache, self.environment.hardware)
        entailment = EntailmentModels(self.cache, self.environment)
        self.metrics = SuiteMetrics(settings, builtin.registry(settings), judge, entailment.get)
        self.data = RunData(settings, self.environment, self.metrics)
        self.models: Models = Models(settings, self.environment, self.data, self.cache)
        calls = Calls(
            self.cache, self.environment.hardware, settings.tf32, settings.cache_calls, settings.root, settings.strict
        )
        self.strategies = Strategies(calls, self.environment.device)

    @classmethod
    def of_first_model(cls, settings: Settings) -> "Session":
        """Start a session for a command that works on `--nash-model` alone."""
        first = replace(settings.first, role="reference", other=None)
        return cls(replace(settings, model=first, variants=(Alone(first.execution),)))

    def item(self, job: Job) -> Item:
        """Return the item for a job, with its models and the run's shared parts."""
        job = replace(job, suite=self.data.as_its_data_is(job.suite))
        first = self.models.on(job.suite, self.models.first)
        source = self.models.source(job.suite, job.variant)
        strategy = self.strategies.ready(job.suite)
        data = self.data
        if isinstance(first, RecordedModel) and first.recording and job.mode == "candidate":
            data = data.without(first.recording.missing)  # as an empty output there would flatter the candidate
        return Item(job, first, source, data, self.predictor(), self.settings, self.environment, strategy)

    def predictor(self) -> Predictor:
        return Predictor(self.cache, self.environment.hardware, self.settings.tf32)


def _environment(settings: Settings) -> Environment:
    """Find the run's device and threads. A run of only servers and programs needs neither a GPU nor torch."""
    backends = {spec.backend for spec in (*settings.specs, settings.judge) if spec}
    if settings.recipes or CHECKPOINT in backends:
        import_module("torch")  # now, so that its threads and kernels are set before any model loads
    is_external = not settings.recipes and backends <= builtin.EXTERNAL
    device_name = "cpu" if is_external and settings.device == "auto" else settings.device
    environment = device.find_environment(device_name, settings.effort, settings.strict)
    if settings.tf32 and environment.device == "cpu":
        raise SettingError("--nash-tf32=on needs a GPU, and this run is on the CPU. Leave it out.")
    return replace(environment, timeout=settings.timeout, concurrency=settings.concurrency)
