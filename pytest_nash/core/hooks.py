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
NAME = re.compile(r"\w[\w.+-]*")  # a name goes into item ids and file names
ZERO_SHOT = "zero-shot"
hookspec = pluggy.HookspecMarker("pytest")


@dataclass(frozen=True, eq=False)
class Request:
    """The argument that a pruning method is called with."""

    model: Any  # the dense model, in float32, which the method must not change
    tokenizer: Any
    size: ModelSize
    sparsity: float
    texts: Sequence[TextOrClip]  # training inputs
    importance: Callable[[], UnitScores]  # as the built-in methods measure it
    spend: Callable[[UnitScores], Shape]  # returns the shape at `sparsity` that keeps the best-scoring units


class Hooks:
    """The specifications of the hooks that a project or a plugin may implement."""

    @hookspec
    def pytest_nash_backends(self) -> Mapping[str, Callable[[ModelSpec, Environment], Model]] | None:
        """Return backends by name. Each loads the model that `NAME:LOCATION` stands for."""

    @hookspec
    def pytest_nash_metrics(self) -> Mapping[str, Metric | Callable[[str, Sequence[str]], float]] | None:
        """Return metrics by name. A plain function scores an output against its targets, from 0 to 1."""

    @hookspec
    def pytest_nash_methods(self) -> Mapping[str, Callable[[Request], Shape]] | None:
        """Return pruning methods by name. Each returns the shape to keep."""

    @hookspec
    def pytest_nash_strategies(self) -> Mapping[str, Callable[[Prompt], str] | MultiCall] | None:
        """Return strategies by name. Each returns the model's input, or yields calls and returns an answer."""


@dataclass(frozen=True)
class Registry:
    """The backends, metrics, methods and strategies that the hooks add.

    The hooks are called at each use, as pytest loads a folder's `conftest.py` only when it collects that folder.
    """

    relay: pluggy.HookRelay

    @classmethod
    def of(cls, plugins: Iterable[object]) -> "Registry":
        """Return a registry of these plugins, for use outside pytest."""
        manager = _Manager("pytest")
        manager.add_hookspecs(Hooks)
        for plugin in plugins:
            manager.register(plugin)
        return cls(manager.hook)

    def entries(self, kind: HookKind) -> dict[str, Any]:
        """Return all entries of one kind by name. Raise an error if one is unusable, or two plugins share a name.

        A project's entry may have the name of a built-in one that gives way, and then replaces it.
        """
        hook = HOOKS[kind]
        results = getattr(self.relay, hook)()
        found: dict[str, Any] = {}
        for added in reversed(results):  # pluggy calls the latest plugin first
            if not isinstance(added, Mapping) or not all(_is_usable(kind, entry) for entry in added.values()):
                raise SettingError(f"{hook} must return a dict of names and functions, not {added!r}.")
            for name, entry in added.items():
                if not (isinstance(name, str) and NAME.fullmatch(name)):
                    raise SettingError(f"{hook}: {name!r} is no usable name. Use letters, digits, '-' and '_'.")
                if name in found:
                    if _is_replaceable(entry):
                        continue
                    earlier = found[name]
                    if not _is_replaceable(earlier) and _origin(earlier) != _origin(entry):
                        raise SettingError(f"{hook}: two plugins register the {kind} '{name}'. Rename yours.")
                found[name] = entry
        return found

    def get(self, kind: HookKind, name: str) -> Any:
        """Return the entry with this name, or raise an error that suggests a known name."""
        known = self.entries(kind)
        if name not in known:
            raise NashError(f"unknown {kind} '{name}'. {suggest(name, known)} The hook {HOOKS[kind]} adds one.")
        return known[name]


def _is_usable(kind: HookKind, entry: object) -> bool:
    return callable(entry) or (kind == "metric" and isinstance(entry, Metric))


def _is_replaceable(entry: object) -> bool:
    """Return whether an entry is a built-in one, which a project's entry of the same name replaces."""
    return getattr(entry, "gives_way", False) is True


def _origin(entry: Any) -> object:
    """Return the file and line that define an entry, or the entry itself if it has no code.

    A file that both `nash -p` and pytest have loaded gives two entries with one origin, which is not a conflict.
    """
    function = entry.row_stats if isinstance(entry, Metric) else entry
    function = getattr(function, "generate", function)  # a backend may be its model's class
    code = getattr(function, "__code__", None)
    if code is None:
        return entry
    return Path(code.co_filename).resolve(), code.co_firstlineno


class _Manager(pluggy.PluginManager):
    """A plugin manager that finds a hook's functions by their name, as pytest does."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if name not in HOOKS.values():
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


@dataclass(frozen=True)
class Strategy:
    """A prompting strategy, under the name that a hook gave it."""

    name: str
    function: Callable[[Prompt], Any]

    @property
    def calls_model(self) -> bool:
        """Whether the strategy yields calls to the model. It may be a function or a callable object."""
        call_method = type(self.function).__call__
        return inspect.isgeneratorfunction(self.function) or inspect.isgeneratorfunction(call_method)

    def apply(self, prompt: Prompt, place: str) -> str:
        """Return the model's input for a prompt. `place` starts an error's message.

        A strategy that calls the model is not run here, and the prompt's text is returned unchanged.
        """
        title = f"{place}: the strategy '{self.name}'"
        text = prompt.text if self.calls_model else call(title, self.function, prompt)
        if inspect.isgenerator(text):
            raise NashError(f"{title} returned a generator. Write it as a function with `return (yield from ...)`.")
        if not isinstance(text, str):
            raise NashError(f"{title} returned {text!r}. Return the input, as text.")
        return text


def call(title: str, function: Callable[..., Any], *args: Any, skip: int = 0) -> Any:
    """Call a project's function, and turn any exception into a `NashError` that names the project's line.

    `skip` is the number of this package's frames that lie between this call and the project's code.
    """
    try:
        return function(*args)
    except NashError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1 + skip :]  # the first frame is this function's
        project_frames = [frame for frame in frames if frame.filename == frames[0].filename]
        where = ""
        if project_frames:
            innermost = project_frames[-1]
            where = f" at {innermost.filename}:{innermost.lineno}"
        raise NashError(f"{title} raised {type(error).__name__}{where}: {error}. Mend that function.") from error
