"""From the options that were given to settings, for pytest and for the public functions alike."""

import os
from typing import Any

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import SettingError
from pytest_nash.core.extensions import Registry
from pytest_nash.core.given import Given, flag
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
from pytest_nash.core.sizes import parse_size

# The ways to say how far to prune, each with the one method that takes it.
GOALS = {"target_speedup": "adaptive", "encoder_sparsity": "nash", "sparsity": None}
PRUNING = (*GOALS, "method", "decoder_layers", "layer_choice", "heads", "calibrate_on")
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _pruning(given: Given) -> dict[str, Any]:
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


def resolve(given: Given, registry: Registry) -> Settings:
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
