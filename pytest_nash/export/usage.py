"""The part of a model card that shows how to get the outputs that were gated."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.models.ctranslate2_tuning import Tuning
from pytest_nash.report import markdown

USAGE = {
    "nash": """\
import pytest_nash

model, tokenizer = pytest_nash.load(folder)
inputs = tokenizer(text, truncation=True, max_length={max_input_tokens}, return_tensors="pt")
tokens = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, {arguments})[0]""",
    "transformers": """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder{dtype}), AutoTokenizer.from_pretrained(folder)
inputs = tokenizer(text, truncation=True, max_length={max_input_tokens}, return_tensors="pt")
tokens = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, {arguments})[0]""",
    "ctranslate2": """\
from ctranslate2 import Translator
from transformers import AutoTokenizer

model, tokenizer = Translator(folder{threads}), AutoTokenizer.from_pretrained(f"{{folder}}/tokenizer")
inputs = tokenizer.convert_ids_to_tokens(tokenizer.encode(text, truncation=True, max_length={max_input_tokens}))
[result] = model.translate_batch([inputs], {arguments})
tokens = tokenizer.convert_tokens_to_ids(result.hypotheses[0])""",
}
DECODER_ONLY_USAGE = {
    "transformers": """\
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

model, tokenizer = AutoModelForCausalLM.from_pretrained(folder{dtype}), AutoTokenizer.from_pretrained(folder)
inputs = torch.tensor([{prompt}])
tokens = model.generate(inputs, attention_mask=torch.ones_like(inputs), {arguments})[0, inputs.shape[1] :]""",
    "ctranslate2": """\
from ctranslate2 import Generator
from transformers import AutoTokenizer

model, tokenizer = Generator(folder{threads}), AutoTokenizer.from_pretrained(f"{{folder}}/tokenizer")
inputs = tokenizer.convert_ids_to_tokens({prompt})
tokens = model.generate_batch([inputs], {arguments})[0].sequences_ids[0]""",
}
CHAT = (
    'tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False)'
)
LAST_LINE = "output = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()"


@dataclass(frozen=True)
class Loading:
    """What a folder's code depends on."""

    form: str  # nash, transformers or ctranslate2
    first_token: str | None = None  # that the model must write first, as BART must
    dtype: str | None = None  # for transformers, if it matters
    decoder_only: bool = False
    has_chat_template: bool = False
    ends: Sequence[int] = ()  # a decoder-only model's end tokens
    tuning: Tuning = field(default_factory=Tuning)
    threads: int = 1  # that it was timed with


def first_token(model: Any, tokenizer: Any) -> str | None:
    first = model.generation_config.forced_bos_token_id
    return None if first is None else str(tokenizer.convert_ids_to_tokens(first))


def generate_arguments(decoding: Decoding) -> dict[str, Any]:
    arguments: dict[str, Any] = {"max_new_tokens": decoding.max_new_tokens}
    arguments |= {"min_new_tokens": decoding.min_new_tokens} if decoding.min_new_tokens else {}
    if decoding.num_beams > 1:
        arguments |= {"num_beams": decoding.num_beams, "length_penalty": decoding.length_penalty}
    return arguments | ({"no_repeat_ngram_size": size} if (size := decoding.no_repeat_ngram_size) else {})


def _arguments(loading: Loading, decoding: Decoding) -> dict[str, Any]:
    if loading.form != "ctranslate2":
        return generate_arguments(decoding)
    length = "length" if loading.decoder_only else "decoding_length"
    names = {"max_new_tokens": f"max_{length}", "min_new_tokens": f"min_{length}", "num_beams": "beam_size"}
    arguments: dict[str, Any] = {"beam_size": 1, f"min_{length}": 0}
    if loading.decoder_only:
        arguments |= {"include_prompt_in_result": False, "end_token": list(loading.ends)}
    else:
        arguments |= {"max_input_length": 0, **loading.tuning.decoding}
    arguments |= {names.get(key, key): value for key, value in generate_arguments(decoding).items()}
    return arguments | ({"target_prefix": [[loading.first_token]]} if loading.first_token else {})


def section(title: str, loading: Loading, prompt: str, decoding: Decoding, choices: Sequence[str]) -> list[str]:
    """Its lines, for one suite and strategy."""
    threads = loading.tuning.threads(loading.threads) if loading.tuning.split_batches else {}
    code = (DECODER_ONLY_USAGE if loading.decoder_only else USAGE)[loading.form].format(
        max_input_tokens=decoding.max_input_tokens,
        arguments=", ".join(f"{key}={value!r}" for key, value in _arguments(loading, decoding).items()),
        dtype=f', dtype="{loading.dtype}"' if loading.dtype else "",
        threads="".join(f", {key}={count}" for key, count in threads.items()),
        prompt=CHAT if loading.has_chat_template and decoding.chat else "tokenizer.encode(text)",
    )
    lines = [
        f"\n## Use, as in {markdown.escape(title)}\n\n```python",
        f"# `folder` is this one. `text` follows the prompt {json.dumps(prompt, ensure_ascii=False)}.",
        code,
        f"{LAST_LINE}\n```",
    ]
    if threads:
        lines.append(
            "\nIt was timed with each batch split between the threads: pass the rows for one as `max_batch_size`."
        )
    if loading.tuning.vocabulary_map:
        lines.append(
            "\nWith `use_vmap` it writes only its inputs' tokens and common ones, so it suits this task alone."
        )
    if loading.decoder_only:
        lines.append(f"\nThe gate cut an input of over {decoding.max_input_tokens} tokens in its middle.")
    if decoding.stop:
        lines.append(f"\nThe gate cut each output before {markdown.escape(json.dumps(decoding.stop))}.")
    if choices:
        lines.append(
            f"\nThe gate generated nothing here: it took the likeliest of {markdown.escape(', '.join(choices))}."
        )
    return lines
