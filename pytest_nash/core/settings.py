"""What the command line and the ini file ask for."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import SettingError
from pytest_nash.core.hooks import Registry

LAYER_CHOICES = ("uniform", "lowest", "highest")
RUNTIMES = ("transformers", "native", "ctranslate2")
PROJECTIONS = ("full", "shortlist")
DTYPES = ("float32", "bfloat16", "float16", "int8")
DATA_MODES = ("auto", "hub", "sample")
CACHE_SIZE = 50 * 10**9


@dataclass(frozen=True)
class Goal:
    """How far to prune: to a sparsity, to a speedup, or to a sparsity of the encoder alone."""

    sparsity: float | None = None
    speedup: float | None = None
    encoder: float | None = None

    @property
    def prunes(self) -> bool:
        return self.sparsity != 0

    def __str__(self) -> str:
        if self.encoder is not None:
            return f"encoder{self.encoder:g}"
        return f"{self.speedup:g}x" if self.speedup else f"{self.sparsity:g}"

    def to_json(self) -> dict[str, float | None]:
        others = {"target_speedup": self.speedup, "requested_encoder": self.encoder}
        return {"requested": self.sparsity} | {key: value for key, value in others.items() if value is not None}

    @classmethod
    def from_json(cls, stored: dict[str, float | None]) -> "Goal":
        return cls(stored["requested"], stored.get("target_speedup"), stored.get("requested_encoder"))


@dataclass(frozen=True)
class Settings:
    root: Path  # paths are shown relative to it
    baselines: Path
    cache: Path
    model: str | None = None
    candidate: str | None = None
    name: str | None = None
    sparsities: tuple[float, ...] = (0.6,)
    speedups: tuple[float, ...] = ()  # in place of the sparsities
    encoder_sparsities: tuple[float, ...] = ()  # likewise
    method: str = "nash"
    decoder_layers: int | None = None
    layer_choice: str | None = None  # unless it is uniform
    even_heads: bool = False
    calibrate_on: tuple[str, ...] = ()
    effort: str | None = None
    device: str = "auto"
    dtype: str = "float32"
    data: str | Path = "auto"
    runtime: str = "transformers"
    cuda_graphs: bool = False
    projection: str = "full"
    limit: int | None = None
    update: str | None = None  # "failing" or "all"
    strict: bool = False
    inconclusive: str | None = None  # "warn" or "fail"
    report: Path | None = None
    history_folder: Path | None = None
    cache_size: int = CACHE_SIZE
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
    def baseline_name(self) -> str:
        if self.name:
            return slug(self.name)
        return "-vs-".join(_model_name(model) for model in (self.model, self.candidate) if model) or "no-model"

    @property
    def variants(self) -> tuple[Goal | None, ...]:
        """What to gate. A candidate, which is not pruned here, is None."""
        if self.candidate:
            return (None,)
        others = [Goal(speedup=x) for x in self.speedups] + [Goal(encoder=x) for x in self.encoder_sparsities]
        return tuple(others or map(Goal, self.sparsities))

    @property
    def learns_masks(self) -> bool:
        return self.method == "cofi" or (self.method, self.effort) == ("nash", "paper")

    @property
    def torch_dtype(self) -> str:
        """CTranslate2 changes the precision itself."""
        return "float32" if self.runtime == "ctranslate2" else self.dtype

    @property
    def execution(self) -> dict[str, str]:
        """How the models are run, where that is not the default."""
        runtime = f"{self.runtime}-graphs" if self.cuda_graphs else self.runtime
        chosen = {"dtype": self.dtype, "runtime": runtime, "projection": self.projection}
        return {key: value for key, value in chosen.items() if value != getattr(Settings, key)}

    def recipe(self, goal: Goal | None, strategy: str | None = None) -> str:
        """A variant in a few words. Defaults are left out, so that a setting added later renames nothing."""
        parts = ["candidate"] if goal is None else [slug(self.method), str(goal)]
        if self.decoder_layers:
            parts.append(f"{self.decoder_layers}layers")
        if self.layer_choice:
            parts.append(self.layer_choice)
        if self.even_heads:
            parts.append("even")
        if self.calibrate_on:
            parts.append(slug(f"on-{'+'.join(self.calibrate_on)}"))
        return "-".join([*parts, *self.execution.values(), *filter(None, [strategy])])

    def label(self, goal: Goal | None, strategy: str | None = None) -> str:
        return f"{self.baseline_name}-{self.recipe(goal, strategy)}"

    def shown(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else str(path)


def slug(name: str) -> str:
    """A name that is safe as one component of a path."""
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-") or "unnamed"


def _model_name(model: str) -> str:
    """The last part of a Hub name or a path, so that a moved checkout keeps its baselines."""
    return slug(Path(model).absolute().name)


def default_cache() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("pytest-nash")


def parse_sparsities(text: str, flag: str = "--sparsity") -> tuple[float, ...]:
    values = []
    for part in text.split(","):
        try:
            value = float(part.strip().removesuffix("%")) / (100 if part.strip().endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not 0 <= value < 1:
            hint = f"Did you mean {value / 100:g}?" if 1 < value < 100 else "For example: 0.6, or 0.5,0.7 for a sweep."
            raise SettingError(f"{flag}={text}: give the share of weights to remove, from 0 to below 1. {hint}")
        values.append(round(abs(value), 6))
    return tuple(dict.fromkeys(values))


def parse_speedups(text: str) -> tuple[float, ...]:
    try:
        values = [round(float(part.strip().lower().removesuffix("x")), 3) for part in text.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(1 < value < math.inf for value in values):
        raise SettingError(f"--nash-target-speedup={text}: give a factor above 1, such as 2.5, or 2,3 for a sweep.")
    return tuple(dict.fromkeys(values))


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})\s*/\s*(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise SettingError(f"--nash-shard={text}: give this job's number, from 1, and the number of jobs, as in 1/3.")
    return int(match[1]), int(match[2])


def parse_data(text: str, base: Path) -> str | Path:
    if text in DATA_MODES:
        return text
    if not (folder := base / Path(text).expanduser()).is_dir():
        raise SettingError(f"--nash-data={text}: no such folder. Give a folder, or one of {', '.join(DATA_MODES)}.")
    return folder.resolve()


def parse_webhook(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise SettingError(
            "--nash-webhook or NASH_WEBHOOK is no http(s) URL (not shown, as it is a secret). Correct it."
        )
    return url
