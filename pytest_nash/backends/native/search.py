"""Greedy and beam search, by the rules of transformers' `generate`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pytest_nash.backends.native.decoder import Decoder
from pytest_nash.hardware.transfer import download_rows, upload

NEVER = -1e9
NOT_FINITE = -1  # in place of a token
Watch = Callable[[list[int], Tensor], None]  # is shown the rows in each step's batch, and their logits


@dataclass(frozen=True)
class Rules:
    start: int
    ends: frozenset[int]
    constrain: Callable[[Tensor, Tensor], Tensor]  # (tokens so far, scores) -> scores
    length_penalty: float
    prompt: int = 0  # leading tokens that count toward no length


def greedy(decoder: Decoder, rules: Rules, watch: Watch | None = None) -> list[list[int]]:
    """Each row's new tokens, up to and including its end token."""
    found: list[list[int]] = [[] for _ in decoder.rows]
    tokens, peaks = torch.full((len(found), 1), rules.start, device=decoder.device), list[Tensor]()

    def has_ended(row: int) -> bool:
        return bool(found[row]) and found[row][-1] in rules.ends

    for length in range(1, decoder.steps + 1):
        scores = decoder.step(tokens[:, -1])
        if watch:
            watch(decoder.rows, scores)
        best, chosen = rules.constrain(tokens, scores).max(1, keepdim=True)
        tokens = torch.cat([tokens, chosen], 1)
        peaks.append(best)
        if not _is_read(decoder, length):
            continue
        unread = tokens[:, -len(peaks) :].where(torch.cat(peaks, 1).abs() < math.inf, NOT_FINITE)
        peaks.clear()
        for row, some in zip(decoder.rows, unread.tolist(), strict=True):
            for token in some:
                if not has_ended(row):
                    _require_finite(token != NOT_FINITE)
                    found[row].append(token)
        if all(finished := list(map(has_ended, decoder.rows))):
            break
        if any(finished):
            tokens = tokens[decoder.drop(finished)]
    return found


@dataclass
class _Beams:
    """What the host knows of one row's search."""

    best: list[tuple[float, Tensor]] = field(default_factory=list)  # its finished texts, with their scores
    finished: bool = False

    def note(self, report: list[float], texts: Tensor) -> None:
        """A step's report has the leading candidates' scores, whether each ended, and the best score that goes on."""
        if self.finished:
            return
        beams = len(report) // 2
        _require_finite(math.isfinite(report[0]))
        ended = [(report[rank], texts[rank, 1:]) for rank in range(beams) if report[beams + rank]]
        self.best = sorted([*self.best, *ended], key=lambda entry: -entry[0])[:beams]
        self.finished = len(self.best) == beams and report[-1] <= self.best[-1][0]


def beam(decoder: Decoder, rules: Rules) -> list[list[int]]:
    beams, device, found = decoder.beams, decoder.device, [_Beams() for _ in decoder.rows]
    tokens = torch.full((len(found), beams, 1), rules.start, device=device)
    totals = upload([[0] + [NEVER] * (beams - 1)] * len(found), device)
    ends, firsts = upload(sorted(rules.ends), device), upload([[row * beams] for row in decoder.rows], device)
    reports, candidates = list[Tensor](), list[Tensor]()
    for length in range(1, decoder.steps + 1):
        flat = tokens.flatten(0, 1)
        scores = rules.constrain(flat, decoder.step(flat[:, -1]).float().log_softmax(-1))
        # Enough candidates that `beams` of them go on, however many end here.
        tried, picks = (scores.view(*totals.shape, -1) + totals[..., None]).flatten(1).topk(beams * (1 + len(ends)))
        sources, chosen = picks // scores.shape[1], picks % scores.shape[1]
        candidates.append(torch.cat([tokens.take_along_dim(sources[..., None], 1), chosen[..., None]], 2))
        ended = torch.isin(chosen, ends) | (length == decoder.steps)
        divisor = max(1, length - rules.prompt) ** rules.length_penalty
        totals, going = (tried + NEVER * ended).topk(beams)
        reports.append(torch.cat([tried[:, :beams] / divisor, ended[:, :beams], totals[:, :1] / divisor], 1))
        tokens = candidates[-1].take_along_dim(going[..., None], 1)
        decoder.follow((sources.gather(1, going) + firsts[: len(going)]).flatten())
        if not _is_read(decoder, length):
            continue
        for step in zip(torch.stack(reports).tolist(), candidates, strict=True):
            for row, report, texts in zip(decoder.rows, *step, strict=True):
                found[row].note(report, texts)
        reports, candidates = [], []
        if all(finished := [found[row].finished for row in decoder.rows]):
            break
        if any(finished):
            order = decoder.drop(finished)
            tokens, totals = tokens[order], totals[order]
    return download_rows([row.best[0][1] for row in found])


def _is_read(decoder: Decoder, length: int) -> bool:
    """Whether the host looks after this step, for which it must wait for the device."""
    return length % decoder.steps_per_read == 0 or length == decoder.steps


def _require_finite(finite: bool) -> None:
    """A NaN wins any maximum, and would pass for text."""
    if not finite:
        raise FloatingPointError
