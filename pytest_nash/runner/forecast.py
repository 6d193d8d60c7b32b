"""A rough forecast of a run's duration, from the work that the cache does not hold and the device's speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import torch

from pytest_nash.backends.generation import BATCH_LIMITS
from pytest_nash.core.progress import say
from pytest_nash.core.settings import Goal
from pytest_nash.gate.speed import USUAL_ROUNDS
from pytest_nash.hardware.latency import seconds
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session
from pytest_nash.runner.training_data import TrainingData
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.schema.training import Stage
from pytest_nash.training import distributed
from pytest_nash.training.distillation import step_count

CHARACTERS_PER_TOKEN = 3.8
TYPICAL_LENGTH = 0.5  # of max_new_tokens
LAYER_OVERHEAD_S = 0.0008  # Python's share of a decoder layer's step
EFFICIENCY = 0.7  # of a bare matrix product's speed
PASSES_PER_BACKWARD = 3
SAMPLED_ROWS = 500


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


def announce(session: Session, suites: Sequence[Suite], work: str, duration: float) -> None:
    if samples := {suite.name: None for suite in suites if session.inputs.source(suite).notice}:
        say(f"nash: real data cannot be had, so these run on bundled samples: {', '.join(samples)}")
    minutes = round(duration / 60)
    expected = f"about {minutes / 60:.0f} hours" if minutes > 150 else f"about {minutes} minutes"
    expected = expected if minutes > 1 else "a minute or so"
    device = session.hardware.get("gpu") or f"{session.hardware['threads']} CPU threads"
    device = device if distributed.count() == 1 else f"{distributed.count()} processes of {device}"
    say(f"nash: {session.settings.model} on {device}, {work}; expected to take {expected}")


def forecast(session: Session, jobs: Sequence[Job]) -> float:
    costs = measure_costs(session)
    total, counted = pruning(session, costs, jobs), set[Path]()
    for job in jobs:
        suite, goal, share = job.suite, job.goal, _share(session, job.goal)
        examples = session.sample(suite, session.dense).examples
        length = _tokens([example.input for example in examples], suite.decoding.max_input_tokens)
        steps = suite.decoding.max_new_tokens * suite.decoding.num_beams
        dense = session.readings_entry(session.dense, suite, examples)
        if job.kind == "speed":
            rounds = 1 + USUAL_ROUNDS * (2 if session.settings.update else 1)
            one = costs.generation(suite.timed_batch(session.effort), length, TYPICAL_LENGTH * steps)
            total += rounds * (1 + share) * one
        else:
            unpruned = goal is not None and goal.prunes and not session.pruner.is_cached(suite, goal)
            passes = (not dense.exists() and dense not in counted) + share * (unpruned or not dense.exists())
            total += passes * costs.generation(len(examples), length, steps)
            if session.settings.may_store(not _has_baseline(session, job)):
                total += passes * costs.generation(session.looks(suite)[-1] - len(examples), length, steps)
            counted.add(dense)
    return total


def _has_baseline(session: Session, job: Job) -> bool:
    """Under any signature."""
    settings = session.settings
    name = f"quality-{settings.recipe(job.goal, job.suite.strategy_name)}-{session.effort_name}-*.json"
    return any((settings.baselines / settings.baseline_name / job.suite.name).glob(name))


def pruning(session: Session, costs: Costs, jobs: Sequence[Job]) -> float:
    total, pruner = 0.0, session.pruner
    models = {(tuple(own.name for own in job.suite.calibration_suites), job.goal): job.suite for job in jobs}
    for (_, goal), suite in models.items():
        if goal is None or not goal.prunes or pruner.is_cached(suite, goal):
            continue
        if session.settings.learns_masks:
            training_data, share = pruner.training_data(suite), _share(session, goal)
            total += stage(costs, training_data, training_data.settings.masks, 1 + PASSES_PER_BACKWARD)
            total += stage(costs, training_data, training_data.settings.final, PASSES_PER_BACKWARD * share)
        else:
            total += _recovery(session, costs, suite, _share(session, goal))
    return total


def stage(costs: Costs, training_data: TrainingData, own: Stage, passes: float = PASSES_PER_BACKWARD) -> float:
    """`passes` are the dense model's forward passes that one row's work amounts to."""
    rows, settings = training_data.rows, training_data.settings
    some = rows.training[:: 1 + len(rows.training) // SAMPLED_ROWS]
    read = fmean(_tokens([row.input], row.decoding.max_input_tokens) for row in some)
    written = fmean(_tokens([row.reference], row.decoding.max_new_tokens) for row in some)
    steps = settings.steps(own, len(rows.training))
    count = steps * own.batch_size * passes + min(steps, settings.checks) * len(rows.held_out)
    return count * (read * costs.input_token + written * costs.output_token) / distributed.count()


def _share(session: Session, goal: Goal | None) -> float:
    """Of the dense model's work that is left."""
    if goal is None:
        return 0.5
    return 1 / goal.speedup if goal.speedup else 1 - (session.pruner.sparsity(goal) or 0)


def _recovery(session: Session, costs: Costs, suite: Suite, share: float) -> float:
    effort, decoding = (
        session.effort.scaled(session.dense.checkpoint.size.weights),
        suite.main_calibration_suite.decoding,
    )
    texts = session.pruner.calibration(suite)
    length = _tokens(texts, min(effort.input_tokens, decoding.max_input_tokens))
    rows = min(len(texts), int(effort.calibration_tokens / length))
    tokens, written = rows * length, TYPICAL_LENGTH * decoding.max_new_tokens
    ranked, refitted = min(tokens, effort.importance_tokens), min(tokens, effort.refit_tokens)
    encoding = share * tokens + PASSES_PER_BACKWARD * ranked + 2 * refitted
    trained = step_count(effort, rows) * effort.batch * PASSES_PER_BACKWARD * share
    if effort.trains_encoder:  # after a first pass over the rows
        trained += min(rows, effort.steps * effort.batch) * PASSES_PER_BACKWARD * share
        encoding += trained * length
    decoded = (3 * rows + PASSES_PER_BACKWARD * ranked / length + trained) * written
    targets = costs.generation(rows, length, decoding.max_new_tokens)
    return targets + encoding * costs.input_token + decoded * costs.output_token


def _tokens(texts: Sequence[str], limit: int) -> float:
    return fmean(min(limit, 1 + len(text) / CHARACTERS_PER_TOKEN) for text in texts)


@cache
def _seconds_per_weight(device: torch.device, rows: int) -> float:
    matrix = torch.ones(16384, 1024, device=device)  # larger than a processor's cache

    def product() -> None:
        torch.nn.functional.linear(matrix[:rows], matrix)

    return min(seconds(product, device) for _ in range(4)) / matrix.numel() / rows


def measure_costs(session: Session) -> Costs:
    dense = session.dense.checkpoint
    size, head = dense.size, dense.model.get_output_embeddings().weight.numel()
    multiply, read = _seconds_per_weight(session.device, 256) / EFFICIENCY, _seconds_per_weight(session.device, 1)
    return Costs(
        input_token=multiply * (size.encoder.weights + size.decoder.weights / 8),
        output_token=multiply * (size.decoder.weights + head),
        step=read * (size.decoder.weights + head) + LAYER_OVERHEAD_S * size.decoder.layers,
        batch_tokens=BATCH_LIMITS[session.device.type][1],
    )
