"""Greedy and beam search, by the rules of transformers' `generate`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pytest_nash.backends.native.decoder import Decoder

NEVER = -1e9
Watch = Callable[[list[int], Tensor], None]  # is shown each step's unfinished rows, and their logits


@dataclass(frozen=True)
class Rules:
    start: int
    ends: frozenset[int]
    constrain: Callable[[Tensor, Tensor], Tensor]  # (tokens so far, scores) -> scores
    length_penalty: float


def greedy(decoder: Decoder, rules: Rules, watch: Watch | None = None) -> list[list[int]]:
    """Each row's new tokens, up to and including its end token."""
    found: list[list[int]] = [[] for _ in decoder.rows]
    tokens = torch.full((len(found), 1), rules.start, device=decoder.device)
    for _ in range(decoder.steps):
        scores = decoder.step(tokens[:, -1])
        if watch:
            watch(decoder.rows, scores)
        best, chosen = rules.constrain(tokens, scores).max(1, keepdim=True)
        _require_finite(best)
        tokens = torch.cat([tokens, chosen], 1)
        for row, [token] in zip(decoder.rows, chosen.tolist(), strict=True):
            found[row].append(token)
        finished = [found[row][-1] in rules.ends for row in decoder.rows]
        if all(finished):
            break
        if any(finished):
            tokens = tokens[decoder.drop(finished)]
    return found


def beam(decoder: Decoder, rules: Rules) -> list[list[int]]:
    beams, device = decoder.beams, decoder.device
    found: list[list[tuple[float, list[int]]]] = [[] for _ in decoder.rows]  # each row's best finished texts
    tokens = torch.full((len(found), beams, 1), rules.start, device=device)
    totals = torch.tensor([[0] + [NEVER] * (beams - 1)] * len(found), device=device)
    ends = torch.tensor(sorted(rules.ends), device=device)
    for length in range(1, decoder.steps + 1):
        flat = tokens.flatten(0, 1)
        scores = rules.constrain(flat, decoder.step(flat[:, -1]).float().log_softmax(-1))
        # Enough candidates that `beams` of them go on, however many end here.
        totals, picks = (scores.view(*totals.shape, -1) + totals[..., None]).flatten(1).topk(beams * (1 + len(ends)))
        _require_finite(totals[:, 0])
        sources, chosen = picks // scores.shape[1], picks % scores.shape[1]
        tokens = torch.cat([tokens.take_along_dim(sources[..., None], 1), chosen[..., None]], 2)
        ended = torch.isin(chosen, ends) | (length == decoder.steps)
        divisor = length**rules.length_penalty
        for place, rank in ended[:, :beams].nonzero().tolist():
            best = found[decoder.rows[place]]
            best.append((float(totals[place, rank] / divisor), tokens[place, rank, 1:].tolist()))
            best.sort(key=lambda entry: -entry[0])
            del best[beams:]
        totals, going = (totals + NEVER * ended).topk(beams)
        hopes = zip(decoder.rows, (totals[:, 0] / divisor).tolist(), strict=True)
        finished = [len(found[row]) == beams and hope <= found[row][-1][0] for row, hope in hopes]
        if all(finished):
            break
        tokens = tokens.take_along_dim(going[..., None], 1)
        decoder.follow((sources.gather(1, going) + beams * torch.arange(len(going), device=device)[:, None]).flatten())
        if any(finished):
            order = decoder.drop(finished)
            tokens, totals = tokens[order], totals[order]
    return [best[0][1] for best in found]


def _require_finite(best: Tensor) -> None:
    """A NaN wins any maximum, and would pass for text."""
    if not math.isfinite(best.float().sum()):
        raise FloatingPointError
