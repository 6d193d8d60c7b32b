"""The part of a model card that shows how to get the outputs that were gated."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_nash.backends.ctranslate2.tuning import Tuning
from pytest_nash.backends.transformers import chat_template
from pytest_nash.backends.transformers.tokenizing import token_list
from pytest_nash.core.decoding import Decoding
from pytest_nash.loading import special_tokens
from pytest_nash.report import markdown

USAGE = {
    "nash": """\
import pytest_nash

model, tokenizer = pytest_nash.load(folder)
{language}inputs = tokenizer(text, truncation=True, max_length={max_input_tokens}, return_tensors="pt")
tokens = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, {arguments})[0]""",
    "transformers": """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder{dtype}), AutoTokenizer.from_pretrained(folder)
{language}inputs = tokenizer(text, truncation=True, max_length={max_input_tokens}, return_tensors="pt")
tokens = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, {arguments})[0]""",
    "ctranslate2": """\
from ctranslate2 import Translator
from transformers import AutoTokenizer

model, tokenizer = Translator(folder{threads}), AutoTokenizer.from_pretrained(f"{{folder}}/tokenizer")
{language}inputs = tokenizer.encode(text, truncation=True, max_length={max_input_tokens})
[result] = model.translate_batch([tokenizer.convert_ids_to_tokens(inputs)], {arguments})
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
WHISPER_USAGE = {
    "nash": """\
import pytest_nash
from transformers import WhisperFeatureExtractor

(model, tokenizer), extractor = pytest_nash.load(folder), WhisperFeatureExtractor.from_pretrained(folder)
features = extractor(audio, sampling_rate=16000, return_tensors="pt").input_features
tokens = model.generate(features, {arguments})[0]""",
    "transformers": """\
from transformers import AutoModelForSpeechSeq2Seq, AutoTokenizer, WhisperFeatureExtractor

model, tokenizer = AutoModelForSpeechSeq2Seq.from_pretrained(folder{dtype}), AutoTokenizer.from_pretrained(folder)
extractor = WhisperFeatureExtractor.from_pretrained(folder)
features = extractor(audio, sampling_rate=16000, return_tensors="pt").input_features
tokens = model.generate(features.to(model.dtype), {arguments})[0]""",
    "ctranslate2": """\
from ctranslate2 import StorageView, models
from transformers import PreTrainedTokenizerFast, WhisperFeatureExtractor

model, tokenizer = models.Whisper(folder), PreTrainedTokenizerFast(tokenizer_file=f"{{folder}}/tokenizer.json")
extractor = WhisperFeatureExtractor.from_pretrained(folder)
features = extractor(audio, sampling_rate=16000, return_tensors="np").input_features
tokens = model.generate(StorageView.from_array(features), {arguments})[0].sequences_ids[0]""",
}
AUDIO = "`audio` is a float32 array of one channel at 16 kHz, and fits one window. The gate split longer ones"
CHAT = (
    'tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False)'
)
LAST_LINE = "output = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()"


@dataclass(frozen=True)
class Loading:
    """What a folder's code depends on."""

    form: str  # nash, transformers or ctranslate2
    tokenizer: Any
    special: Any  # its generation config
    dtype: str | None = None  # for transformers, if it matters
    decoder_only: bool = False
    has_chat_template: bool = False
    ends: Sequence[int] = ()  # a decoder-only model's end tokens
    tuning: Tuning = field(default_factory=Tuning)
    threads: int = 1  # that it was timed with


def generate_arguments(decoding: Decoding) -> dict[str, Any]:
    arguments: dict[str, Any] = {"max_new_tokens": decoding.max_new_tokens}
    arguments |= {"min_new_tokens": decoding.min_new_tokens} if decoding.min_new_tokens else {}
    if decoding.num_beams > 1:
        arguments |= {"num_beams": decoding.num_beams, "length_penalty": decoding.length_penalty}
    return arguments | ({"no_repeat_ngram_size": size} if (size := decoding.no_repeat_ngram_size) else {})


def _arguments(loading: Loading, decoding: Decoding) -> dict[str, Any]:
    opening = special_tokens.opening(loading.special, decoding)
    if loading.form != "ctranslate2":
        return generate_arguments(decoding) | dict(opening.settings)
    length = "length" if loading.decoder_only else "decoding_length"
    names = {"max_new_tokens": f"max_{length}", "min_new_tokens": f"min_{length}", "num_beams": "beam_size"}
    arguments: dict[str, Any] = {"beam_size": 1, f"min_{length}": 0}
    if opening.prompt:
        steps = special_tokens.whisper_max_length(opening, decoding.max_new_tokens)
        prompts = [[opening.start, *opening.forced]]
        arguments, decoding = {"prompts": prompts, "beam_size": 1}, replace(decoding, max_new_tokens=steps)
        names["max_new_tokens"] = "max_length"
    elif loading.decoder_only:
        arguments |= {"include_prompt_in_result": False, "end_token": list(loading.ends)}
    else:
        arguments |= {"max_input_length": 0, **loading.tuning.decoding}
        ends = token_list(loading.special.eos_token_id)
        if len(ends) > 1:
            arguments["end_token"] = ends
        arguments |= special_tokens.for_ctranslate2(loading.special, decoding, loading.tokenizer.convert_ids_to_tokens)
    return arguments | {names.get(key, key): value for key, value in generate_arguments(decoding).items()}


def section(title: str, loading: Loading, prompt: str, decoding: Decoding, choices: Sequence[str]) -> list[str]:
    """Its lines, for one suite and strategy."""
    threads = loading.tuning.threads(loading.threads) if loading.tuning.split_batches else {}
    takes_audio = bool(special_tokens.prompt_length(loading.special))
    source = special_tokens.source_language(loading.special, decoding.source_language)
    given = AUDIO if takes_audio else f"`text` follows the prompt {json.dumps(prompt, ensure_ascii=False)}"
    code = (WHISPER_USAGE if takes_audio else DECODER_ONLY_USAGE if loading.decoder_only else USAGE)[
        loading.form
    ].format(
        language=f"tokenizer.src_lang = {source!r}\n" if source else "",
        max_input_tokens=decoding.max_input_tokens,
        arguments=", ".join(f"{key}={value!r}" for key, value in _arguments(loading, decoding).items()),
        dtype=f', dtype="{loading.dtype}"' if loading.dtype else "",
        threads="".join(f", {key}={count}" for key, count in threads.items()),
        prompt=CHAT if loading.has_chat_template and decoding.chat else "tokenizer.encode(text)",
    )
    lines = [
        f"\n## Use, as in {markdown.escape(title)}\n\n```python",
        f"# `folder` is this one. {given}.",
        code,
        f"{LAST_LINE}\n```",
    ]
    if takes_audio and loading.form == "ctranslate2":
        lines.append("\n`faster_whisper.WhisperModel(folder)` loads it too, and has decoding settings of its own.")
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
    if loading.has_chat_template and decoding.chat and chat_template.reads_date(loading.tokenizer):
        lines.append(f"\nIts chat template reads today's date, which the gate fixed at {chat_template.DATE:%Y-%m-%d}.")
    if decoding.stop:
        lines.append(f"\nThe gate cut each output before {markdown.escape(json.dumps(decoding.stop))}.")
    if choices:
        lines.append(
            f"\nThe gate generated nothing here: it took the likeliest of {markdown.escape(', '.join(choices))}."
        )
    return lines
