"""Find the secrets in the command lines that stored baselines and results hold, so that messages mask them."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from pytest_nash.core import secrets
from pytest_nash.core.model import PREFIXED, SERVER
from pytest_nash.core.results import ResultRow
from pytest_nash.core.text import slug

MODEL_KEYS = ("path", "candidate_path")  # the keys of a provenance that name a model


def remember_baseline(content: Mapping[str, Any], model_folder: str) -> bool:
    """Mask a baseline's secrets from now on, and return whether it has any.

    `model_folder` is named after the command line, so any part of a secret in that name is masked too.
    """
    models = [content["provenance"].get(key) for key in MODEL_KEYS]
    return _remember(models, model_folder)


def remember_result(row: ResultRow) -> None:
    """Mask the secrets of a row of `results.json` from now on."""
    models = _models_in(row)
    _remember(models, row["variant"])
    if row["baseline"]:
        # Search the folder's name too. In the variant, more text follows the shortened model name, and may by
        # chance continue the secret. The part found there would then be too long to mask the folder's name.
        folder = row["baseline"]["file"].partition("/")[0]
        _remember(models, folder)


def _models_in(row: ResultRow) -> list[object]:
    """Return every value in a result that may be a model's location."""
    models: list[object] = []
    if "model" in row:
        models.append(row["model"].get("dense"))
    provenance = row["baseline"]["content"].get("provenance") if row["baseline"] else None
    for key in MODEL_KEYS:
        models += row.get("changed", {}).get(key, [])
        if isinstance(provenance, dict):
            models.append(provenance.get(key))
    if row["verdict"] == "error":  # an error names its program only in its message
        first_line = row["message"].partition("\n")[0]
        _, _, program = first_line.partition(" the program ")
        models.append(program)
    return models


def _remember(models: list[object], name: str) -> bool:
    """Mask the secrets in the models' command lines, and the parts of them in `name`. Return whether there are any."""
    values = []
    for model in models:
        match = PREFIXED.fullmatch(model) if isinstance(model, str) else None
        if match is None:
            continue
        backend = match[1]
        location = match[2]
        if backend != SERVER:
            values += secrets.remember_command(location)
    for value in values:
        for word in value.split():
            secrets.remember(_part_in(name, word))
    return bool(values)


def _part_in(name: str, secret: str) -> str:
    """Return the part of a secret that appears in a name, or "" if none does.

    A name keeps only the text after the last slash, made safe for a path and perhaps cut short.
    """
    part = slug(PurePosixPath(secret).name)
    while part not in name:
        part = part[:-1]
    return part
