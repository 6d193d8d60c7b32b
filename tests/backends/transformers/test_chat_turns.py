"""Where a chat model's turn starts and ends, on every backend."""

import json
from datetime import date

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import GenerationConfig, PreTrainedTokenizerFast

from pytest_nash.backends.transformers.tokenizing import ModelTokenizer
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input
from tests import tiny, tiny_decoder
from tests.backends.test_folder import adapter, converted, edit
from tests.models_in_use import load, written

TEXTS = tiny.texts(8)


@pytest.fixture
def base(tmp_path):
    return tiny_decoder.save(tmp_path / "base")


def second_end(model):
    """A word that the model writes in the middle of an output, its token, and the outputs that end there."""
    outputs = [text.split() for text in tiny_decoder.row_by_row(model, TEXTS, max_new_tokens=8)]
    end = next(words[2] for words in outputs if len(words) > 3)
    cut = [" ".join(words[: words.index(end)] if end in words else words) for words in outputs]
    return end, tiny_decoder.tokenizer().convert_tokens_to_ids(end), cut


@pytest.mark.parametrize("named_in", ["tokenizer", "generation config"])
def test_an_adapters_own_end_token_ends_its_turn(base, tmp_path, named_in):
    end, token, wanted = second_end(adapter(base, tmp_path / "adapter"))
    assert not load(tmp_path / "adapter").info.corrections
    if named_in == "tokenizer":
        tokenizer = tiny_decoder.tokenizer()
        tokenizer.eos_token = end
        tokenizer.save_pretrained(tmp_path / "adapter")
    else:
        GenerationConfig(eos_token_id=token).save_pretrained(tmp_path / "adapter")
    model = load(tmp_path / "adapter")
    assert written(model, TEXTS, max_new_tokens=8) == wanted and model.info.corrections


@pytest.mark.parametrize("named_in", ["generation config", "converter's config", "template"])
def test_a_converted_model_ends_and_scores_a_turn_as_its_source_does(base, tmp_path, named_in):
    end, token, wanted = second_end(tiny_decoder.model())
    folder, tokenizer = converted(base, tmp_path / "converted"), tiny_decoder.tokenizer()
    GenerationConfig(eos_token_id=[1, token]).save_pretrained(base)
    if named_in == "generation config":
        GenerationConfig(eos_token_id=[1, token]).save_pretrained(folder)
    elif named_in == "template":
        tokenizer.add_special_tokens({"additional_special_tokens": [end]})
        tokenizer.chat_template += "{% if messages[-1].role == 'assistant' %}" + end + "{% endif %}"
    else:
        edit(folder / "config.json", eos_token=end)
    tokenizer.save_pretrained(folder)
    assert written(load(folder), TEXTS, max_new_tokens=8) == wanted
    inputs, texts = list(map(Input, TEXTS)), [["bal", "dem fin"]] * len(TEXTS)
    ours, theirs = (
        [label.log_probability for row in load(each).loglikelihood(inputs, texts, Decoding()) for label in row]
        for each in (folder, base)
    )
    assert ours == pytest.approx(theirs, abs=0.02)


@pytest.mark.parametrize(("opening", "space", "wanted"), [("Bot\n", "", "yes"), ("\nBot", " ", "▁yes")])
def test_a_label_is_split_as_it_stands_in_the_chat(opening, space, wanted):
    tokens = ["<unk>", "</s>", "▁a", "Bot", "\n", "yes", "▁yes", "▁", "▁aBot"]
    inner = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, unk_token="<unk>"))
    steps = [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Split(Regex("\n"), "isolated")]
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Sequence(steps), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, unk_token="<unk>", eos_token="</s>")
    tokenizer.chat_template = (
        f"{{{{ messages[0].content + {json.dumps(opening)} }}}}"
        f"{{% if messages[1] %}}{{{{ '{space}' + messages[1].content }}}}</s>{{% endif %}}"
    )
    text = ModelTokenizer(tokenizer, [1], decoder_only=True)
    assert [tokens[number] for number in text.target("a", "yes", Decoding())] == [wanted, "</s>"]


def test_a_template_gets_a_fixed_date():
    tokenizer = tiny.tokenizer(["2024-07-26", date.today().isoformat()])
    tokenizer.chat_template = "{{ strftime_now('%Y-%m-%d') }}"
    text = ModelTokenizer(tokenizer, [1], decoder_only=True)
    assert tokenizer.decode(text.prompt("a", Decoding(), 9)) == "2024-07-26"
    assert [text.corrections(Decoding(chat=chat)) for chat in (True, False)] == [
        ["a chat template now gets a fixed date"],
        [],
    ]
