"""How much the dense model's predictions depend on each encoder head and neuron."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.progress import track
from pytest_nash.models.families import logits, stack
from pytest_nash.pruning.calibration import Row, chunks

BACKWARD_ROWS = 4  # bounds the activations held for the backward pass


def encoder_importance(dense: Any, rows: Sequence[Row], seed: int) -> tuple[Tensor, Tensor]:
    """Scores for heads [layers, heads] and neurons [layers, neurons].

    Each row has a mask of ones on every unit. The loss is on tokens sampled from the dense model, so its
    gradient measures the curvature of the divergence from that model. A score is the squared sum, over
    rows, of the gradient's size.
    """
    encoder, decoder = stack(dense, "encoder"), stack(dense, "decoder")
    sampler = torch.Generator().manual_seed(seed)
    totals = [torch.zeros(sub.units) for sub in encoder.sublayers]
    for chunk in track(chunks(rows, BACKWARD_ROWS), "ranking heads and neurons"):
        masks = {
            sub: torch.ones(len(chunk), sub.units, device=dense.device, requires_grad=True) for sub in encoder.sublayers
        }
        # Sampled on the CPU, whose generator is the same on every machine.
        picks = torch.cat([row.top_probabilities for row in chunk]).cpu().multinomial(1, generator=sampler)
        sampled = torch.cat([row.top_tokens for row in chunk]).gather(1, picks.to(dense.device))
        with torch.enable_grad():
            memory = encoder.run([row.tokens for row in chunk], masks=masks)
            hidden = decoder.run([row.prefix for row in chunk], memory)
            loss = -logits(dense, hidden.values).log_softmax(-1).gather(1, sampled).sum()
        for total, gradient in zip(totals, torch.autograd.grad(loss, list(masks.values())), strict=True):
            total += gradient.abs().sum(0).cpu()
    return torch.stack(totals[0::2]).square(), torch.stack(totals[1::2]).square()
