"""A run's models: each one's `Model`, from its backend or from the pruner.

Modules that need torch are imported only where a model is pruned, as a run on a server or a program needs no torch.
"""

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_nash.backends.external.recorded import RecordedModel
from pytest_nash.backends.hook_model import HookModel
from pytest_nash.config.settings import Settings, Variant
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.hooks import call
from pytest_nash.core.model import CHECKPOINT, COMMAND, RECORDED, Model, ModelSpec
from pytest_nash.core.recipe import Recipe
from pytest_nash.hardware import memory, threads
from pytest_nash.measure.data import RunData
from pytest_nash.runner import builtin
from pytest_nash.runner.item import GivenModel, ModelSource
from pytest_nash.store.cache import Cache
from pytest_nash.suite.schema.suite import Suite

if TYPE_CHECKING:
    from pytest_nash.runner.pruning.pruner import Pruner


class _LoadedPruned(NamedTuple):
    entry: Path  # its folder in the cache
    model: Model


class Models:
    """The models of a run. Each is loaded when it is first asked for."""

    def __init__(self, settings: Settings, environment: Environment, data: RunData, cache: Cache) -> None:
        self._settings = settings
        self._environment = environment
        self._data = data
        self._cache = cache
        self._loaded: dict[ModelSpec, Model] = {}
        self._latest: _LoadedPruned | None = None  # one pruned model at a time, to bound memory
        self._matched = lru_cache(maxsize=2)(self._match)  # one suite's two models

    @property
    def first(self) -> Model:
        """The model that `--nash-model` names."""
        return self._given_model(self._settings.first)

    def judge(self) -> Model:
        """Return the model that `--nash-judge` names."""
        spec = self._settings.judge
        assert spec is not None
        try:
            return self._given_model(spec)
        except NashError as error:
            raise SettingError(f"--nash-judge: {error}") from None

    @cached_property
    def pruner(self) -> "Pruner":
        """The pruner of the first model. Raise an error if that model cannot be pruned."""
        from pytest_nash.backends.folder import not_prunable
        from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
        from pytest_nash.runner.pruning.pruner import Pruner

        spec = self._settings.first
        dense = self.first
        if not isinstance(dense, Seq2SeqModel):
            raise not_prunable(spec)
        if dense.checkpoint.shape is not None:
            raise SettingError(f"{spec} is already pruned. Gate it with --nash-candidate, or --nash-method=none.")
        fingerprint = str(dense.info.fingerprint)
        return Pruner(dense.float32(), fingerprint, self._settings, self._environment, self._data, self._cache)

    def source(self, suite: Suite, variant: Variant) -> ModelSource:
        """Return where the candidate comes from."""
        if isinstance(variant, Recipe):
            from pytest_nash.runner.pruning.pruned_model import PrunedModel

            return PrunedModel(self.pruner, suite, variant, self._pruned_model)
        model = self._given_model(variant) if isinstance(variant, ModelSpec) else self.first
        return GivenModel(self.on(suite, model))

    def on(self, suite: Suite, model: Model) -> Model:
        """Return a model as it answers a suite. Only recorded outputs differ, as they are matched to its rows."""
        return self._matched(suite, model) if isinstance(model, RecordedModel) else model

    def _match(self, suite: Suite, model: RecordedModel) -> Model:
        return model.on(suite, self._data.source(suite))

    def close(self) -> None:
        with ExitStack() as stack:  # which closes every model, even if closing one of them raises
            for model in self._loaded.values():
                stack.callback(model.close)

    def _given_model(self, spec: ModelSpec) -> Model:
        """Return a model that the user named, loading it on first use."""
        if spec not in self._loaded:
            self._loaded[spec] = self.load(spec)
        return self._loaded[spec]

    def load(self, spec: ModelSpec) -> Model:
        """Load a model afresh. The caller must close it."""
        model = self._load(spec)
        other = spec.other
        if spec.backend in (COMMAND, RECORDED) and other and other.backend == CHECKPOINT:
            # A program or a recording is assumed to be of the other model, and so gets the same prompts.
            original = next(named for named in self._settings.specs if named.role == other.role)
            model.info = replace(model.info, family=self._given_model(original).info.family)
        return model

    def _load(self, spec: ModelSpec) -> Model:
        backend = builtin.backend(builtin.registry(self._settings), spec)
        try:
            if isinstance(backend, builtin.BuiltInBackend):
                return backend(spec, self._environment)
            model = call(f"the backend '{spec.backend}'", backend, spec, self._environment)
            threads.hand_to_torch()  # the project's backend may have just imported torch
            return HookModel(spec, model)
        except NashError as error:
            raise SettingError(str(error)) from None

    def _pruned_model(self, suite: Suite, recipe: Recipe) -> Model:
        """Return the pruned model for a suite and a recipe. The previous one is dropped first, if it differs."""
        from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel

        entry = self.pruner.entry(suite, recipe)
        if self._latest and self._latest.entry != entry:
            self._latest = None
            memory.release()
        if self._latest is None:
            pruned = self.pruner.fetch(suite, recipe)
            model = Seq2SeqModel(pruned, recipe.execution, entry, self._environment.device)
            self._latest = _LoadedPruned(entry, model)
        return self._latest.model
