"""The hooks that add backends, metrics, pruning methods and prompting strategies, and what they have added."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pluggy

from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError, suggest
from pytest_nash.core.metric import Metric
from pytest_nash.core.model import Model, ModelSpec, TextOrClip
from pytest_nash.core.shape import ModelSize, Shape, Side
from pytest_nash.core.strategy import MultiCall, Prompt

UnitScores = Mapping[Side, Sequence[Sequence[Sequence[float]]]]  # by layer, sublayer and unit
HookKind = Literal["backend", "metric", "method", "strategy"]
HOOKS: dict[HookKind, str] = {
    "backend": "pytest_nash_backends",
    "metric": "pytest_nash_metrics",
    "method": "pytest_nash_methods",
    "strategy": "pytest_nash_strategies",
}
NAME = re.compile(r"\w[\w.+-]*")  # it goes into item ids and file names
ZERO_SHOT = "zero-shot"
hookspec = pluggy.HookspecMarker("pytest")


@dataclass(frozen=True, eq=False)
class Request:
    """What a pruning method is given."""

    model: Any  # the dense one, in float32, which must stay as it is
    tokenizer: Any
    size: ModelSize
    sparsity: float
    texts: Sequence[TextOrClip]  # training inputs
    importance: Callable[[], UnitScores]  # as the built-in methods measure it
    spend: Callable[[UnitScores], Shape]  # the shape of that sparsity whose units score most


class Hooks:
    @hookspec
    def pytest_nash_backends(self) -> Mapping[str, Callable[[ModelSpec, Environment], Model]] | None:
        """Backends by name. Each loads the model that `NAME:LOCATION` stands for."""

    @hookspec
    def pytest_nash_metrics(self) -> Mapping[str, Metric | Callable[[str, Sequence[str]], float]] | None:
        """Metrics by name. A plain function scores an output against its references, from 0 to 1."""

    @hookspec
    def pytest_nash_methods(self) -> Mapping[str, Callable[[Request], Shape]] | None:
        """Pruning methods by name. Each returns the shape to keep."""

    @hookspec
    def pytest_nash_strategies(self) -> Mapping[str, Callable[[Prompt], str] | MultiCall] | None:
        """Prompting strategies by name. Each returns the model's input, or yields calls and returns the answer."""


@dataclass(frozen=True)
class Registry:
    """Asks the hooks at each use, as pytest loads a folder's `conftest.py` only when it gets there."""

    relay: pluggy.HookRelay

    @classmethod
    def of(cls, plugins: Iterable[object]) -> "Registry":
        """Outside pytest."""
        manager = _Manager("pytest")
        manager.add_hookspecs(Hooks)
        for plugin in plugins:
            manager.register(plugin)
        return cls(manager.hook)

    def entries(self, kind: HookKind) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for added in reversed(getattr(self.relay, HOOKS[kind])()):
            if not isinstance(added, Mapping) or not all(_usable(kind, entry) for entry in added.values()):
                raise SettingError(f"{HOOKS[kind]} must return a dict of names and functions, not {added!r}.")
            for name, entry in added.items():
                if not (isinstance(name, str) and NAME.fullmatch(name)):
                    raise SettingError(f"{HOOKS[kind]}: {name!r} is no usable name. Use letters, digits, '-' and '_'.")
                if name in found and _gives_way(entry):
                    continue
                if name in found and not _gives_way(found[name]) and _origin(found[name]) != _origin(entry):
                    raise SettingError(f"{HOOKS[kind]}: two plugins register the {kind} '{name}'. Rename yours.")
                found[name] = entry
        return found

    def get(self, kind: HookKind, name: str) -> Any:
        if name not in (known := self.entries(kind)):
            raise NashError(f"unknown {kind} '{name}'. {suggest(name, known)} The hook {HOOKS[kind]} adds one.")
        return known[name]


def _usable(kind: HookKind, entry: object) -> bool:
    return callable(entry) or (kind == "metric" and isinstance(entry, Metric))


def _gives_way(entry: object) -> bool:
    """Whether it is built in, and gives way to a project's entry of its name."""
    return getattr(entry, "gives_way", False) is True


def _origin(entry: Any) -> object:
    """The same for a file that `nash -p` and pytest have both loaded."""
    function = entry.row_stats if isinstance(entry, Metric) else entry
    code = getattr(getattr(function, "generate", function), "__code__", None)  # a backend may be its model's class
    return (Path(code.co_filename).resolve(), code.co_firstlineno) if code else entry


class _Manager(pluggy.PluginManager):
    """Finds a hook's functions by their name, as pytest does."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        return (super().parse_hookimpl_opts(plugin, name) or {}) if name in HOOKS.values() else None


@dataclass(frozen=True)
class Strategy:
    name: str
    function: Callable[[Prompt], Any]

    @property
    def calls_model(self) -> bool:
        return any(map(inspect.isgeneratorfunction, (self.function, type(self.function).__call__)))

    def apply(self, prompt: Prompt, place: str) -> str:
        """The model's input, or what a strategy that calls the model starts from."""
        title = f"{place}: the strategy '{self.name}'"
        text = prompt.text if self.calls_model else call(title, self.function, prompt)
        if inspect.isgenerator(text):
            raise NashError(f"{title} returned a generator. Write it as a function with `return (yield from ...)`.")
        if not isinstance(text, str):
            raise NashError(f"{title} returned {text!r}. Return the input, as text.")
        return text


def call(title: str, function: Callable[..., Any], *args: Any, skip: int = 0) -> Any:
    """Call a project's function, through `skip` of ours. Its fault is an error of the item, which names the line."""
    try:
        return function(*args)
    except NashError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1 + skip :]
        theirs = [frame for frame in frames if frame.filename == frames[0].filename]
        where = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
        raise NashError(f"{title} raised {type(error).__name__}{where}: {error}. Mend that function.") from error
