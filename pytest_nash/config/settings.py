"""What the command line and the ini file ask for."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.core.environment import CONCURRENCY, TIMEOUT_S
from pytest_nash.core.errors import SettingError
from pytest_nash.core.gates import Kind
from pytest_nash.core.hooks import Registry
from pytest_nash.core.model import CHECKPOINT, COMMAND, GGUF, PATHS, RECORDED, SERVER, Execution, ModelSpec
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.roles import Mode
from pytest_nash.core.secrets import masked, masked_command
from pytest_nash.core.text import slug

CACHE_SIZE = 50 * 10**9  # bytes
MAX_NAME_LENGTH = 60  # of a model's name for baselines


@dataclass(frozen=True)
class Alone:
    """The variant of `--nash-method=none`, under which one model is gated with no other beside it."""

    execution: Execution = field(default_factory=Execution)


Variant = Recipe | ModelSpec | Alone  # the model that is gated: pruned here, given, or the only model itself


def mode_of(variant: Variant) -> Mode:
    """Return the mode that results record for a variant."""
    if isinstance(variant, Recipe):
        return "pruned"
    if isinstance(variant, Alone):
        return "alone"
    return "candidate"


@dataclass(frozen=True)
class Settings:
    """The checked options of one run."""

    root: Path  # paths are shown relative to it
    baselines: Path
    cache: Path
    model: ModelSpec | None = None  # collecting needs no model; `first` raises if there is none
    variants: tuple[Variant, ...] = (Recipe(),)  # several in a sweep, which differ only in their goals
    judge: ModelSpec | None = None  # answers the suites' `judge` questions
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
    shard: tuple[int, int] | None = None  # this job's number, from 1, and the number of jobs
    webhook: str | None = field(default=None, repr=False)
    registry: Registry | None = field(default=None, repr=False)  # None means only the built-in entries

    @property
    def history(self) -> Path:
        """The folder of past results. By default each project has one in the cache."""
        return self.history_folder or self.cache / "history" / digest(str(self.baselines))

    @property
    def decisive(self) -> bool:
        """Whether a gate that is left undecided can fail the run."""
        return self.strict and self.inconclusive != "warn"

    def may_store(self, calls_for_a_baseline: bool) -> bool:
        """Return whether a result may become a baseline, through an update or through `nash accept` on a report.

        `calls_for_a_baseline` says that the result is new, failing, better or on edited data.
        """
        if self.update == "all":
            return True
        return calls_for_a_baseline and bool(self.update or self.report)

    @property
    def first(self) -> ModelSpec:
        """The model that `--nash-model` names. It is an error if there is none."""
        if self.model is None:
            raise SettingError("No model is named. Pass --nash-model=t5-base, or set nash_model in the ini file.")
        return self.model

    @property
    def specs(self) -> list[ModelSpec]:
        """The models that the options name: `--nash-model`, and any candidate that is not pruned here."""
        return [spec for spec in (self.model, *self.variants) if isinstance(spec, ModelSpec)]

    @property
    def is_all_recorded(self) -> bool:
        """Whether every model's outputs were saved earlier."""
        return {spec.backend for spec in self.specs} == {RECORDED}

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The tests that a suite has. Recorded outputs cannot be timed."""
        return ("quality",) if any(spec.backend == RECORDED for spec in self.specs) else ("quality", "speed")

    @property
    def recipes(self) -> list[Recipe]:
        return [variant for variant in self.variants if isinstance(variant, Recipe)]

    @property
    def tf32(self) -> bool:
        """Whether TensorFloat-32 is on. The setting holds for the whole process, and so for both models."""
        return any(variant.execution.tf32 for variant in self.variants)

    @property
    def calibrate_on(self) -> tuple[str, ...]:
        """The suites that `--nash-calibrate-on` names, which are the same in every recipe."""
        recipes = self.recipes
        return recipes[0].calibrate_on if recipes else ()

    @property
    def baseline_name(self) -> str:
        """The name that baselines are stored under: `--nash-name`, or else the models' names."""
        if self.name:
            return slug(self.name)
        return "-vs-".join(_model_name(spec) for spec in self.specs) or "no-model"

    def label(self, variant: Variant, strategy: str | None = None) -> str:
        """Return the text that an item's id has in brackets."""
        return f"{self.baseline_name}-{self.variant_name(variant, strategy)}"

    def variant_name(self, variant: Variant, strategy: str | None) -> str:
        """Name a variant by where it comes from, how it is run and its strategy, as in `candidate-as-int8`."""
        if isinstance(variant, Recipe):
            origin = str(variant)
        elif isinstance(variant, Alone):
            origin = "none"
        else:
            origin = "candidate"
        shared, candidate_only = self.executions(variant)
        parts = [origin, *shared.values()]
        if candidate_only:
            parts += ["as", *candidate_only.values()]
        if strategy:
            parts.append(strategy)
        return "-".join(parts)

    def executions(self, variant: Variant) -> tuple[dict[str, str], dict[str, str]]:
        """Return the execution settings that both models share, and those of the candidate alone.

        Item ids and signatures are made from them. Shared settings at their default are left out.
        The candidate's projection counts as shared, though the reference's is always full.
        """
        candidate = variant.execution
        reference = self.model.execution if self.model else candidate
        shared = replace(reference, projection=candidate.projection).changed
        candidate_only = {}
        if candidate.dtype != reference.dtype:
            candidate_only["candidate_dtype"] = candidate.dtype
        if candidate.runner != reference.runner:
            candidate_only["candidate_runtime"] = candidate.runner
        return shared, candidate_only

    def shown(self, path: Path) -> str:
        """Return a path as messages show it: relative to the root, if it lies below the root."""
        if path.is_relative_to(self.root):
            return path.relative_to(self.root).as_posix()
        return str(path)

    def shown_model(self, spec: ModelSpec) -> str:
        """Return a model's name as messages show it, with any secret masked."""
        if spec.backend in PATHS:
            return self.shown(Path(spec.location))
        if spec.backend == SERVER:
            return masked(str(spec))
        return f"{spec.backend}:{masked_command(spec.location)}"


def _model_name(spec: ModelSpec) -> str:
    """Return a model's name for baselines.

    Only the last part of a Hub name or a path counts, so that a moved checkout keeps its baselines.
    """
    if spec.backend == CHECKPOINT:
        return slug(Path(spec.location).absolute().name)
    if spec.backend == GGUF:
        return slug(Path(spec.location).stem)
    if spec.backend == SERVER:
        served_model = re.split("@https?://", spec.location)[0]
        parts = [served_model]
    elif spec.backend == COMMAND:
        parts = masked_command(spec.location).split()
    else:
        parts = [masked_command(spec.location)]
    last_parts = [Path(part).name for part in parts]
    name = slug("-".join([spec.backend, *last_parts]))
    return slug(name[:MAX_NAME_LENGTH])  # the cut may leave a dot or a dash at the end


def default_cache() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("pytest-nash")
