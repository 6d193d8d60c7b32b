"""A CTranslate2 folder, from `nash export` or from that library's converter: a model of text."""

import hashlib
import json
import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from transformers import GenerationConfig

from pytest_nash.backends.ctranslate2.engine import Engines, search_settings
from pytest_nash.backends.ctranslate2.runtime import check
from pytest_nash.backends.ctranslate2.tuning import Tuning, allows_map
from pytest_nash.backends.ctranslate2.whisper import ConvertedWhisper
from pytest_nash.backends.transformers import chat_template
from pytest_nash.backends.transformers.token_model import TokenModel, Tokens
from pytest_nash.backends.transformers.tokenizing import (
    ENDS_CORRECTION,
    ModelTokenizer,
    end_tokens_or_default,
    more_end_tokens,
)
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, SettingError, first_line
from pytest_nash.core.model import Input, Model, ModelInfo, ModelSpec, Workload
from pytest_nash.loading import folders, pretrained, safety, special_tokens

ENGINES = {"TransformerSpec": "Translator", "TransformerDecoderSpec": "Generator"}
AGAIN = "Convert the model again."
OVERFLOW = "A T5 overflows there: convert it to bfloat16, or with `nash export`."
MAP_BREAKS = (
    "with a vocabulary map, CTranslate2 forces or bans the wrong tokens from this model's second call on. "
    "Set `vocabulary_map` to false in its config.json, and deploy it without `use_vmap`."
)


def load(spec: ModelSpec, folder: Path, tokenizer_folder: Path, device: str) -> Model:
    """It runs in the precision that it holds, unless another is asked for this very model."""
    if ("runtime" in spec.asked and spec.execution.runtime != "ctranslate2") or spec.execution.projection != "full":
        raise SettingError(f"{spec} is a CTranslate2 folder, so leave out {spec.option('runtime')} and any shortlist.")
    check(torch.device(device), dtype := spec.execution.dtype if "dtype" in spec.asked else "default")
    try:
        kind, shapes = _read_header(folder / folders.CONVERTED_WEIGHTS)
        if kind == "WhisperSpec":
            return ConvertedWhisper(folder, tokenizer_folder, dtype, torch.device(device), shapes)
        return ConvertedModel(folder, tokenizer_folder, dtype, torch.device(device), kind, shapes)
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        raise NashError(f"Cannot load the CTranslate2 model in {folder} ({first_line(error)}). {AGAIN}") from None


class ConvertedModel(TokenModel):
    def __init__(
        self,
        folder: Path,
        tokenizer_folder: Path,
        dtype: str,
        device: torch.device,
        kind: str,
        shapes: dict[str, list[int]],
    ) -> None:
        if kind not in ENGINES:
            raise NashError(f"{folder} holds a {kind}, which writes no text from text. {pretrained.OTHER_WAYS}.")
        self._continues = ENGINES[kind] == "Generator"
        self._engines = Engines(ENGINES[kind], folder, dtype, device)
        tokenizer = pretrained.load_tokenizer(tokenizer_folder)
        special = folders.generation_config(tokenizer_folder)
        self._vocabulary = _vocabulary(folder, tokenizer)
        self._has_map = Tuning.of(folder).vocabulary_map
        ends = end_tokens_or_default(special.get("eos_token_id"), tokenizer)
        if self._continues:
            ends += more_end_tokens(ends, self._named_ends(folder, tokenizer, special), len(self._vocabulary))
        text = ModelTokenizer(tokenizer, ends, self._continues, _kept(special, tokenizer, len(self._vocabulary)))
        self._positions = shapes.get("decoder/position_encodings/encodings", [None])[0]
        precision = self._engines.precision
        info = ModelInfo(
            family=str(safety.read_config(folder / folders.CONFIG).get(folders.FAMILY_KEY) or _family(shapes)),
            fingerprint=folders.fingerprint([folder], tokenizer_folder),
            libraries=("ctranslate2", "transformers", "tokenizers"),
            max_input_tokens=self._positions,
            max_total_tokens=self._positions - text.template_tokens if self._positions and self._continues else None,
            variation={"precision": precision, **_map_hash(folder)},
            precision=precision,
            runtime="ctranslate2",
            corrections=(ENDS_CORRECTION,) if self._continues and len(ends) > 1 else (),
        )
        super().__init__(text, info, device.type)

    def write(
        self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = (), fixed_length: bool = False
    ) -> list[Tokens]:
        """The library samples, but takes no seed for a row."""
        steps = min(decoding.max_new_tokens, (self._positions or 2**31) - 1)
        least, rows = steps if fixed_length else min(steps, decoding.min_new_tokens), list(map(self._spelled, prompts))
        settings = search_settings(decoding) | {"end_token": self.tokenizer.ends, "return_end_token": True}
        if self._continues:
            settings |= {"max_length": steps, "min_length": least, "include_prompt_in_result": False}
            return self._continuations(rows, settings)
        if self._has_map and not allows_map(self.tokenizer.special, decoding):
            raise NashError(MAP_BREAKS)
        spell = self.tokenizer.tokenizer.convert_ids_to_tokens
        settings |= special_tokens.for_ctranslate2(self.tokenizer.special, decoding, spell, len(rows))
        settings |= {"max_input_length": 0, "max_decoding_length": steps, "min_decoding_length": least}
        results = self._engines.current.write(rows, **settings)
        return [[self._vocabulary[token] for token in result.hypotheses[0]] for result in results]

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        score = self._engines.current.score
        if self._continues:
            found = self._scores_after(prompts, targets)
        else:
            special = self.tokenizer.special
            start = [special_tokens.opening(special, decoding).start] * special_tokens.language_starts(special)
            results = score(list(map(self._spelled, prompts)), [self._spelled(start + text) for text in targets])
            found = [sum(result.log_probs[:-1]) for result in results]  # it adds an end token of its own
        if not math.isfinite(sum(found)):
            remedy = OVERFLOW if str(self.info.precision).split("_")[-1] == "float16" else AGAIN
            raise NashError(f"the CTranslate2 model gave non-finite logits in {self.info.precision}. {remedy}")
        return found

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        fixed = replace(decoding, max_new_tokens=min(steps, decoding.max_new_tokens))
        with self._engines.current.loaded_anew() as peak:
            (run := partial(self.write, self.prompts(inputs, decoding), fixed, fixed_length=True))()
        return Workload(run, peak())

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        found = super().corrections(inputs, decoding)
        if self._continues and min(map(len, self.prompts(inputs, decoding))) == 1:
            found.append("a prompt of one token no longer puts other rows' prompts into their outputs")
        return found

    def _named_ends(self, folder: Path, tokenizer: Any, special: dict[str, Any]) -> list[int | None]:
        """The converter names one end token, and leaves the generation config with the others behind."""
        named = [self._vocabulary.get(safety.read_config(folder / folders.CONFIG).get("eos_token", ""))]
        if tokenizer.chat_template:
            named.append(tokenizer.eos_token_id)
        if tokenizer.chat_template and not special.get("eos_token_id"):
            named.append(chat_template.reply(tokenizer).end)
        return named

    def _continuations(self, rows: Sequence[list[str]], settings: dict[str, Any]) -> list[Tokens]:
        """Rows of one token go apart, as beside one of those the library returns the other prompts as output."""
        written: dict[int, Tokens] = {}
        for is_short in (False, True):
            places = [place for place, row in enumerate(rows) if (len(row) == 1) == is_short]
            results = self._engines.current.write([rows[place] for place in places], **settings) if places else []
            written |= {place: result.sequences_ids[0] for place, result in zip(places, results, strict=True)}
        return [written[place] for place in range(len(rows))]

    def _scores_after(self, prompts: Sequence[Tokens], targets: Sequence[Tokens]) -> list[float]:
        """Any end token will do for a target's end, as under transformers."""
        ends = self.tokenizer.ends
        ways = [[[*text[:-1], end] for end in ends] if text[-1] in ends else [text] for text in targets]
        rows = [self._spelled(prompt + text) for prompt, texts in zip(prompts, ways, strict=True) for text in texts]
        results = iter(self._engines.current.score(rows))
        sums = ([sum(next(results).log_probs[-len(text) :]) for text in texts] for texts in ways)
        return [float(np.logaddexp.reduce(each)) for each in sums]

    def _spelled(self, tokens: Tokens) -> list[str]:
        return list(self.tokenizer.tokenizer.convert_ids_to_tokens(tokens))


def _kept(stored: dict[str, Any], tokenizer: Any, size: int) -> Any:
    """Of a generation config. The library's converter drops Marian's last token, which that config bans."""
    kept = {name: stored.get(name) for name in special_tokens.SPECIAL_TOKENS} | special_tokens.of_languages(tokenizer)
    bans = [run for run in stored.get("bad_words_ids") or () if max(run) < size]
    return GenerationConfig(**kept, bad_words_ids=bans, suppress_tokens=stored.get("suppress_tokens"))


def _map_hash(folder: Path) -> dict[str, str]:
    if not Tuning.of(folder).vocabulary_map:
        return {}
    return {"vocabulary_map": hashlib.sha256((folder / folders.VOCABULARY_MAP).read_bytes()).hexdigest()[:12]}


def _read_header(file: Path) -> tuple[str, dict[str, list[int]]]:
    """The kind of model, and each variable's shape. The library tells neither."""

    def number(content: BinaryIO, code: str) -> int:
        return int(struct.unpack(code, content.read(struct.calcsize(code)))[0])

    def name(content: BinaryIO) -> str:
        return content.read(number(content, "<H"))[:-1].decode()

    with file.open("rb") as content:
        _, kind, _, shapes = number(content, "<I"), name(content), number(content, "<I"), {}
        for _ in range(number(content, "<I")):
            variable = name(content)
            shapes[variable] = [number(content, "<I") for _ in range(number(content, "<B"))]
            content.seek(1, 1)  # its type
            content.seek(number(content, "<I"), 1)
        for _ in range(number(content, "<I")):
            alias = name(content)
            shapes[alias] = shapes.get(name(content), [])
    return kind, shapes


def _family(shapes: dict[str, list[int]]) -> str:
    """So that it gets the prompts of the checkpoint that it was made from."""
    if "encoder/layer_0/self_attention/relative_attention_bias" in shapes:
        return "flan-t5" if "encoder/layer_0/ffn/linear_0_noact/weight" in shapes else "t5"
    normed_first = "encoder/layernorm_embedding/gamma" in shapes
    return "bart" if normed_first and "encoder/layer_norm/gamma" not in shapes else "default"


def _vocabulary(folder: Path, tokenizer: Any) -> dict[str, int]:
    """The id of each token that the model writes. It reads what it does not know as unknown, and says nothing."""
    files = (file for name in ("target_", "shared_", "") for file in sorted(folder.glob(f"{name}vocabulary.*")))
    text = (file := next(files)).read_text(encoding="utf-8")
    tokens = json.loads(text) if file.suffix == ".json" else text.removesuffix("\n").split("\n")
    ids = {token: place for place, token in enumerate(tokens)}
    if odd := [
        token for token, place in tokenizer.get_vocab().items() if place < len(tokens) and tokens[place] != token
    ]:
        raise NashError(
            f"The tokenizer in {tokenizer.name_or_path} does not fit the model in {folder}: "
            f"{len(odd):,} tokens differ. Save the model's tokenizer in that folder."
        )
    return ids
