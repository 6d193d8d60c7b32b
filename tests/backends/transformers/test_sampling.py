from dataclasses import replace

import pytest
import torch
from scipy.stats import chisquare

from pytest_nash import Decoding, Input, ModelInfo
from pytest_nash.backends.transformers import sampling
from pytest_nash.backends.transformers.decoder_only import DecoderOnlyModel
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.model import Execution
from pytest_nash.models import checkpoint
from tests import tiny, tiny_decoder

HOT = Decoding(max_new_tokens=20, temperature=1.0)
INPUTS = [Input(text, seed=seed) for text in tiny.texts(3) for seed in range(4)]


def texts(model, inputs=INPUTS, decoding=HOT):
    return [output.text for output in model.generate(inputs, decoding)]


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_tokens_are_drawn_as_often_as_the_softmax_says_and_steps_are_independent(temperature):
    scores = torch.tensor([1.0, 0.0, -0.5, -torch.inf]).expand(4000, -1)
    first, second = (sampling.perturbed(scores, temperature, range(4000), step).argmax(1) for step in range(2))
    chances = (scores[0, :3].double() / temperature).softmax(0)
    assert max(first.max(), second.max()) == 2
    assert chisquare((3 * first + second).bincount(minlength=9), 4000 * chances.outer(chances).flatten()).pvalue > 1e-3


@pytest.mark.parametrize("kind", ["llama", "mamba", "transformers", "native"])
def test_a_seed_gives_its_sample_whatever_the_batch(folders, kind):
    if kind in tiny_decoder.ARCHITECTURES:
        model = DecoderOnlyModel(tiny_decoder.model(kind), tiny_decoder.tokenizer(), ModelInfo())
    else:
        model = Seq2SeqModel(checkpoint.load(folders["flan-t5"]), Execution(runtime=kind))
    together = texts(model)
    assert model.info.repeats_samples
    assert len(set(together)) > 6
    assert texts(model, INPUTS[::-3]) == together[::-3]
    assert texts(model, INPUTS[5:6]) == together[5:6]
    assert [output.text for output in model.deployed(HOT)(INPUTS[:4])] == together[:4]
    cold, greedy = (texts(model, INPUTS[::4], replace(HOT, temperature=value)) for value in (1e-5, 0))
    assert cold == greedy


def test_ctranslate2_samples_and_does_not_claim_to_repeat(folders):
    model = Seq2SeqModel(checkpoint.load(folders["flan-t5"]), Execution(runtime="ctranslate2"))
    assert len(set(texts(model))) > 6
    assert not model.info.repeats_samples
