"""Two usual ways to compress a model. Each then trains both stacks on the dense model's outputs for a set time."""

import math
import random
import time
from dataclasses import replace

import torch

from pytest_nash.core.shape import SIDES, Layer, Shape
from pytest_nash.models.operations import cut, stack
from pytest_nash.pruning.nash_shape import decoder_depth, encoder_budget, uniform_layers
from pytest_nash.training.distillation import WARM_UP, DistillExample, loss
from pytest_nash.training.precision import mixed_precision

PEAK_RATE = 0.005  # times each tensor's RMS


def magnitude(dense, sparsity):
    """The same share of every sublayer, by the size of each unit's weights."""

    def largest(sublayer):
        matrices = [*(linear.weight for linear in sublayer.inputs), sublayer.output.weight.T]
        sizes = math.prod(matrix.reshape(sublayer.units, -1).norm(dim=1) for matrix in matrices)
        return sizes.argsort(descending=True).tolist()

    def layers(side):
        owed, found = 0, []
        for source, layer in enumerate(stack(dense.model, side).layers):
            kept = []
            for sublayer in layer:  # heads are coarse, so what one sublayer rounds off is owed to the next
                width = sublayer.unit_width * (len(sublayer.inputs) + 1)
                owed += (1 - sparsity) * sublayer.units * width
                kept.append(tuple(sorted(largest(sublayer)[: round(owed / width)])))
                owed -= len(kept[-1]) * width
            found.append(Layer(source, tuple(kept)))
        return tuple(found)

    return Shape(*map(layers, SIDES))


def shrunk(dense, sparsity):
    """Whole layers of both stacks, evenly spaced, and no fewer weights than the sparsity allows."""
    size = dense.size
    depth = decoder_depth(size, sparsity)
    depths = math.ceil(encoder_budget(size, sparsity, depth) / size.encoder.layer_weights), depth
    stacks = zip((size.encoder, size.decoder), depths, strict=True)
    return Shape(*(tuple(map(sizes.whole_layer, uniform_layers(sizes.layers, count))) for sizes, count in stacks))


def trained(dense, shape, rows, batch, seconds):
    model, order, start = cut(dense.model, shape), random.Random(0), time.perf_counter()
    modules = [m for side in SIDES for sub in stack(model, side).sublayers for m in (*sub.inputs, sub.output, sub.norm)]
    weights = [weight.requires_grad_(True) for module in modules for weight in module.parameters()]
    peaks = [PEAK_RATE * float(weight.detach().square().mean().sqrt()) for weight in weights]
    optimizer = torch.optim.Adam([{"params": [weight]} for weight in weights], betas=(0.9, 0.98), fused=True)
    while (spent := (time.perf_counter() - start) / seconds) < 1:
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * min(1, spent / WARM_UP) * (1 - spent)
        some = order.sample(rows, batch)
        with mixed_precision(model.device):
            memories = stack(model, "encoder").run([row.tokens for row in some]).rows()
        examples = [DistillExample(memory, (row.text,)) for memory, row in zip(memories, some, strict=True)]
        loss(model, examples, [row.text for row in some]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return replace(dense, model=model.requires_grad_(False), shape=shape)
