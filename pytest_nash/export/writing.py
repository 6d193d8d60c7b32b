"""`nash export`: the very model that a run gated, with its card."""

from dataclasses import replace
from pathlib import Path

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
    """Returns what the user should know of this form."""
    loaded = _load(replace(gated, folder=moved_to or gated.folder))
    execution = gated.described[0][1]["execution"] if gated.described else {}
    as_gated = form == "ctranslate2" and execution.get("runtime") == form
    dtype = execution.get("dtype", "float32") if as_gated else "float32"
    stored = (result["baseline"] for result in gated.results)
    if dtype == "int8" and any(each and "revision" not in each["content"] for each in stored):
        raise NashError("That run gated an earlier release's int8, which is no longer written. Run the gate again.")
    decodings = {Decoding.from_json(model["generation"]) for _, model in gated.described}
    generation = usage.generate_arguments(decodings.pop()) if len(decodings) == 1 else {}
    with new_folder(out) as draft:
        notes = _notes(gated, form, formats.WRITERS[form](loaded, draft, dtype, generation), execution, dtype)
        loading = usage.Loading(form, loaded.tokenizer, loaded.model.generation_config)
        (draft / "README.md").write_text(card.card(run, gated, loading, notes), encoding="utf-8")
    return notes


def _load(gated: GatedModel) -> Checkpoint:
    if not gated.folder.is_dir():
        raise NashError(
            f"The gated model is not in {gated.folder}. Export where the run's cache is, or copy that folder "
            "from there and give it as --model."
        )
    loaded = checkpoint.load(hub.locate(str(gated.folder), Network()))
    if gated.fingerprint not in (None, loaded.fingerprint()):
        raise NashError(f"{gated.folder} is not the model that this run gated. Run the gate again, and export that.")
    return loaded


def _notes(gated: GatedModel, form: str, written: formats.Written, execution: dict[str, str], dtype: str) -> list[str]:
    notes = [f"The weights are in {dtype}."]
    if written.held > written.kept:
        remedy = {"ctranslate2": "--nash-heads=even avoids that", "transformers": "The other formats pad less"}[form]
        notes.append(
            f"This format needs even shapes, so zeros take its attention and FFN weights from {written.kept:,} to "
            f"{written.held:,} (+{written.held / max(1, written.kept) - 1:.0%}), which costs time and memory. {remedy}."
        )
    runtime = execution.get("runtime", "transformers")
    if (form == "ctranslate2") != (runtime == "ctranslate2") or (form == "transformers" and len(notes) > 1):
        how = "gate this folder with --nash-candidate" if form != "ctranslate2" else "use --nash-runtime=ctranslate2"
        notes.append(f"The results are of the unexported model under the {runtime} runtime. To time this form, {how}.")
    if (gated_in := execution.get("dtype", "float32")) != dtype:
        notes.append(f"It was gated in {gated_in}.")
    if "products" in execution:
        notes.append("It was gated with TF32 products.")
    if "projection" in execution:
        notes.append("It was gated with a shortlist, which no export has, so its speedup is lower.")
    if undecided := sorted({result["verdict"] for result in gated.results} - {"pass"}):
        notes.append(f"Not every gate passed: some verdicts are {' or '.join(undecided)}.")
    return notes
