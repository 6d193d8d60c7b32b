"""The model card of an export: what the gates found, and how to get the outputs that they saw."""

import json
from collections.abc import Sequence
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.export.gated_model import GatedModel
from pytest_nash.report import markdown
from pytest_nash.report.run import Run

USAGE = {
    "nash": """\
import pytest_nash

model, tokenizer = pytest_nash.load(folder)
inputs = tokenizer(text, truncation=True, max_length={max_input_tokens}, return_tensors="pt")
tokens = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, {arguments})[0]""",
    "transformers": """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
inputs = tokenizer(text, truncation=True, max_length={max_input_tokens}, return_tensors="pt")
tokens = model.generate(inputs.input_ids, attention_mask=inputs.attention_mask, {arguments})[0]""",
    "ctranslate2": """\
from ctranslate2 import Translator
from transformers import AutoTokenizer

model, tokenizer = Translator(folder), AutoTokenizer.from_pretrained(f"{{folder}}/tokenizer")
inputs = tokenizer.convert_ids_to_tokens(tokenizer.encode(text, truncation=True, max_length={max_input_tokens}))
[result] = model.translate_batch([inputs], {arguments})
tokens = tokenizer.convert_tokens_to_ids(result.hypotheses[0])""",
}
LAST_LINE = "output = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()"


def generate_arguments(decoding: Decoding) -> dict[str, Any]:
    arguments: dict[str, Any] = {"max_new_tokens": decoding.max_new_tokens}
    arguments |= {"min_new_tokens": decoding.min_new_tokens} if decoding.min_new_tokens else {}
    if decoding.num_beams > 1:
        arguments |= {"num_beams": decoding.num_beams, "length_penalty": decoding.length_penalty}
    return arguments | ({"no_repeat_ngram_size": size} if (size := decoding.no_repeat_ngram_size) else {})


def _translate_arguments(decoding: Decoding, first_token: str | None) -> dict[str, Any]:
    names = {"max_new_tokens": "max_decoding_length", "min_new_tokens": "min_decoding_length", "num_beams": "beam_size"}
    arguments: dict[str, Any] = {"beam_size": 1, "min_decoding_length": 0, "max_input_length": 0}
    arguments |= {names.get(key, key): value for key, value in generate_arguments(decoding).items()}
    return arguments | ({"target_prefix": [[first_token]]} if first_token else {})


def card(run: Run, gated: GatedModel, form: str, first_token: str | None, notes: Sequence[str]) -> str:
    """`first_token` is one that the model must write first, as BART must."""
    origin = gated.described[0][1]["dense"] if gated.described else "its dense model"
    when = "".join(f" {word} {value}" for word, value in (("on", run.time), ("at commit", run.commit)) if value)
    lines = [
        *("---", f"library_name: {'pytest-nash' if form == 'nash' else form}", "tags: [pruned, pytest-nash]", "---"),
        f"\n# {markdown.escape(gated.results[0]['variant'])}\n",
        f"A compressed form of {markdown.escape(origin)}, whose licence applies. pytest-nash gated it{when}.\n",
        markdown.results_table(gated.results),
        "\nRetention is its score over the dense model's, with a 95% interval.\n",
        *(f"- {markdown.escape(note)}" for note in notes),
    ]
    for result, model in gated.described:
        decoding = Decoding.from_json(model["generation"])
        given = _translate_arguments(decoding, first_token) if form == "ctranslate2" else generate_arguments(decoding)
        arguments = ", ".join(f"{key}={value!r}" for key, value in given.items())
        strategy = f", under the strategy {result['strategy']}" if result.get("strategy") else ""
        lines += [
            f"\n## Use, as in {markdown.escape(result['suite'] + strategy)}\n\n```python",
            f"# `folder` is this one. `text` follows the prompt {json.dumps(model['prompt'], ensure_ascii=False)}.",
            USAGE[form].format(max_input_tokens=decoding.max_input_tokens, arguments=arguments),
            f"{LAST_LINE}\n```",
        ]
        if decoding.stop:
            lines.append(f"\nThe gate cut each output before {markdown.escape(json.dumps(decoding.stop))}.")
        if choices := model.get("choices"):
            lines.append(
                f"\nThe gate generated nothing here: it took the likeliest of {markdown.escape(', '.join(choices))}."
            )
    return "\n".join(lines) + "\n"
