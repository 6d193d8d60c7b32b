"""A rough forecast of a run's duration, from the work that the cache does not hold and the device's speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch

from pytest_nash.gate.speed import USUAL_ROUNDS
from pytest_nash.measure.generation import BATCH_LIMITS
from pytest_nash.measure.latency import seconds
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session
from pytest_nash.suite.schema import Suite
from pytest_nash.training.distil import step_count

CHARACTERS_PER_TOKEN = 3.8
TYPICAL_LENGTH = 0.5  # of max_new_tokens
LAYER_OVERHEAD_S = 0.0008  # Python's share of a decoder layer's step
EFFICIENCY = 0.7  # of a bare matrix product's speed
PASSES_PER_BACKWARD = 3


@dataclass(frozen=True)
class Costs:
    """Seconds, for the dense model."""

    input_token: float
    output_token: float
    step: float  # reading the decoder's weights once, whatever the batch
    batch_tokens: int

    def generation(self, rows: int, length: float, steps: float) -> float:
        batches = 1 + rows * length // self.batch_tokens
        return rows * length * self.input_token + steps * (batches * self.step + rows * self.output_token)


def forecast(session: Session, jobs: Sequence[Job]) -> float:
    costs, total = _measure_costs(session), 0.0
    counted: set[object] = set()
    for job in jobs:
        suite, goal = job.suite, job.goal
        share = 0.5 if goal is None else 1 / goal.speedup if goal.speedup else 1 - (goal.sparsity or 0)
        examples = session.sample(suite, session.dense).examples
        length = _tokens([example.input for example in examples], suite.decoding.max_input_tokens)
        steps = suite.decoding.max_new_tokens * suite.decoding.num_beams
        entry = suite.trains_on.name, goal
        unpruned = goal is not None and goal.prunes and not session.pruner.is_cached(suite, goal)
        if unpruned and entry not in counted:
            total += _pruning(session, costs, suite, share)
        dense = session.readings_entry(session.dense, suite, examples)
        if job.kind == "speed":
            rounds = 1 + USUAL_ROUNDS * (2 if session.settings.update else 1)
            total += (
                rounds
                * (1 + share)
                * costs.generation(suite.timed_batch(session.effort), length, TYPICAL_LENGTH * steps)
            )
        else:
            passes = (not dense.exists() and dense not in counted) + share * (unpruned or not dense.exists())
            total += passes * costs.generation(len(examples), length, steps)
            counted.add(dense)
        counted.add(entry)
    return total


def _pruning(session: Session, costs: Costs, suite: Suite, share: float) -> float:
    effort, decoding = session.effort.scaled(session.dense.checkpoint.size.weights), suite.trains_on.decoding
    texts = session.pruner.calibration(suite)
    length = _tokens(texts, min(effort.input_tokens, decoding.max_input_tokens))
    rows = min(len(texts), int(effort.calibration_tokens / length))
    tokens, written = rows * length, TYPICAL_LENGTH * decoding.max_new_tokens
    ranked, refitted = min(tokens, effort.importance_tokens), min(tokens, effort.refit_tokens)
    encoding = share * tokens + PASSES_PER_BACKWARD * ranked + 2 * refitted
    trained = step_count(effort, rows) * effort.batch * PASSES_PER_BACKWARD * share
    decoded = (3 * rows + PASSES_PER_BACKWARD * ranked / length + trained) * written
    targets = costs.generation(rows, length, decoding.max_new_tokens)
    return targets + encoding * costs.input_token + decoded * costs.output_token


def _tokens(texts: Sequence[str], limit: int) -> float:
    return fmean(min(limit, 1 + len(text) / CHARACTERS_PER_TOKEN) for text in texts)


def _measure_costs(session: Session) -> Costs:
    matrix = torch.ones(16384, 1024, device=session.device)  # larger than a processor's cache

    def per_weight(rows: int) -> float:
        x = matrix[:rows]

        def product() -> None:
            torch.nn.functional.linear(x, matrix)

        return min(seconds(product, session.device) for _ in range(8)) / matrix.numel() / rows

    dense = session.dense.checkpoint
    size, head = dense.size, dense.model.get_output_embeddings().weight.numel()
    multiply, read = per_weight(256) / EFFICIENCY, per_weight(1)
    return Costs(
        input_token=multiply * (size.encoder.weights + size.decoder.weights / 8),
        output_token=multiply * (size.decoder.weights + head),
        step=read * (size.decoder.weights + head) + LAYER_OVERHEAD_S * size.decoder.layers,
        batch_tokens=BATCH_LIMITS[session.device.type][1],
    )
