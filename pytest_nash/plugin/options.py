"""Command-line options and ini keys, and the settings that they make."""

import os
from collections.abc import Collection
from typing import Any

import pytest

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import SettingError
from pytest_nash.core.settings import (
    DTYPES,
    LAYER_CHOICES,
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
from pytest_nash.plugin.given import Given, flag

OPTIONS = {
    "model": ("NAME_OR_DIR", "the dense model: T5, T5 v1.1, Flan-T5 or BART"),
    "name": ("NAME", "a stable name for baselines (default: the model's, and the candidate's)"),
    "sparsity": ("S[,S...]", "share of non-embedding weights to remove; a list is a sweep (default: 0.6)"),
    "target_speedup": ("X[,X...]", "prune until the latency table predicts this speedup, in place of a sparsity"),
    "encoder_sparsity": ("S[,S...]", "share of the encoder to remove; with decoder layers, in place of a sparsity"),
    "method": ("nash|adaptive|cofi", "how to prune (default: nash, or adaptive for a target speedup)"),
    "decoder_layers": ("N", "decoder layers to keep (default: derived from the sparsity)"),
    "layer_choice": ("uniform|lowest|highest", "which decoder layers to keep (default: uniform)"),
    "calibrate_on": ("SUITE[,SUITE...]", "prune one model on these suites together (default: as each suite says)"),
    "effort": ("quick|standard|paper", "rows and steps to spend (default: quick on a CPU, standard on a GPU)"),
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
# The ways to say how far to prune, each with the one method that takes it.
GOALS = {"target_speedup": "adaptive", "encoder_sparsity": "nash", "sparsity": None}
PRUNING = (*GOALS, "method", "decoder_layers", "layer_choice", "calibrate_on")
STRICT_HELP = (
    "fail on a missing baseline, data set or metric, and on a run that decides nothing (default: when CI is set)"
)
INI_TYPE = str | int | float | bool  # TOML has types of its own
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("nash", "model evaluations as regression tests")
    for key, (metavar, text) in OPTIONS.items():
        group.addoption(flag(key), dest=f"nash_{key}", metavar=metavar, help=text)
        parser.addini(f"nash_{key}", text, type=INI_TYPE, default="")
    group.addoption("--nash-strict", dest="nash_strict", action="store_const", const="true", help=STRICT_HELP)
    group.addoption("--no-nash-strict", dest="nash_strict", action="store_const", const="false", help="turn that off")
    parser.addini("nash_strict", STRICT_HELP, type=INI_TYPE, default="")
    # Two flags, since one with an optional value would swallow the path in `--nash-update suites/`.
    update = {
        "--nash-update": ("failing", "store the new and the failing baselines"),
        "--nash-update=all": ("all", "store every baseline"),
    }
    for name, (value, text) in update.items():
        group.addoption(name, dest="nash_update", action="store_const", const=value, help=text)


def add_short_sparsity(parser: pytest.Parser) -> None:
    """Define `--sparsity`, unless the project or another plugin has."""
    groups = [*parser._groups, parser._anonymous]
    if not any("--sparsity" in option.names() for group in groups for option in group.options):
        parser.getgroup("nash").addoption("--sparsity", dest="nash_sparsity", metavar="S", help="--nash-sparsity")


def mentions_short_sparsity(args: Collection[str]) -> bool:
    return any(str(arg).partition("=")[0] == "--sparsity" for arg in args)


def check(config: pytest.Config) -> None:
    """Refuse bad options at once. A run that has none of ours is left alone."""
    given = Given(config)
    if any(given.text(key) for key in (*OPTIONS, "strict") if key != "webhook"):
        settings(config)


def _pruning(given: Given) -> dict[str, Any]:
    """The method and how far it prunes. What the command line asks for sets aside what clashes in the ini file."""
    asked, in_ini = list(filter(given.on_command_line, GOALS)), list(filter(given.text, GOALS))
    if asked:
        given.refuse(asked[1:], f"{flag(asked[0])} sets the sparsity")
    elif len(in_ini) > 1:
        raise SettingError(f"The ini file sets both nash_{in_ini[1]} and nash_{in_ini[0]}. Leave one of them out.")
    goal = next(iter(asked or in_ini), "sparsity")
    only, text, method = GOALS[goal], given.text(goal) or "0.6", given.choice("method", METHODS)
    if only and asked and not given.on_command_line("method"):
        method = None
    method = method or only or "nash"
    if only and method != only:
        wanted = goal.replace("_", " ")
        raise SettingError(f"The {method} method takes no {wanted}. Give --nash-method={only}, or a sparsity.")

    found: dict[str, Any] = {"method": method}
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


def settings(config: pytest.Config) -> Settings:
    given = Given(config)
    candidate = given.model("candidate")
    if candidate:
        given.refuse(PRUNING, "--nash-candidate prunes nothing")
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
        **({} if candidate else _pruning(given)),
    )
