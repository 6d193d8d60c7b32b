"""The true cause, when a folder's weights are absent, damaged, or not those of its config."""

import re
from pathlib import Path
from typing import Any

from safetensors import safe_open

from pytest_nash.core.errors import NashError
from pytest_nash.loading import folders, safety

IN_A_LAYER = re.compile(r"\.\d+\.")


def check_files(folder: Path) -> None:
    for name in folders.weight_files(folder, "transformers"):
        if (folder / name).exists():
            continue
        if name != folders.WEIGHTS:
            raise NashError(f"{folder} lacks {name}, which its {folders.INDEX} names. Copy or fetch it again.")
        has_pickles = any(any(folder.glob(f"*.{suffix}")) for suffix in ("bin", "pt", "pth", "ckpt"))
        pickled = " Pickled weights are not read." if has_pickles else ""
        raise NashError(folders.other_format(folder) or f"{folder} has no {name}.{pickled} {safety.RESAVE}")


def check_loaded(folder: Path, model: Any, found: dict[str, Any]) -> tuple[str, ...]:
    """transformers fills in what does not fit at random, and goes on. Returns any notices."""
    if mismatched := sorted(found["mismatched_keys"]):
        name, stored, wanted = mismatched[0]
        raise NashError(
            f"{folder} holds {name} as {list(stored)}, but its config.json makes that {list(wanted)}. "
            "The two are not of one model: save it again, or correct the config."
        )
    spare = sorted(found["unexpected_keys"])
    if absent := sorted(found["missing_keys"]) or _absent_head(folder, model):
        if wrapped := next((key for key in spare if key.endswith(f".{absent[0]}")), None):
            prefix = wrapped.removesuffix(absent[0])
            raise NashError(
                f"{folder} holds its weights under '{prefix}', as a wrapper names them. Save the inner model."
            )
        raise NashError(
            f"{folder} lacks {len(absent)} of its config's weights, such as {absent[0]}, which would be made up. "
            "Save the whole model again."
        )
    if unused := list(filter(IN_A_LAYER.search, spare)):
        return (
            f"{len(unused)} stored weight(s) are not used, such as {unused[0]}, as config.json has no place for them",
        )
    return ()


def _absent_head(folder: Path, model: Any) -> list[str]:
    """transformers 5 would put T5's input embedding in its place. Its own configs have the second key."""
    config, stored = safety.read_config(folder / folders.CONFIG), set[str]()
    if config.get("tie_word_embeddings") is not False or "scale_decoder_outputs" in config:
        return []
    for name in folders.weight_files(folder, "transformers"):
        with safe_open(folder / name, "pt") as file:
            stored |= set(file.keys())
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    return ["lm_head.weight"] if is_tied and "lm_head.weight" not in stored else []
