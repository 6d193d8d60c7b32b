"""Ways to run a CTranslate2 folder faster: split batches, fewer threads and a vocabulary map.

The library leaves these to its caller, so a folder asks for them in its config.json.
"""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.loading import safety, special_tokens
from pytest_nash.loading.folders import CONFIG, VOCABULARY_MAP, update_config

KEY = "pytest_nash"  # the entry of config.json that holds a tuning
SPACE_MARKS = "▁Ġ"  # tokenizers put one of these before a token that starts a word
FIXED_TOKENS = 4  # every map allows the first tokens of the vocabulary, so that their indices never change


@dataclass(frozen=True)
class Tuning:
    """The speed-ups that a folder asks for."""

    split_batches: bool = False  # each CPU thread takes some rows, instead of a part of every matrix product
    vocabulary_map: bool = False  # a decoding step scores only the common tokens and the tokens of its inputs
    max_threads: int = 0  # or 0 for all of them

    @classmethod
    def of(cls, folder: Path) -> "Tuning":
        """Read a folder's tuning from its config. Raise NashError if the tuning is malformed or lacks its map."""
        flags = safety.read_config(folder / CONFIG).get(KEY, {})
        types = {field.name: field.type for field in fields(cls)}
        if not isinstance(flags, dict) or any(type(on) is not types.get(name) or on < 0 for name, on in flags.items()):
            raise NashError(
                f"`{KEY}` in {folder / CONFIG} may only set split_batches and vocabulary_map to true or false, "
                "and max_threads to a count."
            )
        if flags.get("vocabulary_map") and not (folder / VOCABULARY_MAP).is_file():
            raise NashError(
                f"{folder / CONFIG} asks for a vocabulary map, but {VOCABULARY_MAP} is missing. Copy it in."
            )
        return cls(**flags)

    def threads(self, count: int) -> dict[str, int]:
        """Return the arguments that load a model on a machine of `count` threads."""
        count = min(count, self.max_threads or count)
        if self.split_batches:
            return {"inter_threads": count, "intra_threads": 1}
        return {"intra_threads": count}

    def batching(self, rows: int, threads: int) -> dict[str, Any]:
        """Return the arguments that share a call's rows among the threads, if batches are split."""
        threads = min(threads, self.max_threads or threads)
        return {"max_batch_size": math.ceil(rows / threads)} if self.split_batches else {}

    @property
    def decoding(self) -> dict[str, Any]:
        """The arguments that make decoding use the vocabulary map, if there is one."""
        return {"use_vmap": True} if self.vocabulary_map else {}

    def write(self, folder: Path, common: Sequence[int]) -> None:
        """Store this tuning in a converted model's folder. A vocabulary map allows the `common` tokens on any input."""
        if self.vocabulary_map:
            tokens = json.loads((folder / "shared_vocabulary.json").read_bytes())
            (folder / VOCABULARY_MAP).write_bytes(_vocabulary_map(tokens, common).encode())
        update_config(folder, {KEY: {name: value for name, value in vars(self).items() if value}})


def allows_map(special: Any, decoding: Decoding) -> bool:
    """Return whether a vocabulary map is safe to use with this generation config and decoding.

    A map renumbers the tokens for each call, but CTranslate2 remembers the indices of end, forced and banned tokens
    from an earlier call. So all of those must be among the `FIXED_TOKENS`, whose indices never change.
    """
    arguments = special_tokens.for_ctranslate2(special, decoding, str)
    ends = special.eos_token_id
    named_tokens = list(ends) if isinstance(ends, list) else [ends or 0]
    for sequences in arguments.values():  # the forced prefix, and the banned sequences
        for sequence in sequences:
            named_tokens.extend(int(token) for token in sequence)
    return bool(max(named_tokens) < FIXED_TOKENS)


def _vocabulary_map(tokens: Sequence[str], common: Sequence[int]) -> str:
    """Return the text of a vocabulary map.

    Each line has an input's token, a tab, and the tokens that it allows: those that differ from it only in case or in a
    leading space mark. The first line has no input token, and lists the tokens that are always allowed.
    """
    spellings = defaultdict(list)
    for token in tokens:
        if _fits_a_line(token):
            base_form = token.lstrip(SPACE_MARKS).casefold()
            spellings[base_form].append(token)
    always_allowed = [tokens[index] for index in sorted({*range(FIXED_TOKENS), *common})]
    rules = {"": [token for token in always_allowed if _fits_a_line(token)]}
    for variants in spellings.values():
        for token in variants:
            rules[token] = variants
    return "".join(f"{token}\t{' '.join(allowed)}\n" for token, allowed in rules.items())


def _fits_a_line(token: str) -> bool:
    """Return whether a map can hold the token: it must not be empty, or contain one of the map's separators."""
    return bool(token) and set(token).isdisjoint(" \t\r\n")
