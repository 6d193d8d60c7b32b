"""Every option, and how the options become `Settings`, for pytest and for the public functions alike."""

import os
from os import PathLike
from typing import TypedDict

from pytest_nash.config.raw_options import RawOptions, flag, parse_data, parse_shard, parse_webhook
from pytest_nash.config.settings import CACHE_SIZE, Settings, default_cache
from pytest_nash.config.variants import resolve_judge, resolve_models
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.environment import CONCURRENCY, TIMEOUT_S
from pytest_nash.core.errors import SettingError
from pytest_nash.core.hooks import Registry
from pytest_nash.core.text import parse_size

StrPath = str | PathLike[str]
# Each KEY is the option `--nash-KEY` and the ini key `nash_KEY`. It maps to the option's metavar and help text.
OPTIONS = {
    "model": (
        "NAME_OR_DIR",
        "a folder, a Hub name, openai:MODEL@URL, command:PROGRAM, recorded:FILE#COLUMN or BACKEND:LOCATION",
    ),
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
    "key_env": ("VARIABLE", "the variable that holds the key of --nash-model's server (default: OPENAI_API_KEY)"),
    "candidate_key_env": ("VARIABLE", "the same for the candidate's server (default: OPENAI_API_KEY)"),
    "judge": ("MODEL", "the model that answers the suites' `judge` questions, named as for --nash-model"),
    "judge_key_env": ("VARIABLE", "the variable that holds the key of the judge's server (default: OPENAI_API_KEY)"),
    "timeout": ("SECONDS", "the longest wait for one answer of a server or a program (default: 120)"),
    "concurrency": ("N", "the most requests that a server gets at once while it is scored (default: 8)"),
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
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Options(TypedDict, total=False):
    """The keyword arguments of `evaluate` and `prune`, as the `--nash-` options of these names."""

    candidate: StrPath
    candidate_dtype: str
    candidate_runtime: str
    key_env: str
    candidate_key_env: str
    judge: StrPath
    judge_key_env: str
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
    """Check the options, and turn them into settings.

    No method or backend is looked up yet, as the `conftest.py` that adds it may not have been loaded.
    """
    effort = raw.choice("effort", EFFORTS)
    model, variants = resolve_models(raw, effort)
    return Settings(
        root=raw.working_folder,
        baselines=raw.folder("baselines") or raw.root / "baselines",
        cache=raw.folder("cache") or default_cache(),
        model=model,
        variants=variants,
        judge=resolve_judge(raw),
        name=raw.text("name"),
        effort=effort,
        device=raw.text("device") or "auto",
        data=parse_data(raw.text("data") or "auto", raw.base("data")),
        limit=raw.count("limit"),
        update=raw.text("update"),
        strict=_is_strict(raw),
        inconclusive=raw.choice("inconclusive", ("warn", "fail")),
        report=raw.folder("report"),
        history_folder=raw.folder("history"),
        cache_size=_cache_size(raw),
        timeout=raw.seconds("timeout") or TIMEOUT_S,
        concurrency=raw.count("concurrency") or CONCURRENCY,
        cache_calls=raw.text("cache_calls"),
        shard=_shard(raw),
        webhook=_webhook(raw),
        registry=registry,
    )


def is_ci() -> bool:
    """Tell whether the variable CI is set. Any text but a word for false counts, such as the CI service's name."""
    ci = os.environ.get("CI", "").lower()
    return BOOLEANS.get(ci, bool(ci))


def _is_strict(raw: RawOptions) -> bool:
    """Tell whether the run is strict. If the option is not set, the environment variable CI decides."""
    strict = (raw.text("strict") or "").lower()
    if not strict:
        return is_ci()
    if strict not in BOOLEANS:
        raise SettingError(f"nash_strict = {strict} in {raw.ini_file}: give true or false.")
    return BOOLEANS[strict]


def _cache_size(raw: RawOptions) -> int:
    size = raw.text("cache_size")
    return parse_size(size, flag("cache_size")) if size else CACHE_SIZE


def _shard(raw: RawOptions) -> tuple[int, int] | None:
    shard = raw.text("shard")
    return parse_shard(shard) if shard else None


def _webhook(raw: RawOptions) -> str | None:
    """Return the webhook's URL from the command line, the variable NASH_WEBHOOK or the ini file, in that order."""
    # `raw.text` is not used, as it refuses an empty value. An unset CI secret is empty, and must not stop the run.
    given = raw.arguments.get("webhook") or os.getenv("NASH_WEBHOOK") or raw.ini.get("webhook", "")
    url = str(given).strip()
    return parse_webhook(url) if url else None
