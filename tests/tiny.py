"""Random models of the three families, small enough to prune in a second."""

import random

import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, BertConfig

from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Execution, Input
from pytest_nash.core.shape import Layer, Shape
from pytest_nash.models.random_model import WORDS, config, encoder_decoder, texts, tokenizer  # noqa: F401
from pytest_nash.suite.schema.training import Training
from pytest_nash.training.dataset import TextPair, TextPairs, TokenPairs
from pytest_nash.training.finetune import TrainingRun

FAMILIES = ["t5", "flan-t5", "bart"]


def model(family, seed=0, **changes):
    torch.manual_seed(seed)
    return encoder_decoder(family, **changes)


def two_layers(family):
    return {"encoder_layers": 2, "decoder_layers": 2} if family == "bart" else {"num_layers": 2}


def save(folder, built, words=WORDS):
    built.save_pretrained(folder)
    tokenizer(words).save_pretrained(folder)
    return folder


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


def save_embedder(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    built = AutoModel.from_config(AutoConfig.for_model("bert", vocab_size=len(WORDS) + 3, **sizes)).eval()
    for part in (built, tokenizer()):
        part.save_pretrained(folder)
    return built


def save_classifier(folder, labels, kind=BertConfig):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    settings = kind(vocab_size=200, id2label=dict(enumerate(labels)), initializer_range=0.5, **sizes)
    return save(folder, AutoModelForSequenceClassification.from_config(settings))
