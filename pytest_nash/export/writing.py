"""`nash export`: write the exact model that a run gated, with its card."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.export import card, formats, usage
from pytest_nash.export.gated_model import GatedModel
from pytest_nash.loading import hub
from pytest_nash.models import checkpoint
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.report.run import Run
from pytest_nash.store.atomic import new_folder
from pytest_nash.store.network import Network


def export(run: Run, gated: GatedModel, form: str, out: Path, moved_to: Path | None) -> list[str]:
    """Write the gated model and its card to `out`, and return notes on how the export differs from it.

    `moved_to` is the model's folder, if it is no longer where the run had it.
    """
    loaded = _load(replace(gated, folder=moved_to or gated.folder))
    execution = _execution(gated)
    dtype = "float32"
    if form == "ctranslate2" and execution.get("runtime") == "ctranslate2":
        dtype = execution.get("dtype", "float32")
    if dtype == "int8" and _has_baseline_without_revision(gated):
        raise NashError("That run gated an earlier release's int8, which is no longer written. Run the gate again.")

    generation = _shared_generation(gated)
    with new_folder(out) as draft:
        weights = formats.WRITERS[form](loaded, draft, dtype, generation)
        notes = _notes(gated, form, weights, execution, dtype)
        loading = usage.Loading(form, loaded.tokenizer, loaded.model.generation_config)
        (draft / "README.md").write_text(card.card(run, gated, loading, notes), encoding="utf-8")
    return notes


def _execution(gated: GatedModel) -> dict[str, str]:
    """Return the runtime, precision and other settings that the model ran with, as far as the results say."""
    if not gated.descriptions:
        return {}
    _, model = gated.descriptions[0]
    return model["execution"]


def _has_baseline_without_revision(gated: GatedModel) -> bool:
    """Return whether any result has a baseline from a release that did not yet store a revision."""
    baselines = [result["baseline"] for result in gated.results]
    return any(baseline and "revision" not in baseline["content"] for baseline in baselines)


def _shared_generation(gated: GatedModel) -> dict[str, Any]:
    """Return the arguments of `generate` if all suites decode alike, or an empty dict if they differ."""
    decodings = {Decoding.from_json(model["generation"]) for _, model in gated.descriptions}
    if len(decodings) != 1:
        return {}
    return usage.generate_arguments(decodings.pop())


def _load(gated: GatedModel) -> Checkpoint:
    """Load the gated model from its folder. Raise an error if it is gone, or is not the model that was gated."""
    if not gated.folder.is_dir():
        raise NashError(
            f"The gated model is not in {gated.folder}. Export where the run's cache is, or copy that folder "
            "from there and give it as --model."
        )
    loaded = checkpoint.load(hub.locate(str(gated.folder), Network()))
    fingerprint = loaded.fingerprint()
    if gated.fingerprint is not None and gated.fingerprint != fingerprint:
        raise NashError(f"{gated.folder} is not the model that this run gated. Run the gate again, and export that.")
    return loaded


def _notes(
    gated: GatedModel, form: str, weights: formats.WeightCounts, execution: dict[str, str], dtype: str
) -> list[str]:
    """Return the sentences that say how the export differs from the model that was gated."""
    notes = [f"The weights are in {dtype}."]
    is_padded = weights.padded > weights.unpadded
    if is_padded:
        remedies = {"ctranslate2": "--nash-heads=even avoids that", "transformers": "The other formats pad less"}
        growth = weights.padded / max(1, weights.unpadded) - 1
        notes.append(
            f"This format needs even shapes, so zeros take its attention and FFN weights from {weights.unpadded:,} to "
            f"{weights.padded:,} (+{growth:.0%}), which costs time and memory. {remedies[form]}."
        )

    runtime = execution.get("runtime", "transformers")
    changes_runtime = (form == "ctranslate2") != (runtime == "ctranslate2")
    results_are_of_another_form = changes_runtime or (form == "transformers" and is_padded)
    if results_are_of_another_form:
        how = "use --nash-runtime=ctranslate2" if form == "ctranslate2" else "gate this folder with --nash-candidate"
        notes.append(f"The results are of the unexported model under the {runtime} runtime. To time this form, {how}.")

    gated_dtype = execution.get("dtype", "float32")
    if gated_dtype != dtype:
        notes.append(f"It was gated in {gated_dtype}.")
    if "products" in execution:
        notes.append("It was gated with TF32 products.")
    if "projection" in execution:
        notes.append("It was gated with a shortlist, which no export has, so its speedup is lower.")

    other_verdicts = sorted({result["verdict"] for result in gated.results} - {"pass"})
    if other_verdicts:
        notes.append(f"Not every gate passed: some verdicts are {' or '.join(other_verdicts)}.")
    return notes
