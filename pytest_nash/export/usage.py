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

# Templates of the card's code, by form. `_code` fills them in, and each leaves its result in `tokens`.
ENCODER_DECODER_USAGE = {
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
AUDIO_NOTE = "`audio` is a float32 array of one channel at 16 kHz, and fits one window. The gate split longer ones"
CHAT_PROMPT_CODE = (
    'tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False)'
)
LAST_LINE = "output = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()"


@dataclass(frozen=True)
class Loading:
    """The facts about an exported folder that its card's code depends on."""

    form: str  # nash, transformers or ctranslate2
    tokenizer: Any
    special: Any  # the model's generation config
    dtype: str | None = None  # if set, the code passes it to transformers' `from_pretrained`
    decoder_only: bool = False
    has_chat_template: bool = False
    ends: Sequence[int] = ()  # a decoder-only model's end tokens
    tuning: Tuning = field(default_factory=Tuning)
    threads: int = 1  # how many the model was timed with


def generate_arguments(decoding: Decoding) -> dict[str, Any]:
    """Return the decoding settings as arguments of transformers' `generate`, without those that change nothing."""
    arguments: dict[str, Any] = {"max_new_tokens": decoding.max_new_tokens}
    if decoding.min_new_tokens:
        arguments["min_new_tokens"] = decoding.min_new_tokens
    if decoding.num_beams > 1:
        arguments["num_beams"] = decoding.num_beams
        arguments["length_penalty"] = decoding.length_penalty
    if decoding.no_repeat_ngram_size:
        arguments["no_repeat_ngram_size"] = decoding.no_repeat_ngram_size
    return arguments


def section(title: str, loading: Loading, prompt: str, decoding: Decoding, choices: Sequence[str]) -> list[str]:
    """Return a card's lines for one suite and strategy: the code to run, and remarks on it.

    `choices` holds the labels, if the gate took the likeliest of them instead of generating.
    """
    if _takes_audio(loading):
        input_note = AUDIO_NOTE
    else:
        input_note = f"`text` follows the prompt {json.dumps(prompt, ensure_ascii=False)}"
    lines = [
        f"\n## Use, as in {markdown.escape(title)}\n\n```python",
        f"# `folder` is this one. {input_note}.",
        _code(loading, decoding),
        f"{LAST_LINE}\n```",
    ]
    for remark in _remarks(loading, decoding, choices):
        lines.append(f"\n{remark}")
    return lines


def _code(loading: Loading, decoding: Decoding) -> str:
    """Return the code that loads the folder and generates the tokens of one output."""
    if _takes_audio(loading):
        templates = WHISPER_USAGE
    elif loading.decoder_only:
        templates = DECODER_ONLY_USAGE
    else:
        templates = ENCODER_DECODER_USAGE
    source_language = special_tokens.source_language(loading.special, decoding.source_language)
    arguments = _arguments(loading, decoding)
    return templates[loading.form].format(
        language=f"tokenizer.src_lang = {source_language!r}\n" if source_language else "",
        max_input_tokens=decoding.max_input_tokens,
        arguments=", ".join(f"{key}={value!r}" for key, value in arguments.items()),
        dtype=f', dtype="{loading.dtype}"' if loading.dtype else "",
        threads="".join(f", {key}={count}" for key, count in _thread_arguments(loading).items()),
        prompt=CHAT_PROMPT_CODE if loading.has_chat_template and decoding.chat else "tokenizer.encode(text)",
    )


def _remarks(loading: Loading, decoding: Decoding, choices: Sequence[str]) -> list[str]:
    """Return what else a user must know to get the outputs and the speed that the gate saw."""
    remarks = []
    if _takes_audio(loading) and loading.form == "ctranslate2":
        remarks.append("`faster_whisper.WhisperModel(folder)` loads it too, and has decoding settings of its own.")
    if loading.tuning.split_batches:
        remarks.append(
            "It was timed with each batch split between the threads: pass the rows for one as `max_batch_size`."
        )
    if loading.tuning.vocabulary_map:
        remarks.append(
            "With `use_vmap` it writes only its inputs' tokens and common ones, so it suits this task alone."
        )
    if loading.decoder_only:
        remarks.append(f"The gate cut an input of over {decoding.max_input_tokens} tokens in its middle.")
    if loading.has_chat_template and decoding.chat and chat_template.reads_date(loading.tokenizer):
        remarks.append(f"Its chat template reads today's date, which the gate fixed at {chat_template.DATE:%Y-%m-%d}.")
    if decoding.stop:
        stop_texts = markdown.escape(json.dumps(decoding.stop))
        remarks.append(f"The gate cut each output before {stop_texts}.")
    if choices:
        labels = markdown.escape(", ".join(choices))
        remarks.append(f"The gate generated nothing here: it took the likeliest of {labels}.")
    return remarks


def _takes_audio(loading: Loading) -> bool:
    """Return whether the model is Whisper, which alone starts its decoder with a prompt."""
    return bool(special_tokens.prompt_length(loading.special))


def _thread_arguments(loading: Loading) -> dict[str, int]:
    """Return the arguments that set CTranslate2's threads, if they are tuned."""
    tuning = loading.tuning
    return tuning.threads(loading.threads) if tuning.split_batches or tuning.max_threads else {}


def _arguments(loading: Loading, decoding: Decoding) -> dict[str, Any]:
    """Return the keyword arguments of the call that generates, as the folder's runtime names them."""
    opening = special_tokens.opening(loading.special, decoding)
    if loading.form == "ctranslate2":
        return _ctranslate2_arguments(loading, decoding, opening)
    return generate_arguments(decoding) | dict(opening.settings)


def _ctranslate2_arguments(loading: Loading, decoding: Decoding, opening: special_tokens.Opening) -> dict[str, Any]:
    """Return the keyword arguments of CTranslate2's call for Whisper, a decoder-only model or an encoder-decoder."""
    suffix = "length" if loading.decoder_only else "decoding_length"
    # CTranslate2's names for the arguments of transformers' `generate`.
    renamed = {"max_new_tokens": f"max_{suffix}", "min_new_tokens": f"min_{suffix}", "num_beams": "beam_size"}
    arguments: dict[str, Any]
    if opening.prompt:  # Whisper
        arguments = {"prompts": [[opening.start, *opening.forced]], "beam_size": 1}
        max_length = special_tokens.whisper_max_length(opening, decoding.max_new_tokens)
        decoding = replace(decoding, max_new_tokens=max_length)
        renamed["max_new_tokens"] = "max_length"
    elif loading.decoder_only:
        arguments = {
            "beam_size": 1,
            "min_length": 0,
            "include_prompt_in_result": False,
            "end_token": list(loading.ends),
        }
    else:
        arguments = {"beam_size": 1, "min_decoding_length": 0, "max_input_length": 0}
        arguments |= loading.tuning.decoding
        ends = token_list(loading.special.eos_token_id)
        if len(ends) > 1:
            arguments["end_token"] = ends
        arguments |= special_tokens.for_ctranslate2(loading.special, decoding, loading.tokenizer.convert_ids_to_tokens)

    for key, value in generate_arguments(decoding).items():
        arguments[renamed.get(key, key)] = value
    return arguments
