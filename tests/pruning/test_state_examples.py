from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.pruning.calibration import calibrate
from pytest_nash.pruning.nash_shape import whole_decoder_layers
from pytest_nash.pruning.state_examples import along_references
from pytest_nash.training import precision
from tests import tiny

DECODING = Decoding(max_new_tokens=8)


@pytest.mark.parametrize(("depth", "share"), [(3, 0.25), (2, 0.5), (1, 0.5)])
def test_a_reference_weighs_as_much_as_the_decoder_lost_and_at_most_half(dense, monkeypatch, depth, share):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    rows = calibrate(dense.model, tokenize(dense, tiny.texts(3), 32), DECODING)
    references = [tiny.texts(1)[0].split()[0], None, " ".join(tiny.texts(9))]
    rows = [replace(row, reference=reference) for row, reference in zip(rows, references, strict=True)]
    shape = replace(dense.size.whole(), decoder=whole_decoder_layers(dense.size, depth))
    memories = [row.memory + 1 for row in rows]

    found = along_references(dense, shape, rows, memories, DECODING)

    for each, number in zip(found, (0, 2), strict=True):
        assert each.example.memory is memories[number]
        labels = dense.tokenizer(text_target=references[number], return_tensors="pt")["input_ids"][:, :8].contiguous()
        predicted = dense.model(input_ids=rows[number].tokens[None], labels=labels).logits[0].softmax(-1)
        mixed = (1 - share) * predicted + share * torch.nn.functional.one_hot(labels[0], predicted.shape[1])
        [text] = each.example.texts
        wanted = mixed.gather(1, text.top_tokens)
        assert text.top_probabilities.max(1).values.min() >= share
        torch.testing.assert_close(text.top_probabilities, wanted / wanted.sum(1, keepdim=True), atol=1e-4, rtol=0)
