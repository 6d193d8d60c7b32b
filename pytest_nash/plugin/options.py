"""Command-line options and ini keys, and the settings that they make."""

import os
from collections.abc import Collection
from pathlib import Path

import pytest

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import SettingError, suggest
from pytest_nash.core.settings import (
    DTYPES,
    METHODS,
    PROJECTIONS,
    RUNTIMES,
    Settings,
    default_cache,
    parse_data,
    parse_sparsities,
    parse_speedups,
    parse_webhook,
)

OPTIONS = {
    "model": ("NAME_OR_DIR", "the dense model: T5, T5 v1.1, Flan-T5 or BART"),
    "name": ("NAME", "a stable name for baselines (default: the model's, and the candidate's)"),
    "sparsity": ("S[,S...]", "share of non-embedding weights to remove; a list is a sweep (default: 0.6)"),
    "target_speedup": ("X[,X...]", "prune until the latency table predicts this speedup, in place of a sparsity"),
    "method": ("nash|adaptive", "how to prune (default: nash, or adaptive for a target speedup)"),
    "decoder_layers": ("N", "decoder layers to keep (default: derived from the sparsity)"),
    "effort": ("quick|standard", "rows and steps to spend (default: quick on a CPU, standard on a GPU)"),
    "candidate": ("NAME_OR_DIR", "gate this compressed model against --nash-model, and prune nothing"),
    "device": ("DEVICE", "auto, cpu, cuda or cuda:N (default: auto)"),
    "dtype": ("DTYPE", "float32, bfloat16 or float16 (default: float32)"),
    "runtime": ("transformers|native", "what runs both models (default: transformers)"),
    "cuda_graphs": ("on|off", "replay the native runtime's steps as a CUDA graph (default: off)"),
    "projection": ("full|shortlist", "the compressed model's output projection (default: full)"),
    "data": ("auto|hub|sample|DIR", "where rows come from (default: auto)"),
    "limit": ("N", "score a seeded sample of N examples (default: set by the effort)"),
    "baselines": ("DIR", "where baselines live (default: baselines/ in the rootdir)"),
    "inconclusive": ("warn|fail", "what an undecided gate does (default: warn)"),
    "report": ("DIR", "write results.json, summary.md, report.html and examples/ there"),
    "history": ("DIR", "where past results are kept, for the report and for drift (default: in the cache)"),
    "webhook": ("URL", "post a red run there, as Slack's JSON (default: the variable NASH_WEBHOOK)"),
    "cache": ("DIR", "where pruned models, outputs and downloads are kept (default: the user's cache folder)"),
}
PRUNING = ("sparsity", "target_speedup", "method", "decoder_layers")
STRICT_HELP = (
    "fail on a missing baseline, data set or metric, and on a run that decides nothing (default: when CI is set)"
)
INI_TYPE = str | int | float | bool  # TOML has types of its own
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("nash", "model evaluations as regression tests")
    for key, (metavar, text) in OPTIONS.items():
        group.addoption(_flag(key), dest=f"nash_{key}", metavar=metavar, help=text)
        parser.addini(f"nash_{key}", text, type=INI_TYPE, default="")
    group.addoption("--nash-strict", dest="nash_strict", action="store_const", const="true", help=STRICT_HELP)
    group.addoption("--no-nash-strict", dest="nash_strict", action="store_const", const="false", help="turn that off")
    parser.addini("nash_strict", STRICT_HELP, type=INI_TYPE, default="")
    # Two flags, since one with an optional value would swallow the path in `--nash-update suites/`.
    update = {
        "--nash-update": ("failing", "store the new and the failing baselines"),
        "--nash-update=all": ("all", "store every baseline"),
    }
    for flag, (value, text) in update.items():
        group.addoption(flag, dest="nash_update", action="store_const", const=value, help=text)


def add_short_sparsity(parser: pytest.Parser) -> None:
    """Define `--sparsity`, unless the project or another plugin has."""
    groups = [*parser._groups, parser._anonymous]
    if not any("--sparsity" in option.names() for group in groups for option in group.options):
        parser.getgroup("nash").addoption("--sparsity", dest="nash_sparsity", metavar="S", help="--nash-sparsity")


def mentions_short_sparsity(args: Collection[str]) -> bool:
    return any(str(arg).partition("=")[0] == "--sparsity" for arg in args)


def _flag(key: str) -> str:
    return f"--nash-{key.replace('_', '-')}"


class _Given:
    """An option's text, from the command line or else the ini file."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def on_command_line(self, key: str) -> bool:
        return self._config.getoption(f"nash_{key}") is not None

    def text(self, key: str) -> str | None:
        if self.on_command_line(key):
            if not (value := str(self._config.getoption(f"nash_{key}")).strip()):
                raise SettingError(f"{_flag(key)} is empty. Give it a value, or leave it out.")
            return value
        return str(self._config.getini(f"nash_{key}")).strip() or None

    def base(self, key: str) -> Path:
        """What a relative path starts from."""
        config = self._config
        return (
            config.invocation_params.dir
            if self.on_command_line(key)
            else (config.inipath or config.rootpath / "_").parent
        )

    def refuse(self, keys: Collection[str], reason: str) -> None:
        if clash := next(filter(self.on_command_line, keys), None):
            raise SettingError(f"{reason}, so {_flag(clash)} has no meaning. Leave one of them out.")

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        if (value := self.text(key)) is not None and value not in choices:
            raise SettingError(f"{_flag(key)}={value} is unknown. {suggest(value, choices)}")
        return value

    def count(self, key: str) -> int | None:
        if (value := self.text(key)) is not None and not (value.isdecimal() and int(value) > 0):
            raise SettingError(f"{_flag(key)}={value}: give a whole number above 0.")
        return int(value) if value else None

    def folder(self, key: str) -> Path | None:
        if (value := self.text(key)) is None:
            return None
        path = Path(os.path.normpath(self.base(key) / Path(value).expanduser()))
        if not next(part for part in (path, *path.parents) if part.exists()).is_dir():
            raise SettingError(f"{_flag(key)}={value}: a file is in the way. Give a folder.")
        return path

    def model(self, key: str) -> str | None:
        if (value := self.text(key)) is None:
            return None
        path = self.base(key) / Path(value).expanduser()
        return os.path.normpath(path) if path.is_dir() else value


def check(config: pytest.Config) -> None:
    """Refuse bad options at once. A run that has none of ours is left alone."""
    given = _Given(config)
    if any(given.text(key) for key in (*OPTIONS, "strict") if key != "webhook"):
        settings(config)


def _pruning(given: _Given) -> tuple[str, tuple[float, ...]]:
    """The method, and any target speedups. What the command line asks for sets aside what clashes in the ini file."""
    target, method = given.text("target_speedup"), given.choice("method", METHODS)
    if given.on_command_line("target_speedup"):
        given.refuse(["sparsity"], "--nash-target-speedup sets the sparsity")
        method = method if given.on_command_line("method") else None
    elif given.on_command_line("sparsity"):
        target = None
    elif target and given.text("sparsity"):
        raise SettingError("The ini file sets both nash_sparsity and nash_target_speedup. Leave one of them out.")
    method = method or ("adaptive" if target else "nash")
    if method == "adaptive":
        given.refuse(["decoder_layers"], "The adaptive method chooses the decoder's depth")
    elif target:
        raise SettingError(f"The {method} method takes no target speedup. Give --nash-method=adaptive, or a sparsity.")
    return method, parse_speedups(target) if target else ()


def settings(config: pytest.Config) -> Settings:
    given = _Given(config)
    candidate = given.model("candidate")
    if candidate:
        given.refuse(PRUNING, "--nash-candidate prunes nothing")
    method, speedups = _pruning(given)
    runtime = given.choice("runtime", RUNTIMES) or "transformers"
    if (graphs := given.choice("cuda_graphs", ("on", "off")) == "on") and runtime != "native":
        raise SettingError("--nash-cuda-graphs=on needs --nash-runtime=native. Add that, or leave it out.")
    strict = (given.text("strict") or "").lower()
    if strict and strict not in BOOLEANS:
        raise SettingError(f"nash_strict = {strict} in {config.inipath}: give true or false.")
    # An unset CI secret arrives as an empty string, and must not stop the gate.
    webhook = str(
        config.getoption("nash_webhook") or os.getenv("NASH_WEBHOOK") or config.getini("nash_webhook")
    ).strip()
    ci = os.environ.get("CI", "").lower()
    return Settings(
        root=config.invocation_params.dir,
        baselines=given.folder("baselines") or config.rootpath / "baselines",
        cache=given.folder("cache") or default_cache(),
        model=given.model("model"),
        candidate=candidate,
        name=given.text("name"),
        sparsities=parse_sparsities(given.text("sparsity") or "0.6"),
        speedups=speedups,
        method=method,
        decoder_layers=None if candidate or method != "nash" else given.count("decoder_layers"),
        effort=given.choice("effort", EFFORTS),
        device=given.text("device") or "auto",
        dtype=given.choice("dtype", DTYPES) or "float32",
        data=parse_data(given.text("data") or "auto", given.base("data")),
        runtime=runtime,
        cuda_graphs=graphs,
        projection=given.choice("projection", PROJECTIONS) or "full",
        limit=given.count("limit"),
        update=config.getoption("nash_update"),
        strict=BOOLEANS[strict] if strict else BOOLEANS.get(ci, bool(ci)),
        inconclusive=given.choice("inconclusive", ("warn", "fail")) or "warn",
        report=given.folder("report"),
        history_folder=given.folder("history"),
        webhook=parse_webhook(webhook) if webhook else None,
    )
