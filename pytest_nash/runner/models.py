"""A run's models: each role's `Model`, from its backend or from the pruner."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_nash.backends.folder import not_prunable
from pytest_nash.backends.hook_model import HookModel
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.config.settings import Settings, Variant
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.hooks import call
from pytest_nash.core.model import CHECKPOINT, COMMAND, Model, ModelSpec
from pytest_nash.core.recipe import Recipe
from pytest_nash.hardware import memory
from pytest_nash.measure.data import RunData
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.runner import builtin
from pytest_nash.runner.item import GivenModel, ModelSource
from pytest_nash.runner.pruning.pruned_model import PrunedModel
from pytest_nash.runner.pruning.pruner import Pruner
from pytest_nash.store.cache import Cache
from pytest_nash.suite.schema.suite import Suite


class Models:
    """Each is loaded when it is first asked for."""

    def __init__(self, settings: Settings, environment: Environment, data: RunData, cache: Cache) -> None:
        self._settings, self._environment, self._data, self._cache = settings, environment, data, cache
        self._loaded: dict[ModelSpec, Model] = {}
        self._latest: tuple[Path, Model] | None = None  # one pruned model at a time, to bound memory

    @property
    def first(self) -> Model:
        return self._given(self._settings.first)

    @cached_property
    def pruner(self) -> Pruner:
        fingerprint = str(self.first.info.fingerprint)
        return Pruner(self._prunable(), fingerprint, self._settings, self._environment, self._data, self._cache)

    def source(self, suite: Suite, variant: Variant) -> ModelSource:
        """Of the model that is gated against the dense one."""
        if isinstance(variant, Recipe):
            return PrunedModel(self.pruner, suite, variant, self._pruned)
        return GivenModel(self._given(variant) if isinstance(variant, ModelSpec) else self.first)

    def close(self) -> None:
        with ExitStack() as stack:  # so that one's fault stops no other's closing
            for model in self._loaded.values():
                stack.callback(model.close)

    def _given(self, spec: ModelSpec) -> Model:
        if spec not in self._loaded:
            model, other = self._load(spec), spec.other
            if spec.backend == COMMAND and other and other.backend == CHECKPOINT:
                # A program is taken for an export of the other model, and so gets the same prompts.
                [lender] = (named for named in self._settings.specs if named.role == other.role)
                model.info = replace(model.info, family=self._given(lender).info.family)
            self._loaded[spec] = model
        return self._loaded[spec]

    def _load(self, spec: ModelSpec) -> Model:
        backend = builtin.backend(builtin.registry(self._settings), spec)
        try:
            if isinstance(backend, builtin.BuiltInBackend):
                return backend(spec, self._environment)
            return HookModel(spec, call(f"the backend '{spec.backend}'", backend, spec, self._environment))
        except NashError as error:
            raise SettingError(str(error)) from None

    def _prunable(self) -> Checkpoint:
        spec = self._settings.first
        if not isinstance(self.first, Seq2SeqModel):
            raise not_prunable(spec)
        if self.first.checkpoint.shape is not None:
            raise SettingError(f"{spec} is already pruned. Gate it with --nash-candidate, or --nash-method=none.")
        return self.first.float32()

    def _pruned(self, suite: Suite, recipe: Recipe) -> Model:
        entry = self.pruner.entry(suite, recipe)
        if self._latest and self._latest[0] != entry:
            self._latest = None
            memory.release()
        if self._latest is None:
            pruned = self.pruner.fetch(suite, recipe)
            self._latest = entry, Seq2SeqModel(pruned, recipe.execution, entry, self._environment.device)
        return self._latest[1]
