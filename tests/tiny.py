"""Random models of the three families, small enough to prune in a second."""

import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoModelForSeq2SeqLM, BartConfig, PreTrainedTokenizerFast, T5Config

from pytest_nash.backends.seq2seq import Seq2SeqModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Execution, Input
from pytest_nash.core.shape import Layer, Shape
from pytest_nash.suite.schema.training import Training
from pytest_nash.training.dataset import TextPair, TextPairs, TokenPairs
from pytest_nash.training.finetune import TrainingRun

FAMILIES = ["t5", "flan-t5", "bart"]
WORDS = [first + second for first in ("ba", "de", "fi", "go", "ku", "la", "me", "no") for second in "lmnprst"]


def tokenizer(words=WORDS):
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def config(family, **changes):
    common = {"vocab_size": len(WORDS) + 3, "d_model": 32, "pad_token_id": 0, "eos_token_id": 1}
    if family == "bart":
        sizes = {"layers": 4, "attention_heads": 4, "ffn_dim": 128}
        stacks = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
        tokens = {"bos_token_id": 2, "decoder_start_token_id": 2, "forced_eos_token_id": None}
        return BartConfig(**common | stacks | tokens | {"init_std": 0.25, "max_position_embeddings": 1024} | changes)
    # A head is not d_model / heads wide, as in flan-t5-small.
    sizes = {"d_kv": 6, "num_heads": 4, "d_ff": 128, "num_layers": 4, "decoder_start_token_id": 0}
    flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "flan-t5" else {}
    return T5Config(**common | sizes | flan | changes)


def model(family, seed=0, attention="sdpa", **changes):
    torch.manual_seed(seed)
    built = AutoModelForSeq2SeqLM.from_config(config(family, **changes), attn_implementation=attention)
    built.eval().requires_grad_(False)
    for name, weight in built.named_parameters():
        if "relative_attention_bias" in name:
            weight.normal_()
        elif name.endswith(".bias") or "norm" in name:
            weight.add_(0.1 * torch.randn_like(weight))
    if family == "flan-t5":
        built.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(built.lm_head.weight), requires_grad=False)
    return built


def save(folder, built, words=WORDS):
    built.save_pretrained(folder)
    tokenizer(words).save_pretrained(folder)
    return folder


def texts(count, seed=0, longest=14):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(3, longest))) for _ in range(count)]


def outputs(loaded, inputs, decoding, batch_size=99, dtype="float32"):
    model, inputs = Seq2SeqModel(loaded, Execution(dtype)), list(map(Input, inputs))
    batches = (inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size))
    return [output for some in batches for output in model.generate(some, decoding)]


def batch(count=3):
    """Padded inputs and a decoder prefix."""
    inputs = tokenizer()(texts(count), padding=True, return_tensors="pt")
    prefix = torch.randint(3, len(WORDS), (count, 7), generator=torch.Generator().manual_seed(0))
    return {"input_ids": inputs["input_ids"], "attention_mask": inputs["attention_mask"]}, prefix


def random_shape(size, seed):
    """Any layers, any units; one sublayer in five is left whole, and one in five empty."""
    rng = random.Random(seed)

    def units(whole):
        count = rng.choice([0, len(whole), *(rng.randint(1, len(whole)) for _ in range(3))])
        return tuple(sorted(rng.sample(whole, count)))

    def layers(stack):
        sources = sorted(rng.sample(range(stack.layers), rng.randint(1, stack.layers)))
        return tuple(Layer(source, tuple(map(units, stack.whole_layer(source).kept))) for source in sources)

    return Shape(layers(size.encoder), layers(size.decoder))


def rows(count):
    """A task to learn: repeat the first two words."""
    return [TextPair(text, " ".join(text.split()[:2]), Decoding(max_new_tokens=6)) for text in texts(count)]


def pairs(loaded, count):
    return list(TokenPairs(loaded, [row._replace(reference=row.input) for row in rows(count)]))


def training_run(loaded, folder, **settings):
    training = Training.model_validate({"mixed_precision": False, "checks": 3} | settings)
    return TrainingRun(loaded, TextPairs.of([rows(64)], 8), training, folder)
