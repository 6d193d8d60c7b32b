"""Two ways to run a CTranslate2 folder faster. The library leaves both to its caller, so the folder's config asks."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.loading import safety, special_tokens
from pytest_nash.loading.folders import CONFIG, VOCABULARY_MAP, update_config

KEY = "pytest_nash"
SPACE_MARKS = "▁Ġ"
FIXED_TOKENS = 4  # the first ones, which every map allows, so that their places never move


@dataclass(frozen=True)
class Tuning:
    split_batches: bool = False  # each CPU thread takes some rows, in place of a part of every product
    vocabulary_map: bool = False  # a step scores only the common tokens, and those of its inputs

    @classmethod
    def of(cls, folder: Path) -> "Tuning":
        asked = safety.read_config(folder / CONFIG).get(KEY, {})
        if not isinstance(asked, dict) or not all(name in vars(cls()) and type(asked[name]) is bool for name in asked):
            raise NashError(f"`{KEY}` in {folder / CONFIG} may only set {' and '.join(vars(cls()))} to true or false.")
        if asked.get("vocabulary_map") and not (folder / VOCABULARY_MAP).is_file():
            raise NashError(
                f"{folder / CONFIG} asks for a vocabulary map, but {VOCABULARY_MAP} is missing. Copy it in."
            )
        return cls(**asked)

    def threads(self, count: int) -> dict[str, int]:
        return {"inter_threads": count, "intra_threads": 1} if self.split_batches else {"intra_threads": count}

    def batching(self, rows: int, threads: int) -> dict[str, Any]:
        return {"max_batch_size": math.ceil(rows / threads)} if self.split_batches else {}

    @property
    def decoding(self) -> dict[str, Any]:
        return {"use_vmap": True} if self.vocabulary_map else {}

    def write(self, folder: Path, common: Sequence[int]) -> None:
        """Into a converted model's folder. A map lets it write the `common` tokens for any input."""
        if self.vocabulary_map:
            tokens = json.loads((folder / "shared_vocabulary.json").read_bytes())
            (folder / VOCABULARY_MAP).write_bytes(_vocabulary_map(tokens, common).encode())
        update_config(folder, {KEY: vars(self)})


def allows_map(special: Any, decoding: Decoding) -> bool:
    """Whether every token that decoding names keeps its place in a mapped output layer.

    CTranslate2 remembers such a token's place from an earlier call, whose inputs allowed other tokens.
    """
    named = special_tokens.for_ctranslate2(special, decoding, str).values()
    ends = special.eos_token_id if isinstance(special.eos_token_id, list) else [special.eos_token_id or 0]
    return max([*ends, *(int(token) for runs in named for run in runs for token in run)]) < FIXED_TOKENS


def _vocabulary_map(tokens: Sequence[str], common: Sequence[int]) -> str:
    """A line has an input's token, a tab, and the tokens that it allows: itself in any case, at any place in a word."""
    spellings = defaultdict(list)
    for token in filter(_fits_a_line, tokens):
        spellings[token.lstrip(SPACE_MARKS).casefold()].append(token)
    rules = {"": list(filter(_fits_a_line, (tokens[number] for number in sorted({*range(FIXED_TOKENS), *common}))))}
    rules |= {token: alike for alike in spellings.values() for token in alike}
    return "".join(f"{token}\t{' '.join(allowed)}\n" for token, allowed in rules.items())


def _fits_a_line(token: str) -> bool:
    return bool(token) and not set(token) & set(" \t\r\n")
