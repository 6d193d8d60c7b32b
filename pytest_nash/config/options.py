"""Every option, and how the options become `Settings`, for pytest and for the public functions alike."""

import os
from dataclasses import replace
from os import PathLike
from typing import TypedDict

from pytest_nash.config.raw_options import (
    RawOptions,
    flag,
    parse_data,
    parse_server,
    parse_shard,
    parse_sparsities,
    parse_speedups,
    parse_webhook,
)
from pytest_nash.config.settings import CACHE_SIZE, Alone, Settings, Variant, default_cache
from pytest_nash.core import secrets
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.environment import CONCURRENCY, TIMEOUT_S
from pytest_nash.core.errors import SettingError
from pytest_nash.core.hooks import Registry
from pytest_nash.core.model import CHECKPOINT, SERVER, Execution, ModelSpec
from pytest_nash.core.recipe import Goal, Recipe
from pytest_nash.core.text import parse_size

StrPath = str | PathLike[str]
# Each is `--nash-KEY` and the ini key `nash_KEY`, with its value's name and its help.
OPTIONS = {
    "model": ("NAME_OR_DIR", "a folder, a Hub name, openai:MODEL@URL, command:PROGRAM or BACKEND:LOCATION"),
    "name": ("NAME", "a stable name for baselines (default: the model's, and the candidate's)"),
    "sparsity": ("S[,S...]", "share of non-embedding weights to remove; a list is a sweep (default: 0.6)"),
    "target_speedup": ("X[,X...]", "prune until the latency table predicts this speedup, in place of a sparsity"),
    "encoder_sparsity": ("S[,S...]", "share of the encoder to remove; with decoder layers, in place of a sparsity"),
    "method": (
        "none|nash|adaptive|cofi",
        "or a hook's method; none prunes nothing (default: nash, or adaptive for a target speedup)",
    ),
    "decoder_layers": ("N", "decoder layers to keep (default: derived from the sparsity)"),
    "layer_choice": ("uniform|lowest|highest", "which decoder layers to keep (default: uniform)"),
    "heads": ("any|even", "even: a stack's attentions keep one number of heads, for CTranslate2 (default: any)"),
    "calibrate_on": ("SUITE[,SUITE...]", "prune one model on these suites together (default: as each suite says)"),
    "effort": ("quick|standard|paper", "rows and steps to spend (default: quick on a CPU, standard on a GPU)"),
    "candidate": ("NAME_OR_DIR", "gate this model against --nash-model, and prune nothing"),
    "candidate_dtype": ("DTYPE", "the second model's precision (default: the first's, or what its folder holds)"),
    "candidate_runtime": ("RUNTIME", "the second model's runtime (default: the first's, or what its folder holds)"),
    "timeout": ("SECONDS", "the longest wait for one answer of a server or a program (default: 120)"),
    "concurrency": ("N", "the most requests that a server gets at once (default: 8)"),
    "cache_calls": ("LABEL", "cache a strategy's calls to a server or a program; change LABEL when that changes"),
    "device": ("DEVICE", "auto, cpu, cuda or cuda:N (default: auto)"),
    "dtype": ("DTYPE", "auto, float32, bfloat16, float16, or int8 under ctranslate2 (default: auto)"),
    "runtime": ("transformers|native|ctranslate2", "what runs the models (default: transformers)"),
    "cuda_graphs": ("on|off", "replay the native runtime's steps as a CUDA graph (default: off)"),
    "tf32": ("on|off", "score and time with TensorFloat-32 products on a GPU (default: off)"),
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
DTYPES = ("auto", "float32", "bfloat16", "float16", "int8")


class Options(TypedDict, total=False):
    """The keyword arguments of `evaluate` and `prune`, as the `--nash-` options of these names."""

    candidate: StrPath
    candidate_dtype: str
    candidate_runtime: str
    timeout: float
    concurrency: int
    cache_calls: str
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
    tf32: str
    projection: str
    data: StrPath
    limit: int
    baselines: StrPath
    cache: StrPath
    cache_size: str
    strict: bool


def resolve(raw: RawOptions, registry: Registry) -> Settings:
    """No method or backend is looked up yet, as the `conftest.py` that adds it may be still to load."""
    effort = raw.choice("effort", EFFORTS)
    model, variants = _models(raw, effort)
    # An unset CI secret arrives as an empty string, and must not stop the gate.
    webhook = str(raw.arguments.get("webhook") or os.getenv("NASH_WEBHOOK") or raw.ini.get("webhook", "")).strip()
    return Settings(
        root=raw.working_folder,
        baselines=raw.folder("baselines") or raw.root / "baselines",
        cache=raw.folder("cache") or default_cache(),
        model=model,
        variants=variants,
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
        timeout=raw.seconds("timeout") or TIMEOUT_S,
        concurrency=raw.count("concurrency") or CONCURRENCY,
        cache_calls=raw.text("cache_calls"),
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


def _models(raw: RawOptions, effort: str | None) -> tuple[ModelSpec | None, tuple[Variant, ...]]:
    """The first model, and what is gated. The command line sets aside what clashes in the ini file."""
    first, second = _executions(raw)
    model, candidate = _spec(raw, "model", replace(first, projection="full")), _spec(raw, "candidate", second)
    alone = raw.text("method") == "none" and (raw.on_command_line("method") or not any(map(raw.on_command_line, GOALS)))
    if candidate and not (alone and raw.on_command_line("method") and not raw.on_command_line("candidate")):
        raw.refuse([key for key in PRUNING if not (alone and key == "method")], "--nash-candidate prunes nothing")
        model, candidate = model and replace(model, role="reference"), replace(candidate, role="candidate")
        return model and replace(model, other=candidate), (replace(candidate, other=model),)
    if alone:
        raw.refuse([key for key in PRUNING if key != "method"], "--nash-method=none prunes nothing")
        raw.refuse(["candidate_dtype", "candidate_runtime"], "Without --nash-candidate there is no second model")
        return model and replace(model, role="alone", execution=first), (Alone(first),)
    for execution, prefix in ((first, "--nash-"), (second, "--nash-candidate-")):
        if execution.dtype == "int8" and execution.runtime != "ctranslate2":
            raise SettingError(f"{prefix}dtype=int8 needs {prefix}runtime=ctranslate2. Add that, or leave it out.")
    return model, _recipes(raw, second, effort)


def _spec(raw: RawOptions, key: str, execution: Execution) -> ModelSpec | None:
    if (text := raw.model(key)) is None:
        return None
    spec, prefix = ModelSpec.parse(text, execution), "candidate_" * (key == "candidate")
    if spec.backend == SERVER:
        parse_server(spec.location)  # before anything can print a password in it
    elif spec.backend != CHECKPOINT:
        secrets.remember_command(spec.location)
    asked = frozenset(name for name in ("dtype", "runtime") if raw.text(prefix + name) not in (None, "auto"))
    return replace(spec, asked=asked, base=raw.base(key))


def _executions(raw: RawOptions) -> tuple[Execution, Execution]:
    dtype, runtime = raw.choice("dtype", DTYPES) or "auto", raw.choice("runtime", RUNTIMES) or "transformers"
    runtimes = runtime, raw.choice("candidate_runtime", RUNTIMES) or runtime
    dtypes = dtype, raw.choice("candidate_dtype", DTYPES) or dtype
    graphs, projection = raw.choice("cuda_graphs", ("on", "off")) == "on", raw.choice("projection", PROJECTIONS)
    if graphs and "native" not in runtimes:
        raise SettingError("--nash-cuda-graphs=on needs --nash-runtime=native. Add that, or leave it out.")
    if projection == "shortlist" and runtimes[1] == "ctranslate2":
        raise SettingError("CTranslate2 has no --nash-projection=shortlist. Leave it out, and try --nash-dtype=int8.")
    tf32 = raw.choice("tf32", ("on", "off")) == "on"
    first, second = (
        Execution(dtype, runtime, graphs and runtime == "native", projection or "full", tf32)
        for dtype, runtime in zip(dtypes, runtimes, strict=True)
    )
    return first, second


def _recipes(raw: RawOptions, execution: Execution, effort: str | None) -> tuple[Recipe, ...]:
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
    if (only or method == "none") and asked and not raw.on_command_line("method"):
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
