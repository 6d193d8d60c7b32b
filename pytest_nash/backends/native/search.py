"""Greedy and beam search, by the rules of transformers' `generate`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pytest_nash.backends.native.decoder import Decoder
from pytest_nash.hardware.transfer import download_rows, upload

EXCLUDED_SCORE = -1e9  # a score that keeps a beam from being chosen
NOT_FINITE = -1  # stands in for a token whose score was not finite
Watch = Callable[[list[int], Tensor], None]  # called at each step with the rows in the batch, and their logits


@dataclass(frozen=True)
class Rules:
    """The tokens that start and end a search, and the limits on its choices."""

    start: int
    ends: frozenset[int]
    constrain: Callable[[Tensor, Tensor], Tensor]  # (tokens so far, scores) -> scores
    length_penalty: float
    prompt: int = 0  # the number of leading tokens that do not count toward a text's length


def greedy(decoder: Decoder, rules: Rules, watch: Watch | None = None) -> list[list[int]]:
    """Choose the best token at each step. Return each row's new tokens, up to and including its end token.

    Raise FloatingPointError if a chosen token's score is not finite.
    """
    outputs: list[list[int]] = [[] for _ in decoder.rows]
    tokens = torch.full((len(outputs), 1), rules.start, device=decoder.device)
    unread_scores: list[Tensor] = []  # the chosen tokens' scores, for each step since the last download

    def has_ended(row: int) -> bool:
        return bool(outputs[row]) and outputs[row][-1] in rules.ends

    for length in range(1, decoder.steps + 1):
        scores = decoder.step(tokens[:, -1])
        if watch:
            watch(decoder.rows, scores)
        best_scores, next_tokens = rules.constrain(tokens, scores).max(1, keepdim=True)
        tokens = torch.cat([tokens, next_tokens], 1)
        unread_scores.append(best_scores)
        if not _is_download_step(decoder, length):
            continue

        unread_tokens = tokens[:, -len(unread_scores) :]
        is_finite = torch.cat(unread_scores, 1).abs() < math.inf
        unread_tokens = unread_tokens.where(is_finite, NOT_FINITE)
        unread_scores.clear()
        for row, row_tokens in zip(decoder.rows, unread_tokens.tolist(), strict=True):
            for token in row_tokens:
                if not has_ended(row):
                    _require_finite(token != NOT_FINITE)
                    outputs[row].append(token)

        finished = [has_ended(row) for row in decoder.rows]
        if all(finished):
            break
        if any(finished):
            remaining_rows = decoder.drop(finished)
            tokens = tokens[remaining_rows]
    return outputs


@dataclass
class _RowSearch:
    """The host's record of one row's beam search."""

    best: list[tuple[float, Tensor]] = field(default_factory=list)  # (score, tokens) of finished texts, best first
    finished: bool = False

    def record_step(self, report: list[float], texts: Tensor) -> None:
        """Record the texts that ended at one step, and decide whether the search is finished.

        `texts` holds the step's candidates, best first. `report` is a flat list of three parts:
        the scores of the first `beams` candidates, whether each of those candidates ended,
        and the best score among the beams that continue.
        """
        if self.finished:
            return
        beams = len(report) // 2
        scores = report[:beams]
        ended = report[beams:-1]
        best_continuing_score = report[-1]
        _require_finite(math.isfinite(scores[0]))
        for rank in range(beams):
            if ended[rank]:
                self.best.append((scores[rank], texts[rank, 1:]))  # without the start token
        self.best.sort(key=lambda entry: -entry[0])
        del self.best[beams:]
        if len(self.best) == beams:
            worst_score, _ = self.best[-1]
            self.finished = best_continuing_score <= worst_score


def beam(decoder: Decoder, rules: Rules) -> list[list[int]]:
    """Run a beam search. Return the new tokens of each row's best text, up to and including its end token.

    Raise FloatingPointError if a step's best score is not finite.
    """
    beams = decoder.beams
    device = decoder.device
    searches = [_RowSearch() for _ in decoder.rows]
    tokens = torch.full((len(searches), beams, 1), rules.start, device=device)
    # All beams of a row start alike, so only the first may be continued at the first step.
    first_totals = [0] + [EXCLUDED_SCORE] * (beams - 1)
    totals = upload([first_totals] * len(searches), device)  # each beam's log-probability, [rows, beams]
    ends = upload(sorted(rules.ends), device)
    # The number of each row's first beam, where beams are numbered over the whole batch.
    first_beams = upload([[row * beams] for row in decoder.rows], device)
    candidate_count = beams * (1 + len(ends))  # enough that `beams` of them go on, however many end
    unread_reports: list[Tensor] = []  # a report for each step since the last download. See `record_step`
    unread_candidates: list[Tensor] = []

    for length in range(1, decoder.steps + 1):
        flat_tokens = tokens.flatten(0, 1)
        scores = rules.constrain(flat_tokens, _log_probabilities(decoder, flat_tokens))
        candidate_totals, sources, next_tokens = _best_continuations(scores, totals, candidate_count)
        prefixes = tokens.take_along_dim(sources[..., None], 1)
        candidates = torch.cat([prefixes, next_tokens[..., None]], 2)  # [rows, candidates, length + 1]
        ended = torch.isin(next_tokens, ends) | (length == decoder.steps)
        # The best candidates that have not ended become the next beams.
        totals, survivors = (candidate_totals + EXCLUDED_SCORE * ended).topk(beams)

        length_divisor = max(1, length - rules.prompt) ** rules.length_penalty
        candidate_scores = candidate_totals[:, :beams] / length_divisor
        best_continuing_score = totals[:, :1] / length_divisor
        unread_reports.append(torch.cat([candidate_scores, ended[:, :beams], best_continuing_score], 1))
        unread_candidates.append(candidates)

        tokens = candidates.take_along_dim(survivors[..., None], 1)
        source_beams = sources.gather(1, survivors) + first_beams[: len(survivors)]
        decoder.follow(source_beams.flatten())
        if not _is_download_step(decoder, length):
            continue

        _read_reports([searches[row] for row in decoder.rows], unread_reports, unread_candidates)
        unread_reports.clear()
        unread_candidates.clear()
        finished = [searches[row].finished for row in decoder.rows]
        if all(finished):
            break
        if any(finished):
            remaining_rows = decoder.drop(finished)
            tokens = tokens[remaining_rows]
            totals = totals[remaining_rows]

    winners = [search.best[0] for search in searches]
    return download_rows([text for _, text in winners])


def _log_probabilities(decoder: Decoder, tokens: Tensor) -> Tensor:
    """Take one step, and return the next token's log-probabilities in float32: [rows * beams, vocabulary]."""
    return decoder.step(tokens[:, -1]).float().log_softmax(-1)


def _best_continuations(scores: Tensor, totals: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Find each row's `count` best ways to add a token to one of its beams.

    Return their total scores, the beams that they continue, and the tokens that they add, each [rows, count].
    """
    vocabulary = scores.shape[1]
    new_totals = scores.view(*totals.shape, -1) + totals[..., None]  # [rows, beams, vocabulary]
    best_totals, picks = new_totals.flatten(1).topk(count)
    return best_totals, picks // vocabulary, picks % vocabulary


def _read_reports(searches: list[_RowSearch], reports: list[Tensor], candidates: list[Tensor]) -> None:
    """Copy some steps' reports to the host at once, and record each row's part in that row's search."""
    for step_reports, step_candidates in zip(torch.stack(reports).tolist(), candidates, strict=True):
        for search, report, texts in zip(searches, step_reports, step_candidates, strict=True):
            search.record_step(report, texts)


def _is_download_step(decoder: Decoder, length: int) -> bool:
    """Return whether the results are copied to the host after this step. Each copy waits for the device."""
    return length % decoder.steps_per_download == 0 or length == decoder.steps


def _require_finite(finite: bool) -> None:
    """Raise FloatingPointError unless `finite`. A NaN score wins any maximum, so its token would look like output."""
    if not finite:
        raise FloatingPointError
