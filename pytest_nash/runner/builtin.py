"""The built-in backends, metrics, methods and strategies, registered through the same hooks that projects use."""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pytest_nash.config.settings import Settings
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import SettingError, suggest
from pytest_nash.core.hooks import ZERO_SHOT, Registry
from pytest_nash.core.model import CHECKPOINT, COMMAND, GGUF, RECORDED, SERVER, Model, ModelSpec
from pytest_nash.core.recipe import METHODS, Recipe
from pytest_nash.core.strategy import Prompt
from pytest_nash.metrics.registry import BUILT_IN, BuiltInMetric

if TYPE_CHECKING:
    from pytest_nash.models.checkpoint import Checkpoint
    from pytest_nash.pruning.request import PruneRequest

# Each backend's module in `backends/`, which has `load(spec, environment)`.
BACKENDS = {
    CHECKPOINT: "folder",
    GGUF: "llama_cpp.model",
    SERVER: "external.openai",
    COMMAND: "external.command",
    RECORDED: "external.recorded",
}
# The backends that need neither torch nor a device.
EXTERNAL = {name for name, module in BACKENDS.items() if module.startswith("external.")}


@dataclass(frozen=True)
class BuiltInBackend:
    """A built-in backend as the hook registers it. Its module is imported when it loads a model."""

    module: str

    def __call__(self, spec: ModelSpec, environment: Environment) -> Model:
        model: Model = import_module(f"pytest_nash.backends.{self.module}").load(spec, environment)
        return model


@dataclass(frozen=True)
class BuiltInMethod:
    """A built-in pruning method, imported when it runs. Unlike a project's method, it trains the model too."""

    name: str

    def __call__(self, request: "PruneRequest") -> "Checkpoint":
        pruned: Checkpoint = import_module(f"pytest_nash.pruning.{self.name}").make(request)
        return pruned


def pytest_nash_backends() -> dict[str, Any]:
    return {name: BuiltInBackend(module) for name, module in BACKENDS.items()}


def pytest_nash_metrics() -> dict[str, Any]:
    return {name: BuiltInMetric(name) for name in BUILT_IN}


def pytest_nash_methods() -> dict[str, Any]:
    return {name: BuiltInMethod(name) for name in METHODS}


def pytest_nash_strategies() -> dict[str, Any]:
    return {ZERO_SHOT: _as_written}


def _as_written(prompt: Prompt) -> str:
    return prompt.text


def registry(settings: Settings) -> Registry:
    """Return the run's registry or, if the settings have none, a registry of the built-in entries."""
    return settings.registry or with_plugins()


def with_plugins(*plugins: object) -> Registry:
    """Return a registry of the built-in entries and these plugins', for use outside pytest."""
    return Registry.of([sys.modules[__name__], *plugins])


def check_names(settings: Settings) -> None:
    """Refuse an unknown method or backend. Call it once every `conftest.py` has loaded."""
    for spec in settings.specs:
        backend(registry(settings), spec)
    if settings.judge:
        backend(registry(settings), settings.judge)
    for recipe in settings.recipes:
        method(registry(settings), recipe)


def method(hooks: Registry, recipe: Recipe) -> Any:
    """Return the recipe's pruning method. Raise an error if it is unknown."""
    known = hooks.entries("method")
    if recipe.method not in known:
        raise SettingError(f"--nash-method={recipe.method} is unknown. {suggest(recipe.method, [*known, 'none'])}")
    return known[recipe.method]


def backend(hooks: Registry, spec: ModelSpec) -> Any:
    """Return the function that loads this model. Raise an error if its backend is unknown."""
    known = hooks.entries("backend")
    if spec.backend not in known:
        raise SettingError(
            f"The model is no folder and no Hub name, and there is no backend '{spec.backend}'. "
            f"{suggest(spec.backend, known)} The hook pytest_nash_backends adds one."
        )
    return known[spec.backend]
