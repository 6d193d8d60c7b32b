"""Errors that give the true cause when a folder's weights are absent, damaged, or do not fit its config."""

import re
from pathlib import Path
from typing import Any

from safetensors import safe_open

from pytest_nash.core.errors import NashError
from pytest_nash.loading import folders, safety

IN_A_LAYER = re.compile(r"\.\d+\.")  # a layer's number, in the name of a weight
PICKLE_SUFFIXES = ("bin", "pt", "pth", "ckpt")


def check_files(folder: Path) -> None:
    """Raise if any of the folder's weight files is missing."""
    for name in folders.weight_files(folder, "transformers"):
        if (folder / name).exists():
            continue
        if name != folders.WEIGHTS:
            raise NashError(f"{folder} lacks {name}, which its {folders.INDEX} names. Copy or fetch it again.")
        has_pickles = any(folders.has_match(folder, f"*.{suffix}") for suffix in PICKLE_SUFFIXES)
        about_pickles = " Pickled weights are not read." if has_pickles else ""
        raise NashError(folders.other_format(folder) or f"{folder} has no {name}.{about_pickles} {safety.RESAVE}")


def check_loaded(folder: Path, model: Any, loading_info: dict[str, Any]) -> tuple[str, ...]:
    """Raise if the stored weights do not fit the config, and return a notice if some are unused.

    transformers would fill a missing or misshapen weight at random, and go on.
    `loading_info` comes from `from_pretrained`.
    """
    mismatched = sorted(loading_info["mismatched_keys"])
    if mismatched:
        name, stored_shape, wanted_shape = mismatched[0]
        raise NashError(
            f"{folder} holds {name} as {list(stored_shape)}, but its config.json makes that {list(wanted_shape)}. "
            "The two are not of one model: save it again, or correct the config."
        )
    unexpected = sorted(loading_info["unexpected_keys"])
    missing = sorted(loading_info["missing_keys"])
    if not missing:
        missing = _missing_head(folder, model)  # transformers does not report this one
    if missing:
        raise _missing_weights_error(folder, missing, unexpected)
    unused = [name for name in unexpected if IN_A_LAYER.search(name)]
    if not unused:
        return ()
    notice = f"{len(unused)} stored weight(s) are not used, such as {unused[0]}, as config.json has no place for them"
    return (notice,)


def _missing_weights_error(folder: Path, missing: list[str], unexpected: list[str]) -> NashError:
    """Return the error for missing weights, which says so if they are only stored under a wrapper's prefix."""
    for name in unexpected:
        if name.endswith(f".{missing[0]}"):
            prefix = name.removesuffix(missing[0])
            return NashError(
                f"{folder} holds its weights under '{prefix}', as a wrapper names them. Save the inner model."
            )
    return NashError(
        f"{folder} lacks {len(missing)} of its config's weights, such as {missing[0]}, which would be made up. "
        "Save the whole model again."
    )


def _missing_head(folder: Path, model: Any) -> list[str]:
    """Return ["lm_head.weight"] if the config unties the output projection but the folder lacks it, or else [].

    transformers 5 would silently use T5's input embedding in its place. A config that transformers 5 wrote, which has
    the key `scale_decoder_outputs`, is not checked.
    """
    config = safety.read_config(folder / folders.CONFIG)
    if config.get("tie_word_embeddings") is not False or "scale_decoder_outputs" in config:
        return []
    stored: set[str] = set()
    for name in folders.weight_files(folder, "transformers"):
        with safe_open(folder / name, "pt") as file:
            stored |= set(file.keys())
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    if is_tied and "lm_head.weight" not in stored:
        return ["lm_head.weight"]
    return []
