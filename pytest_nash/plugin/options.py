"""Command-line options and ini keys."""

from collections.abc import Collection

import pytest

from pytest_nash.core.hooks import Registry
from pytest_nash.core.options import RawOptions, flag, resolve
from pytest_nash.core.settings import Settings

OPTIONS = {
    "model": ("NAME_OR_DIR", "the dense model: T5, T5 v1.1, Flan-T5 or BART"),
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
STRICT_HELP = (
    "fail on a missing baseline, data set or metric, on a likely regression, and if quality or speed is left "
    "undecided (default: when CI is set)"
)
INI_TYPE = str | int | float | bool  # TOML has types of its own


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


def names_model(config: pytest.Config) -> bool:
    """Whether this very run asks for a model. One in the ini file, even in `addopts`, may be there for other runs."""

    def mentioned(args: Collection[str]) -> bool:
        return any(str(arg).partition("=")[0] in (flag("model"), flag("candidate")) for arg in args)

    given_at_all = bool(config.option.nash_model or config.option.nash_candidate)
    return mentioned(config.invocation_params.args) or (given_at_all and not mentioned(config.getini("addopts")))


def checked(config: pytest.Config) -> Settings | None:
    """Refuse bad options at once. A run that has none of ours is left alone."""
    asked = given(config)
    return settings(config) if any(asked.text(key) for key in (*OPTIONS, "strict") if key != "webhook") else None


def given(config: pytest.Config) -> RawOptions:
    arguments = {key: config.getoption(f"nash_{key}") for key in (*OPTIONS, "strict", "update")}
    ini = {key: config.getini(f"nash_{key}") for key in (*OPTIONS, "strict")}
    return RawOptions(arguments, config.invocation_params.dir, config.rootpath, ini, config.inipath)


def settings(config: pytest.Config) -> Settings:
    return resolve(given(config), Registry(config.hook))
