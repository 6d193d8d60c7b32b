"""Every option, and how the options become `Settings`, for pytest and for the public functions alike."""

import os
from dataclasses import replace
from os import PathLike
from typing import TypedDict

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import SettingError
from pytest_nash.core.hooks import Registry
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.core.raw_options import (
    RawOptions,
    flag,
    parse_data,
    parse_shard,
    parse_sparsities,
    parse_speedups,
    parse_webhook,
)
from pytest_nash.core.recipe import Goal, Recipe
from pytest_nash.core.settings import CACHE_SIZE, Settings, Variant, default_cache
from pytest_nash.core.text import parse_size

StrPath = str | PathLike[str]
# Each is `--nash-KEY` and the ini key `nash_KEY`, with its value's name and its help.
OPTIONS = {
    "model": ("NAME_OR_DIR", "the dense model: a folder, a Hub name or BACKEND:LOCATION"),
    "name": ("NAME", "a stable name for baselines (default: the model's, and the candidate's)"),
    "sparsity": ("S[,S...]", "share of non-embedding weights to remove; a list is a sweep (default: 0.6)"),
    "target_speedup": ("X[,X...]", "prune until the latency table predicts this speedup, in place of a sparsity"),
    "encoder_sparsity": ("S[,S...]", "share of the encoder to remove; with decoder layers, in place of a sparsity"),
    "method": (
        "nash|adaptive|cofi",
        "or a hook's method (default: nash, or adaptive for a target speedup)",
    ),
    "decoder_layers": ("N", "decoder layers to keep (default: derived from the sparsity)"),
    "layer_choice": ("uniform|lowest|highest", "which decoder layers to keep (default: uniform)"),
    "heads": ("any|even", "even: a stack's attentions keep one number of heads, for CTranslate2 (default: any)"),
    "calibrate_on": ("SUITE[,SUITE...]", "prune one model on these suites together (default: as each suite says)"),
    "effort": ("quick|standard|paper", "rows and steps to spend (default: quick on a CPU, standard on a GPU)"),
    "candidate": ("NAME_OR_DIR", "gate this compressed model against --nash-model, and prune nothing"),
    "device": ("DEVICE", "auto, cpu, cuda or cuda:N (default: auto)"),
    "dtype": ("DTYPE", "float32, bfloat16, float16, or int8 under ctranslate2 (default: float32)"),
    "runtime": ("transformers|native|ctranslate2", "what runs both models (default: transformers)"),
    "cuda_graphs": ("on|off", "replay the native runtime's steps as a CUDA graph (default: off)"),
    "projection": ("full|shortlist", "the compressed model's output projection (default: full)"),
    "data": ("auto|hub|sample|DIR", "where rows come from (default: auto)"),
    "limit": ("N", "score a seeded sample of N examples (default: set by the effort)"),
    "baselines": ("DIR", "where baselines live (default: baselines/ in the rootdir)"),
    "inconclusive": ("warn|fail", "what an undecided gate does (default: warn, but see --nash-strict)"),
    "report": ("DIR", "write results.json, summary.md, report.html and examples/ there"),
    "history": ("DIR", "where past results are kept, for the report and for drift (default: in the cache)"),
    "webhook": ("URL", "post a red run there, as Slack's JSON (default: the variable NASH_WEBHOOK)"),
    "cache": ("DIR", "where pruned models, outputs and downloads are kept (default: the user's cache folder)"),
    "cache_size": ("SIZE", "the most that cached models and outputs may take (default: 50GB)"),
    "shard": ("I/N", "run the Ith of N parts, for `nash merge` to join"),
}
# The ways to say how far to prune, each with the one method that takes it.
GOALS = {"target_speedup": "adaptive", "encoder_sparsity": "nash", "sparsity": None}
PRUNING = (*GOALS, "method", "decoder_layers", "layer_choice", "heads", "calibrate_on")
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
LAYER_CHOICES = ("uniform", "lowest", "highest")
RUNTIMES = ("transformers", "native", "ctranslate2")
PROJECTIONS = ("full", "shortlist")
DTYPES = ("float32", "bfloat16", "float16", "int8")


class Options(TypedDict, total=False):
    """The keyword arguments of `evaluate` and `prune`, as the `--nash-` options of these names."""

    candidate: StrPath
    name: str
    sparsity: float
    target_speedup: float
    encoder_sparsity: float
    method: str
    decoder_layers: int
    layer_choice: str
    heads: str
    calibrate_on: str
    effort: str
    device: str
    dtype: str
    runtime: str
    cuda_graphs: str
    projection: str
    data: StrPath
    limit: int
    baselines: StrPath
    cache: StrPath
    cache_size: str
    strict: bool


def resolve(raw: RawOptions, registry: Registry) -> Settings:
    """No method or backend is looked up yet, as the `conftest.py` that adds it may be still to load."""
    execution, effort, model = _execution(raw), raw.choice("effort", EFFORTS), raw.model("model")
    # An unset CI secret arrives as an empty string, and must not stop the gate.
    webhook = str(raw.arguments.get("webhook") or os.getenv("NASH_WEBHOOK") or raw.ini.get("webhook", "")).strip()
    return Settings(
        root=raw.working_folder,
        baselines=raw.folder("baselines") or raw.root / "baselines",
        cache=raw.folder("cache") or default_cache(),
        model=ModelSpec.parse(model, replace(execution, projection="full")) if model else None,
        variants=_variants(raw, execution, effort),
        name=raw.text("name"),
        effort=effort,
        device=raw.text("device") or "auto",
        data=parse_data(raw.text("data") or "auto", raw.base("data")),
        limit=raw.count("limit"),
        update=raw.text("update"),
        strict=_strict(raw),
        inconclusive=raw.choice("inconclusive", ("warn", "fail")),
        report=raw.folder("report"),
        history_folder=raw.folder("history"),
        cache_size=parse_size(size, flag("cache_size")) if (size := raw.text("cache_size")) else CACHE_SIZE,
        shard=parse_shard(shard) if (shard := raw.text("shard")) else None,
        webhook=parse_webhook(webhook) if webhook else None,
        registry=registry,
    )


def _strict(raw: RawOptions) -> bool:
    if not (strict := (raw.text("strict") or "").lower()):
        ci = os.environ.get("CI", "").lower()
        return BOOLEANS.get(ci, bool(ci))
    if strict not in BOOLEANS:
        raise SettingError(f"nash_strict = {strict} in {raw.ini_file}: give true or false.")
    return BOOLEANS[strict]


def _execution(raw: RawOptions) -> Execution:
    execution = Execution(
        dtype=raw.choice("dtype", DTYPES) or "float32",
        runtime=raw.choice("runtime", RUNTIMES) or "transformers",
        cuda_graphs=raw.choice("cuda_graphs", ("on", "off")) == "on",
        projection=raw.choice("projection", PROJECTIONS) or "full",
    )
    converted = execution.runtime == "ctranslate2"
    if execution.cuda_graphs and execution.runtime != "native":
        raise SettingError("--nash-cuda-graphs=on needs --nash-runtime=native. Add that, or leave it out.")
    if execution.dtype == "int8" and not converted:
        raise SettingError("--nash-dtype=int8 needs --nash-runtime=ctranslate2. Add that, or leave it out.")
    if execution.projection != "full" and converted:
        raise SettingError("CTranslate2 has no --nash-projection=shortlist. Leave it out, and try --nash-dtype=int8.")
    return execution


def _variants(raw: RawOptions, execution: Execution, effort: str | None) -> tuple[Variant, ...]:
    if candidate := raw.model("candidate"):
        raw.refuse(PRUNING, "--nash-candidate prunes nothing")
        return (ModelSpec.parse(candidate, execution),)
    goal_key, method = _goal_and_method(raw)
    names = (name.strip() for name in (raw.text("calibrate_on") or "").split(","))
    recipe = Recipe(
        method,
        even_heads=raw.choice("heads", ("any", "even")) == "even",
        calibrate_on=tuple(dict.fromkeys(filter(None, names))),
        execution=execution,
    )
    if method == "nash":
        choice = raw.choice("layer_choice", LAYER_CHOICES)
        choice = None if choice == "uniform" else choice
        recipe = replace(recipe, decoder_layers=raw.count("decoder_layers"), layer_choice=choice)
    else:
        raw.refuse(["decoder_layers", "layer_choice"], f"The {method} method chooses the decoder's depth")
    if goal_key == "encoder_sparsity" and not recipe.decoder_layers:
        raise SettingError("--nash-encoder-sparsity says nothing of the decoder. Add --nash-decoder-layers=N.")
    if recipe.even_heads and recipe.learns_masks(effort):
        raise SettingError("Learned masks choose their own heads. Leave out --nash-heads=even; an export pads them.")
    return tuple(replace(recipe, goal=goal) for goal in _goals(goal_key, raw.text(goal_key) or "0.6"))


def _goal_and_method(raw: RawOptions) -> tuple[str, str]:
    """The key that says how far to prune, and the method. The command line sets aside what clashes in the ini file."""
    asked, in_ini = list(filter(raw.on_command_line, GOALS)), list(filter(raw.text, GOALS))
    if asked:
        raw.refuse(asked[1:], f"{flag(asked[0])} sets the sparsity")
    elif len(in_ini) > 1:
        raise SettingError(f"The ini file sets both nash_{in_ini[1]} and nash_{in_ini[0]}. Leave one of them out.")
    key = next(iter(asked or in_ini), "sparsity")
    only, method = GOALS[key], raw.text("method")
    if only and asked and not raw.on_command_line("method"):
        method = None
    method = method or only or "nash"
    if only and method != only:
        wanted = key.replace("_", " ")
        raise SettingError(f"The {method} method takes no {wanted}. Give --nash-method={only}, or a sparsity.")
    return key, method


def _goals(key: str, text: str) -> list[Goal]:
    if key == "target_speedup":
        return [Goal(speedup=speedup) for speedup in parse_speedups(text)]
    if key == "encoder_sparsity":
        return [Goal(encoder=sparsity) for sparsity in parse_sparsities(text, flag(key))]
    return list(map(Goal, parse_sparsities(text)))
