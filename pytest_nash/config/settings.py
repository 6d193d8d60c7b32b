"""What the command line and the ini file ask for."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.core.environment import CONCURRENCY, TIMEOUT_S
from pytest_nash.core.errors import SettingError
from pytest_nash.core.hooks import Registry
from pytest_nash.core.model import CHECKPOINT, COMMAND, SERVER, Execution, ModelSpec
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.roles import Mode
from pytest_nash.core.secrets import masked, masked_command
from pytest_nash.core.text import slug

CACHE_SIZE = 50 * 10**9
NAME_LENGTH = 60


@dataclass(frozen=True)
class Alone:
    """No second model: `--nash-method=none`."""

    execution: Execution = field(default_factory=Execution)


Variant = Recipe | ModelSpec | Alone  # the model that is gated: pruned here, given, or the first one itself


def mode_of(variant: Variant) -> Mode:
    return "pruned" if isinstance(variant, Recipe) else "alone" if isinstance(variant, Alone) else "candidate"


@dataclass(frozen=True)
class Settings:
    root: Path  # paths are shown relative to it
    baselines: Path
    cache: Path
    model: ModelSpec | None = None  # see `first`; collecting needs none
    variants: tuple[Variant, ...] = (Recipe(),)  # several in a sweep, which differ only in their goals
    name: str | None = None
    effort: str | None = None
    device: str = "auto"
    data: str | Path = "auto"
    limit: int | None = None
    update: str | None = None  # "failing" or "all"
    strict: bool = False
    inconclusive: str | None = None  # "warn" or "fail"
    report: Path | None = None
    history_folder: Path | None = None
    cache_size: int = CACHE_SIZE
    timeout: float = TIMEOUT_S
    concurrency: int = CONCURRENCY
    cache_calls: str | None = None  # stands in for the fingerprint of a model that has none
    shard: tuple[int, int] | None = None  # which, from 1, and of how many
    webhook: str | None = field(default=None, repr=False)
    registry: Registry | None = field(default=None, repr=False)  # without one, the built-in entries alone

    @property
    def history(self) -> Path:
        """By default in the cache, with a folder for each project."""
        return self.history_folder or self.cache / "history" / digest(str(self.baselines))

    @property
    def decisive(self) -> bool:
        """Whether what is left undecided can make the run red."""
        return self.strict and self.inconclusive != "warn"

    def may_store(self, new_or_failing: bool) -> bool:
        """Whether a result may become a baseline. A report counts, as `nash accept` makes baselines from it."""
        return self.update == "all" or (new_or_failing and bool(self.update or self.report))

    @property
    def first(self) -> ModelSpec:
        if self.model is None:
            raise SettingError("No model is named. Pass --nash-model=t5-base, or set nash_model in the ini file.")
        return self.model

    @property
    def specs(self) -> list[ModelSpec]:
        """The models that are named."""
        return [spec for spec in (self.model, *self.variants) if isinstance(spec, ModelSpec)]

    @property
    def recipes(self) -> list[Recipe]:
        return [variant for variant in self.variants if isinstance(variant, Recipe)]

    @property
    def tf32(self) -> bool:
        """It holds for the whole process, and so for both models."""
        return any(variant.execution.tf32 for variant in self.variants)

    @property
    def calibrate_on(self) -> tuple[str, ...]:
        return next((recipe.calibrate_on for recipe in self.recipes), ())

    @property
    def baseline_name(self) -> str:
        if self.name:
            return slug(self.name)
        return "-vs-".join(map(_model_name, self.specs)) or "no-model"

    def label(self, variant: Variant, strategy: str | None = None) -> str:
        """What an item's id has in brackets."""
        return f"{self.baseline_name}-{self.variant_name(variant, strategy)}"

    def variant_name(self, variant: Variant, strategy: str | None) -> str:
        source = str(variant) if isinstance(variant, Recipe) else "none" if isinstance(variant, Alone) else "candidate"
        shared, apart = self.executions(variant)
        return "-".join([source, *shared.values(), *["as"] * bool(apart), *apart.values(), *filter(None, [strategy])])

    def executions(self, variant: Variant) -> tuple[dict[str, str], dict[str, str]]:
        """For ids and signatures: what both models were asked to run in, and what the second alone was."""
        first, second = self.model.execution if self.model else variant.execution, variant.execution
        pairs = {"candidate_dtype": (first.dtype, second.dtype), "candidate_runtime": (first.runner, second.runner)}
        apart = {key: theirs for key, (ours, theirs) in pairs.items() if theirs != ours}
        return replace(first, projection=second.projection).changed, apart

    def shown(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)

    def shown_model(self, spec: ModelSpec) -> str:
        if spec.backend == CHECKPOINT:
            return self.shown(Path(spec.location))
        return masked(str(spec)) if spec.backend == SERVER else f"{spec.backend}:{masked_command(spec.location)}"


def _model_name(spec: ModelSpec) -> str:
    """With only the last part of a Hub name or a path, so that a moved checkout keeps its baselines."""
    if spec.backend == CHECKPOINT:
        return slug(Path(spec.location).absolute().name)
    location = re.split("@https?://", spec.location)[0] if spec.backend == SERVER else masked_command(spec.location)
    parts = location.split() if spec.backend == COMMAND else [location]
    return slug(slug("-".join([spec.backend, *(Path(part).name for part in parts)]))[:NAME_LENGTH])


def default_cache() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("pytest-nash")
