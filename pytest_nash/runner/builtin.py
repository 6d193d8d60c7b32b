"""The metrics, methods and strategy that come with the package, registered through the hooks that projects use."""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pytest_nash.core.errors import SettingError, suggest
from pytest_nash.core.hooks import ZERO_SHOT, Prompt, Registry
from pytest_nash.core.settings import Settings
from pytest_nash.metrics.registry import BUILT_IN, BuiltIn

if TYPE_CHECKING:
    from pytest_nash.models.checkpoint import Checkpoint
    from pytest_nash.pruning.request import PruneRequest


@dataclass(frozen=True)
class BuiltInMethod:
    """It sees a model through its training too. Its module, which needs torch, is imported when it runs."""

    name: str

    def __call__(self, request: "PruneRequest") -> "Checkpoint":
        pruned: Checkpoint = import_module(f"pytest_nash.pruning.{self.name}").make(request)
        return pruned


def pytest_nash_metrics() -> dict[str, Any]:
    return {name: BuiltIn(name) for name in BUILT_IN}


def pytest_nash_methods() -> dict[str, Any]:
    return {name: BuiltInMethod(name) for name in ("nash", "adaptive", "cofi")}


def pytest_nash_strategies() -> dict[str, Any]:
    return {ZERO_SHOT: _as_written}


def _as_written(prompt: Prompt) -> str:
    return prompt.text


def registry(settings: Settings) -> Registry:
    return settings.registry or with_plugins()


def with_plugins(*plugins: object) -> Registry:
    return Registry.of([sys.modules[__name__], *plugins])


def method(settings: Settings) -> Any:
    if (name := settings.method) not in (known := registry(settings).entries("method")):
        raise SettingError(f"--nash-method={name} is unknown. {suggest(name, known)}")
    return known[name]
