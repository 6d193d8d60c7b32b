"""A GPU's logits against the CPU's."""

import copy

import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.hardware.modes import repeatable
from pytest_nash.hardware.transfer import upload_rows
from pytest_nash.models.operations import cast
from tests import tiny

SHARE_OF_SPREAD = {"float32": 1e-3, "float16": 0.05, "bfloat16": 0.4}  # the most that rounding moves a logit


def assert_near(found, wanted, share):
    assert float((found.float().cpu() - wanted).abs().max()) <= share * float(wanted.std())


def check_decoding(dense, device, graphs, dtype="float32"):
    """Each step's logits are those of the CPU's plain forward pass on the same tokens, in batch after batch."""
    runtime, steps = NativeRuntime(cast(copy.deepcopy(dense.model), getattr(torch, dtype)).to(device), graphs), []
    for texts in (tiny.texts(3, seed=1, longest=60), tiny.texts(3, seed=2)):
        steps.clear()
        rows = tokenize(dense, texts, 64)
        with repeatable():
            memories = runtime.encode(upload_rows([row.tolist() for row in rows], device))
            written = runtime.decode(
                memories, Decoding(max_new_tokens=4), True, watch=lambda _, x: steps.append(x.clone())
            )
        start = dense.model.generation_config.decoder_start_token_id
        for row, tokens, found in zip(rows, written, torch.stack(steps, 1), strict=True):
            [wanted] = dense.model(input_ids=row[None], decoder_input_ids=torch.tensor([[start, *tokens[:-1]]])).logits
            assert_near(found, wanted, SHARE_OF_SPREAD[dtype])
