"""From the command line, the ini file or keyword arguments to `Settings`."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import SettingError, suggest
from pytest_nash.core.hooks import Registry
from pytest_nash.core.settings import (
    CACHE_SIZE,
    DTYPES,
    LAYER_CHOICES,
    PROJECTIONS,
    RUNTIMES,
    Settings,
    default_cache,
    parse_data,
    parse_shard,
    parse_sparsities,
    parse_speedups,
    parse_webhook,
)
from pytest_nash.core.text import parse_size

# The ways to say how far to prune, each with the one method that takes it.
GOALS = {"target_speedup": "adaptive", "encoder_sparsity": "nash", "sparsity": None}
PRUNING = (*GOALS, "method", "decoder_layers", "layer_choice", "heads", "calibrate_on")
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def flag(key: str) -> str:
    return f"--nash-{key.replace('_', '-')}"


@dataclass(frozen=True)
class RawOptions:
    """A function's keyword arguments count as a command line."""

    arguments: Mapping[str, object]
    working: Path  # the folder
    root: Path
    ini: Mapping[str, object] = field(default_factory=dict)
    ini_file: Path | None = None

    def on_command_line(self, key: str) -> bool:
        return self.arguments.get(key) is not None

    def text(self, key: str) -> str | None:
        if self.on_command_line(key):
            if not (value := str(self.arguments[key]).strip()):
                raise SettingError(f"{flag(key)} is empty. Give it a value, or leave it out.")
            return value
        return str(self.ini.get(key, "")).strip() or None

    def base(self, key: str) -> Path:
        """What a relative path starts from."""
        if self.on_command_line(key):
            return self.working
        return self.ini_file.parent if self.ini_file else self.root

    def refuse(self, keys: Collection[str], reason: str) -> None:
        if clash := next(filter(self.on_command_line, keys), None):
            raise SettingError(f"{reason}, so {flag(clash)} has no meaning. Leave one of them out.")

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        if (value := self.text(key)) is not None and value not in choices:
            raise SettingError(f"{flag(key)}={value} is unknown. {suggest(value, choices)}")
        return value

    def count(self, key: str) -> int | None:
        if (value := self.text(key)) is not None and not (value.isdecimal() and int(value) > 0):
            raise SettingError(f"{flag(key)}={value}: give a whole number above 0.")
        return int(value) if value else None

    def folder(self, key: str) -> Path | None:
        if (value := self.text(key)) is None:
            return None
        path = Path(os.path.normpath(self.base(key) / Path(value).expanduser()))
        if not next(part for part in (path, *path.parents) if part.exists()).is_dir():
            raise SettingError(f"{flag(key)}={value}: a file is in the way. Give a folder.")
        return path

    def model(self, key: str) -> str | None:
        if (value := self.text(key)) is None:
            return None
        path = self.base(key) / Path(value).expanduser()
        return os.path.normpath(path) if path.is_dir() else value


def _pruning(given: RawOptions) -> dict[str, Any]:
    """The method and how far it prunes. What the command line asks for sets aside what clashes in the ini file."""
    asked, in_ini = list(filter(given.on_command_line, GOALS)), list(filter(given.text, GOALS))
    if asked:
        given.refuse(asked[1:], f"{flag(asked[0])} sets the sparsity")
    elif len(in_ini) > 1:
        raise SettingError(f"The ini file sets both nash_{in_ini[1]} and nash_{in_ini[0]}. Leave one of them out.")
    goal = next(iter(asked or in_ini), "sparsity")
    only, text, method = GOALS[goal], given.text(goal) or "0.6", given.text("method")
    if only and asked and not given.on_command_line("method"):
        method = None
    method = method or only or "nash"
    if only and method != only:
        wanted = goal.replace("_", " ")
        raise SettingError(f"The {method} method takes no {wanted}. Give --nash-method={only}, or a sparsity.")

    found: dict[str, Any] = {"method": method, "even_heads": given.choice("heads", ("any", "even")) == "even"}
    if method == "nash":
        choice = given.choice("layer_choice", LAYER_CHOICES)
        found |= {
            "decoder_layers": given.count("decoder_layers"),
            "layer_choice": None if choice == "uniform" else choice,
        }
    else:
        given.refuse(["decoder_layers", "layer_choice"], f"The {method} method chooses the decoder's depth")
    if goal == "target_speedup":
        found["speedups"] = parse_speedups(text)
    elif goal == "sparsity":
        found["sparsities"] = parse_sparsities(text)
    elif found["decoder_layers"]:
        found["encoder_sparsities"] = parse_sparsities(text, flag(goal))
    else:
        raise SettingError("--nash-encoder-sparsity says nothing of the decoder. Add --nash-decoder-layers=N.")
    names = (name.strip() for name in (given.text("calibrate_on") or "").split(","))
    return found | {"calibrate_on": tuple(dict.fromkeys(filter(None, names)))}


def resolve(given: RawOptions, registry: Registry) -> Settings:
    """The method's name is not looked up yet, as the `conftest.py` that adds it may be still to load."""
    candidate = given.model("candidate")
    if candidate:
        given.refuse(PRUNING, "--nash-candidate prunes nothing")
    strict = (given.text("strict") or "").lower()
    if strict and strict not in BOOLEANS:
        raise SettingError(f"nash_strict = {strict} in {given.ini_file}: give true or false.")
    # An unset CI secret arrives as an empty string, and must not stop the gate.
    webhook = str(given.arguments.get("webhook") or os.getenv("NASH_WEBHOOK") or given.ini.get("webhook", "")).strip()
    ci = os.environ.get("CI", "").lower()
    settings = Settings(
        root=given.working,
        baselines=given.folder("baselines") or given.root / "baselines",
        cache=given.folder("cache") or default_cache(),
        model=given.model("model"),
        candidate=candidate,
        name=given.text("name"),
        effort=given.choice("effort", EFFORTS),
        device=given.text("device") or "auto",
        dtype=given.choice("dtype", DTYPES) or "float32",
        data=parse_data(given.text("data") or "auto", given.base("data")),
        runtime=given.choice("runtime", RUNTIMES) or "transformers",
        cuda_graphs=given.choice("cuda_graphs", ("on", "off")) == "on",
        projection=given.choice("projection", PROJECTIONS) or "full",
        limit=given.count("limit"),
        update=given.text("update"),
        strict=BOOLEANS[strict] if strict else BOOLEANS.get(ci, bool(ci)),
        inconclusive=given.choice("inconclusive", ("warn", "fail")),
        report=given.folder("report"),
        history_folder=given.folder("history"),
        cache_size=parse_size(size, flag("cache_size")) if (size := given.text("cache_size")) else CACHE_SIZE,
        shard=parse_shard(shard) if (shard := given.text("shard")) else None,
        webhook=parse_webhook(webhook) if webhook else None,
        registry=registry,
        **({} if candidate else _pruning(given)),
    )
    _check_combination(settings)
    return settings


def _check_combination(settings: Settings) -> None:
    converted = settings.runtime == "ctranslate2"
    if settings.cuda_graphs and settings.runtime != "native":
        raise SettingError("--nash-cuda-graphs=on needs --nash-runtime=native. Add that, or leave it out.")
    if settings.dtype == "int8" and not converted:
        raise SettingError("--nash-dtype=int8 needs --nash-runtime=ctranslate2. Add that, or leave it out.")
    if settings.projection != "full" and converted:
        raise SettingError("CTranslate2 has no --nash-projection=shortlist. Leave it out, and try --nash-dtype=int8.")
    if settings.even_heads and settings.learns_masks:
        raise SettingError("Learned masks choose their own heads. Leave out --nash-heads=even; an export pads them.")
