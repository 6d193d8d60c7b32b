"""What a token and a training step ask of the simulated GPU. Counts depend on a model's depth, and not on its width."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import fixed_length_work, tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning import calibration, learned_masks
from pytest_nash.pruning.nash_shape import spread_decoder_layers
from pytest_nash.training import distillation, loop
from pytest_nash.training.optimizer import Optimizer
from tests import tiny
from tests.gpu.simulation import CUDA

ROWS, TOKENS = 8, 32
RUNTIMES = {
    "transformers": TransformersRuntime,
    "native": NativeRuntime,
    "graphs": lambda model: NativeRuntime(model, graphs=True),
}


def t5(layers):
    model = tiny.model("t5", num_layers=layers).to(CUDA)
    return Checkpoint(model, tiny.tokenizer(), model.config)


def per_token(gpu, dense, runtime, beams=1):
    """Of a timed call, with its encoding."""
    rows = tokenize(dense, tiny.texts(ROWS), 64)
    (work := fixed_length_work(RUNTIMES[runtime](dense.model), rows, TOKENS, Decoding(num_beams=beams)))()
    gpu.reset()
    work()
    return Counter({kind: count / TOKENS for kind, count in gpu.counts.items()})


def per_distillation_step(gpu, dense):
    """Of `nash`'s decoder, which has half of the layers, on 8 rows."""
    size = dense.size
    model = cut(dense.model, replace(size.whole(), decoder=spread_decoder_layers(size, size.decoder.layers // 3)))
    rows = calibration.calibrate(dense.model, tokenize(dense, tiny.texts(2 * ROWS), 64), Decoding(max_new_tokens=4))
    examples = [distillation.DistillExample(row.memory, (row.text,)) for row in rows]
    best = distillation.best_decoder(model, examples[:1], ROWS)
    return _second_step(gpu, lambda: distillation.distil(model, examples, best, EFFORTS["quick"], 0))


def per_mask_step(gpu, dense, folder):
    """Of `cofi`, on 16 rows."""
    run = tiny.training_run(dense, folder, masks={"steps": 8, "batch_size": 16}, checks=1)
    return _second_step(gpu, lambda: learned_masks.prune(run, dense.size.whole(), 0.5, everything=True))


class _CountedError(Exception):
    pass


def _second_step(gpu, train):
    step, counted = Optimizer.step, []

    def counting(self, pace):
        before = gpu.counts["launches"]
        step(self, pace)
        counted.append(gpu.counts + Counter({"optimiser": gpu.counts["launches"] - before}))
        gpu.reset()
        if len(counted) == 2:
            raise _CountedError

    with patch.object(Optimizer, "step", counting), patch.object(loop.BestWeights, "keep_if_better"), torch.no_grad():
        try:
            train()
        except _CountedError:
            return counted[-1]
    raise AssertionError("it took fewer than two steps")
