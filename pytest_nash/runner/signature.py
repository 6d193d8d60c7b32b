"""An item's identity: the signature that finds its baseline, and the provenance that shows what has changed."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from pytest_nash.config.settings import Alone, Settings, Variant
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.example import Example
from pytest_nash.core.model import CHECKPOINT, Model, ModelSpec
from pytest_nash.core.recipe import Recipe
from pytest_nash.gate import baselines
from pytest_nash.gate.evidence import ItemIdentity
from pytest_nash.inference.cache_keys import versions
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.stored import StoredFiles
from pytest_nash.suite.schema.strategies import Combinatorial

DECODING = {field.name for field in fields(Decoding)}
STRATEGY = {f"strategy_{key}" for key in ("inputs", "embedder", *Combinatorial.model_fields)}
CHAT = {"system", "request"}
VOCABULARY_MAPS = {"vocabulary_map", "candidate_vocabulary_map"}  # these change the text, but not the losses


def stored_files(item: Item, particular: dict[str, Any]) -> StoredFiles:
    """Return an item's signature and baselines. `particular` has the signature's keys for quality or for speed."""
    signature = _without_none(_signature(item) | particular)
    stem = _folder(item.job, item.settings) / _readable_name(item.job, item.settings, item.environment.effort_name)
    return StoredFiles.read(Path(f"{stem}{baselines.place_suffix(signature)}.json"), signature)


def identify(item: Item, files: StoredFiles, examples: Sequence[Example], particular: dict[str, Any]) -> ItemIdentity:
    """Return an item's identity. `particular` has the provenance for quality or for speed; None values are dropped."""
    provenance = _without_none(_provenance(item, examples) | particular)
    return ItemIdentity(item.job.kind, item.job.suite.path, files.signature, provenance, files.file)


def stored_baselines(job: Job, settings: Settings, effort: str) -> list[Path]:
    """Return the files of a job's baselines, for any data source and hardware."""
    return baselines.of_item(_folder(job, settings) / f"{_readable_name(job, settings, effort)}.json")


def _folder(job: Job, settings: Settings) -> Path:
    return settings.baselines / settings.baseline_name / job.suite.name


def _readable_name(job: Job, settings: Settings, effort: str) -> str:
    return f"{job.kind}-{settings.variant_name(job.variant, job.suite.strategy_name)}-{effort}"


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _signature(item: Item) -> dict[str, Any]:
    """Return the keys of the signature that quality and speed items share."""
    job = item.job
    suite = job.suite
    is_pruned_on_sample = job.recipe and any(item.data.is_bundled_sample(other) for other in suite.calibration)
    shared, candidate_only = item.settings.executions(job.variant)
    return {
        "kind": job.kind,
        "strategy": suite.strategy_name,
        **_variant_signature(job.variant),
        "backend": _backend(item.settings.model),
        "effort": item.environment.effort_name,
        **shared,
        **candidate_only,
        "data": "sample" if item.data.is_bundled_sample(suite) else None,
        "calibration": "sample" if is_pruned_on_sample else None,
    }


def _variant_signature(variant: Variant) -> dict[str, Any]:
    if isinstance(variant, Alone):
        return {"method": "none"}
    if not isinstance(variant, Recipe):
        return {"method": "candidate", "candidate_backend": _backend(variant)}
    return {
        "method": variant.method,
        "sparsity": variant.goal.sparsity,
        "target_speedup": variant.goal.speedup,
        "encoder_sparsity": variant.goal.encoder,
        "decoder_layers": variant.decoder_layers,
        "layer_choice": variant.layer_choice,
        "heads": "even" if variant.even_heads else None,
        "calibrate_on": list(variant.calibrate_on) or None,
    }


def _backend(spec: ModelSpec | None) -> str | None:
    """Return a backend's name, unless it is the default. Backends count tokens and are timed in different ways."""
    return spec.backend if spec and spec.backend != CHECKPOINT else None


def _provenance(item: Item, examples: Sequence[Example]) -> dict[str, Any]:
    """Return the keys of the provenance that quality and speed items share."""
    suite = item.job.suite
    variant = item.job.variant
    libraries = item.first.info.libraries

    def of_model(model: Model, spec: ModelSpec | None, prefix: str) -> dict[str, Any]:
        # Baselines of a prunable model, which has a `folder`, leave out a precision that their signature gives.
        is_in_signature = spec and model.info.folder and model.info.precision == spec.execution.precision
        return {
            f"{prefix}precision": None if is_in_signature else model.info.precision,
            f"{prefix}weights": model.info.fingerprint,
            f"{prefix}vocabulary_map": model.info.variation.get("vocabulary_map"),
            f"{prefix}build": model.info.variation.get("build"),
            f"{prefix}path": spec and item.settings.shown_model(spec),
            f"{prefix}prompt": suite.template(model.info.family),
        }

    provenance = of_model(item.first, item.settings.model, "")
    if isinstance(variant, ModelSpec):
        provenance |= of_model(item.source.model(), variant, "candidate_")
        libraries += item.source.model().info.libraries
    elif variant.execution.runtime == "ctranslate2":
        libraries += ("ctranslate2",)
    if suite.strategy_name or suite.prompting.shots or suite.spec.examples or suite.spec.clean:
        provenance["strategy_inputs"] = digest([example.input for example in examples], 12)
    provenance["system"] = suite.spec.system
    provenance["request"] = digest(suite.spec.request, 12) if suite.spec.request else None
    if item.strategy:
        provenance |= item.strategy.provenance
    return provenance | item.source.provenance() | suite.changed_decoding | versions(libraries)
