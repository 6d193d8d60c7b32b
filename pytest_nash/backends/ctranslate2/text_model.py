"""A text model in a CTranslate2 folder, from `nash export` or from that library's converter."""

import hashlib
import json
import math
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from transformers import GenerationConfig

from pytest_nash.backends.ctranslate2.engine import Engine, Engines, search_settings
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

ENGINES = {"TransformerSpec": "Translator", "TransformerDecoderSpec": "Generator"}  # the class for each kind of spec
CONVERT_AGAIN = "Convert the model again."
OVERFLOW_REMEDY = "A T5 overflows there: convert it to bfloat16, or with `nash export`."
UNSAFE_MAP_MESSAGE = (
    "with a vocabulary map, CTranslate2 forces or bans the wrong tokens from this model's second call on. "
    "Set `vocabulary_map` to false in its config.json, and deploy it without `use_vmap`."
)


def load(spec: ModelSpec, folder: Path, tokenizer_folder: Path, device: str) -> Model:
    """Load a CTranslate2 folder that holds a text model or a Whisper model.

    The model runs in the precision that the folder holds, unless a precision was set for this model in particular.
    """
    asks_other_runtime = "runtime" in spec.asked and spec.execution.runtime != "ctranslate2"
    if asks_other_runtime or spec.execution.projection != "full":
        raise SettingError(f"{spec} is a CTranslate2 folder, so leave out {spec.option('runtime')} and any shortlist.")
    torch_device = torch.device(device)
    dtype = spec.execution.dtype if "dtype" in spec.asked else "default"
    check(torch_device, dtype)
    try:
        kind, shapes = _read_header(folder / folders.CONVERTED_WEIGHTS)
        if kind == "WhisperSpec":
            return ConvertedWhisper(folder, tokenizer_folder, dtype, torch_device, shapes)
        return ConvertedModel(folder, tokenizer_folder, dtype, torch_device, kind, shapes)
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        cause = first_line(error)
        raise NashError(f"Cannot load the CTranslate2 model in {folder} ({cause}). {CONVERT_AGAIN}") from None


class ConvertedModel(TokenModel):
    """An encoder-decoder or decoder-only text model that CTranslate2 runs.

    `kind` is the name of its spec class, and `shapes` gives the shape of each variable in its folder.
    """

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
        self._is_decoder_only = ENGINES[kind] == "Generator"
        self._engines = Engines(ENGINES[kind], folder, dtype, device)
        tokenizer = pretrained.load_tokenizer(tokenizer_folder)
        stored_generation = folders.generation_config(tokenizer_folder)
        self._vocabulary = _vocabulary(folder, tokenizer)
        self._has_map = Tuning.of(folder).vocabulary_map

        ends = end_tokens_or_default(stored_generation.get("eos_token_id"), tokenizer)
        if self._is_decoder_only:
            named_ends = self._named_ends(folder, tokenizer, stored_generation)
            ends += more_end_tokens(ends, named_ends, len(self._vocabulary))
        special = _generation_config(stored_generation, tokenizer, len(self._vocabulary))
        model_tokenizer = ModelTokenizer(tokenizer, ends, self._is_decoder_only, special)

        position_shape = shapes.get("decoder/position_encodings/encodings")
        self._positions = None if position_shape is None else position_shape[0]
        max_total_tokens = None
        if self._positions and self._is_decoder_only:
            max_total_tokens = self._positions - model_tokenizer.template_tokens

        has_several_turn_ends = self._is_decoder_only and len(ends) > 1
        precision = self._engines.precision
        stated_family = safety.read_config(folder / folders.CONFIG).get(folders.FAMILY_KEY)
        info = ModelInfo(
            family=str(stated_family or _guess_family(shapes)),
            fingerprint=folders.fingerprint([folder], tokenizer_folder),
            libraries=("ctranslate2", "transformers", "tokenizers"),
            max_input_tokens=self._positions,
            max_total_tokens=max_total_tokens,
            variation={"precision": precision, **_map_hash(folder)},
            precision=precision,
            runtime="ctranslate2",
            corrections=(ENDS_CORRECTION,) if has_several_turn_ends else (),
        )
        super().__init__(model_tokenizer, info, device.type)

    def write(
        self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = (), fixed_length: bool = False
    ) -> list[Tokens]:
        """Return each prompt's new tokens. `seeds` is ignored: the library samples, but takes no seed for a row."""
        positions = self._positions or 2**31  # without a table of positions, there is no limit
        max_steps = min(decoding.max_new_tokens, positions - 1)
        min_steps = max_steps if fixed_length else min(max_steps, decoding.min_new_tokens)
        rows = [self._as_strings(prompt) for prompt in prompts]
        settings = search_settings(decoding) | {"end_token": self.tokenizer.ends, "return_end_token": True}
        if self._is_decoder_only:
            settings |= {"max_length": max_steps, "min_length": min_steps, "include_prompt_in_result": False}
            return self._continuations(rows, settings)
        if self._has_map and not allows_map(self.tokenizer.special, decoding):
            raise NashError(UNSAFE_MAP_MESSAGE)
        spell = self.tokenizer.tokenizer.convert_ids_to_tokens
        settings |= special_tokens.for_ctranslate2(self.tokenizer.special, decoding, spell, len(rows))
        settings |= {"max_input_length": 0, "max_decoding_length": max_steps, "min_decoding_length": min_steps}
        results = self._engines.current.write(rows, **settings)
        return [self._as_ids(result.hypotheses[0]) for result in results]

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        """Return the log-probability of each target, given its prompt. Raise NashError if any is not finite."""
        engine = self._engines.current
        if self._is_decoder_only:
            scores = self._continuation_scores(engine, prompts, targets)
        else:
            scores = self._translation_scores(engine, prompts, targets, decoding)
        if not math.isfinite(sum(scores)):
            float_type = str(self.info.precision).split("_")[-1]  # "int8_float16" computes in float16
            remedy = OVERFLOW_REMEDY if float_type == "float16" else CONVERT_AGAIN
            raise NashError(f"the CTranslate2 model gave non-finite logits in {self.info.precision}. {remedy}")
        return scores

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        fixed_decoding = replace(decoding, max_new_tokens=min(steps, decoding.max_new_tokens))
        with self._engines.current.reload_watching_memory() as peak:
            run = partial(self.write, self.prompts(inputs, decoding), fixed_decoding, fixed_length=True)
            run()
        return Workload(run, peak())

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        corrections = super().corrections(inputs, decoding)
        if self._is_decoder_only:
            shortest = min(len(prompt) for prompt in self.prompts(inputs, decoding))
            if shortest == 1:
                corrections.append("a prompt of one token no longer puts other rows' prompts into their outputs")
        return corrections

    def _named_ends(self, folder: Path, tokenizer: Any, stored_generation: dict[str, Any]) -> list[int | None]:
        """Return the end tokens that the folder's config, the tokenizer and its chat template name.

        The converter names only one end token, and does not copy the generation config that lists the others.
        """
        converted_end = safety.read_config(folder / folders.CONFIG).get("eos_token", "")
        named = [self._vocabulary.get(converted_end)]
        if tokenizer.chat_template:
            named.append(tokenizer.eos_token_id)
            if not stored_generation.get("eos_token_id"):
                named.append(chat_template.reply(tokenizer).end)
        return named

    def _continuations(self, rows: Sequence[list[str]], settings: dict[str, Any]) -> list[Tokens]:
        """Return a decoder-only model's continuation of each row.

        Rows of one token get a separate call. In a batch with such a row, the library returns the other rows'
        prompts as part of their outputs.
        """
        longer_rows = [place for place, row in enumerate(rows) if len(row) != 1]
        one_token_rows = [place for place, row in enumerate(rows) if len(row) == 1]
        outputs_by_place: dict[int, Tokens] = {}
        for places in (longer_rows, one_token_rows):
            if not places:
                continue
            results = self._engines.current.write([rows[place] for place in places], **settings)
            for place, result in zip(places, results, strict=True):
                outputs_by_place[place] = result.sequences_ids[0]
        return [outputs_by_place[place] for place in range(len(rows))]

    def _translation_scores(
        self, engine: Engine, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding
    ) -> list[float]:
        """Return the log-probability that an encoder-decoder gives each target."""
        special = self.tokenizer.special
        opening = special_tokens.opening(special, decoding)
        start = [opening.start] if special_tokens.language_starts(special) else []
        sources = [self._as_strings(prompt) for prompt in prompts]
        texts = [self._as_strings(start + target) for target in targets]
        results = engine.score(sources, texts)
        return [sum(result.log_probs[:-1]) for result in results]  # without the end token that the library adds

    def _continuation_scores(self, engine: Engine, prompts: Sequence[Tokens], targets: Sequence[Tokens]) -> list[float]:
        """Return the log-probability that a decoder-only model gives each target after its prompt.

        As under transformers, a target may close with any end token, so the probabilities of all endings are summed.
        """
        variants_by_target = [self._with_each_end(target) for target in targets]
        rows = []
        for prompt, variants in zip(prompts, variants_by_target, strict=True):
            for variant in variants:
                rows.append(self._as_strings(prompt + variant))
        results = iter(engine.score(rows))
        scores = []
        for variants in variants_by_target:
            log_probabilities = []
            for variant in variants:
                result = next(results)
                after_prompt = result.log_probs[-len(variant) :]
                log_probabilities.append(sum(after_prompt))
            scores.append(float(np.logaddexp.reduce(log_probabilities)))
        return scores

    def _with_each_end(self, target: Tokens) -> list[Tokens]:
        """Return one copy of the target ending in each end token, or just the target if it has no end token."""
        ends = self.tokenizer.ends
        if target[-1] not in ends:
            return [target]
        return [[*target[:-1], end] for end in ends]

    def _as_strings(self, tokens: Tokens) -> list[str]:
        """Turn token ids into the strings that the library takes."""
        return list(self.tokenizer.tokenizer.convert_ids_to_tokens(tokens))

    def _as_ids(self, strings: Sequence[str]) -> Tokens:
        """Turn the strings that the library returns into token ids."""
        return [self._vocabulary[token] for token in strings]


def _generation_config(stored_generation: dict[str, Any], tokenizer: Any, vocabulary_size: int) -> Any:
    """Return a generation config that has only the stored special and banned tokens, and the language tokens.

    Bans beyond the vocabulary are left out: the library's converter drops Marian's last token, which Marian bans.
    """
    tokens = {name: stored_generation.get(name) for name in special_tokens.SPECIAL_TOKENS}
    tokens |= special_tokens.of_languages(tokenizer)
    stored_bans = stored_generation.get("bad_words_ids") or ()
    bans = [sequence for sequence in stored_bans if max(sequence) < vocabulary_size]
    return GenerationConfig(**tokens, bad_words_ids=bans, suppress_tokens=stored_generation.get("suppress_tokens"))


def _map_hash(folder: Path) -> dict[str, str]:
    """Return the entry of `ModelInfo.variation` that identifies the folder's vocabulary map, if it uses one."""
    if not Tuning.of(folder).vocabulary_map:
        return {}
    content = (folder / folders.VOCABULARY_MAP).read_bytes()
    return {"vocabulary_map": hashlib.sha256(content).hexdigest()[:12]}


def _read_header(file: Path) -> tuple[str, dict[str, list[int]]]:
    """Read the kind of model and each variable's shape from a file of weights. The library exposes neither."""
    shapes = {}
    with file.open("rb") as content:
        _read_number(content, "<I")  # the format's version
        kind = _read_name(content)
        _read_number(content, "<I")  # the spec's revision

        variable_count = _read_number(content, "<I")
        for _ in range(variable_count):
            variable = _read_name(content)
            rank = _read_number(content, "<B")
            shapes[variable] = [_read_number(content, "<I") for _ in range(rank)]
            content.seek(1, os.SEEK_CUR)  # past the variable's type
            byte_count = _read_number(content, "<I")
            content.seek(byte_count, os.SEEK_CUR)  # past its values

        alias_count = _read_number(content, "<I")
        for _ in range(alias_count):
            alias = _read_name(content)
            variable = _read_name(content)
            shapes[alias] = shapes.get(variable, [])
    return kind, shapes


def _read_number(content: BinaryIO, code: str) -> int:
    """Read one integer, whose format is a code of the `struct` module."""
    raw = content.read(struct.calcsize(code))
    return int(struct.unpack(code, raw)[0])


def _read_name(content: BinaryIO) -> str:
    """Read a string that has its length before it and a null byte at its end."""
    length = _read_number(content, "<H")
    return content.read(length)[:-1].decode()


def _guess_family(shapes: dict[str, list[int]]) -> str:
    """Guess a model's family from its variables, so that it gets the prompts of the checkpoint it was made from."""
    if "encoder/layer_0/self_attention/relative_attention_bias" in shapes:
        is_gated = "encoder/layer_0/ffn/linear_0_noact/weight" in shapes
        return "flan-t5" if is_gated else "t5"
    has_first_norm = "encoder/layernorm_embedding/gamma" in shapes
    has_final_norm = "encoder/layer_norm/gamma" in shapes
    return "bart" if has_first_norm and not has_final_norm else "default"


def _vocabulary(folder: Path, tokenizer: Any) -> dict[str, int]:
    """Return the id of each token that the model writes. Raise NashError if the tokenizer numbers them differently.

    The library would not report a wrong tokenizer: it reads any token that it does not know as the unknown token.
    """
    file = next(_vocabulary_files(folder), None)
    if file is None:
        raise ValueError("it has no target vocabulary")
    text = file.read_text(encoding="utf-8")
    tokens = json.loads(text) if file.suffix == ".json" else text.removesuffix("\n").split("\n")
    ids = {token: place for place, token in enumerate(tokens)}
    mismatches = []
    for token, place in tokenizer.get_vocab().items():
        if place < len(tokens) and tokens[place] != token:
            mismatches.append(token)
    if mismatches:
        raise NashError(
            f"The tokenizer in {tokenizer.name_or_path} does not fit the model in {folder}: "
            f"{len(mismatches):,} tokens differ. Save the model's tokenizer in that folder."
        )
    return ids


def _vocabulary_files(folder: Path) -> Iterator[Path]:
    """Yield the files that may hold the tokens that the model writes, in order of preference."""
    for prefix in ("target_", "shared_", ""):
        yield from sorted(folder.glob(f"{prefix}vocabulary.*"))
