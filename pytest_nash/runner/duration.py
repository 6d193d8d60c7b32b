"""A rough forecast of a run's duration, from the work that the cache does not hold and the device's speed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import torch

from pytest_nash.backends.transformers.generation import BATCH_LIMITS
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.recipe import Recipe
from pytest_nash.gate.speed import USUAL_ROUNDS
from pytest_nash.hardware.latency import seconds
from pytest_nash.inference.generate import Task
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.calibration import SPEECH_POSITIONS, effort_for, recording_count
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.models import Models
from pytest_nash.runner.pruning.pruner import Pruner
from pytest_nash.runner.pruning.training_data import TrainingData
from pytest_nash.runner.session import Session
from pytest_nash.runner.signature import stored_baselines
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.schema.training import Stage
from pytest_nash.training import distributed
from pytest_nash.training.distillation import step_count
from pytest_nash.training.precision import has_bfloat16

CHARACTERS_PER_TOKEN = 3.8
CLIP_POSITIONS = 1500  # of Whisper's encoder
TYPICAL_LENGTH = 0.5  # a typical output's length, as a share of the longest
MAX_TRANSLATION_RATIO = 2  # the longest output's length over the mean input's
LAYER_OVERHEAD_S = 0.0008  # Python's share of a decoder layer's step
EFFICIENCY = 0.7  # of a bare matrix product's speed
MIN_RECOVERY_SHARE = 0.3  # as bfloat16 speeds up only the matrix products
PASSES_PER_BACKWARD = 3  # the cost of a forward and a backward pass, in forward passes
SAMPLED_ROWS = 500  # the training rows from which mean lengths are estimated
CANDIDATE_SHARE = 0.5  # of the dense model's work
SEARCHED_SHARE = 0.25  # likewise, for a trial in int8
# The share of a pruning's work that a search's trial does. A long trial, which trains the encoder, is shortened to
# suit its sparsity.
TRIAL_SHARE = 0.7
LONG_TRIAL_SHARE = 0.3


@dataclass(frozen=True)
class Costs:
    """The seconds that each kind of work takes the dense model."""

    input_token: float
    output_token: float
    step: float  # reading the decoder's weights once, whatever the batch
    batch_tokens: int  # the most input tokens in a batch
    recovery_share: float  # the factor on these costs in recovery, which uses bfloat16 where the device has it

    def generation(self, rows: int, length: float, steps: float) -> float:
        """Return the seconds to generate `steps` tokens for each of `rows` inputs of `length` tokens."""
        batches = 1 + rows * length // self.batch_tokens
        return rows * length * self.input_token + steps * (batches * self.step + rows * self.output_token)


def gating(items: Sequence[Item], models: Models) -> float | None:
    """Return the seconds that these items should take, or None if the first model's costs are unknown."""
    dense = models.first
    if not isinstance(dense, Seq2SeqModel):
        return None
    costs = measure_costs(dense.checkpoint, dense.device)
    wanted = [(item.job.suite, item.job.recipe) for item in items if item.job.recipe]
    total = pruning(models.pruner, costs, wanted) if wanted else 0
    counted: set[Path | None] = set()  # the cache entries of dense outputs, which a sweep's items share
    for item in items:
        job = item.job
        suite = job.suite
        share = _candidate_share(job, models)
        examples = item.data.sample(suite, dense).examples
        length = _mean_tokens([row.audio or row.input for row in examples], suite.decoding.max_input_tokens)
        steps = _max_output_tokens(suite.decoding, length) * suite.decoding.num_beams
        if job.kind == "speed":
            rounds = 1 + USUAL_ROUNDS * (2 if item.settings.update else 1)
            batch_size = suite.timed_batch(item.environment.effort)
            batch_seconds = costs.generation(batch_size, length, TYPICAL_LENGTH * steps)
            total += rounds * (1 + share) * batch_seconds
            continue
        entry = item.predictor.entry(dense, Task.of(dense, suite, examples, alone=job.mode == "alone"))
        is_unscored = not (entry and entry.exists())
        is_unpruned = job.recipe is not None and not models.pruner.is_cached(suite, job.recipe)
        passes = 0.0  # over the rows, where the dense model's pass counts as 1
        if is_unscored and entry not in counted:
            passes += 1
        if is_unscored or is_unpruned:
            passes += share
        total += passes * costs.generation(len(examples), length, steps)
        is_new = not stored_baselines(job, item.settings, item.environment.effort_name)
        if item.settings.may_store(is_new):  # a baseline is stored with the rows of every look
            later_rows = item.data.looks(suite, dense)[-1] - len(examples)
            total += passes * costs.generation(later_rows, length, steps)
        counted.add(entry)
    return total


def _candidate_share(job: Job, models: Models) -> float:
    """Return the work of a job's second model, as a share of the first model's."""
    if isinstance(job.variant, Recipe):
        return _work_share(models.pruner, job.variant)
    return 0 if job.mode == "alone" else CANDIDATE_SHARE


def pruning(pruner: Pruner, costs: Costs, wanted: Sequence[tuple[Suite, Recipe]]) -> float:
    """Return the seconds to make those of the wanted models that the cache does not hold."""
    total = 0.0
    # Suites that are calibrated on the same suites share one model for each recipe.
    suite_by_model = {}
    for suite, recipe in wanted:
        calibration_names = tuple(other.name for other in suite.calibration_suites)
        suite_by_model[calibration_names, recipe] = suite
    for (_, recipe), suite in suite_by_model.items():
        if not recipe.prunes or pruner.is_cached(suite, recipe):
            continue
        share = _work_share(pruner, recipe)
        if pruner.learns_masks(recipe):
            data = pruner.training_data(suite)
            total += training(costs, data, data.settings.masks, 1 + PASSES_PER_BACKWARD)
            total += training(costs, data, data.settings.final, PASSES_PER_BACKWARD * share)
        else:
            total += _recovery_seconds(pruner, costs, suite, share)
    return total


def searching(session: Session, suite: Suite, rows: Mapping[Suite, tuple[int, int]], trials: int) -> float:
    """Return the seconds of a search that prunes `trials` times.

    `rows` gives each suite's number of held-out rows, and its number of rows that confirm the result.
    """
    pruner = session.models.pruner
    costs = measure_costs(pruner.dense, torch.device(session.environment.device))
    total = 0.0
    for scored_suite, (held_out, confirmed) in rows.items():
        length = _mean_tokens(pruner.calibration(suite), scored_suite.decoding.max_input_tokens)
        # Both are in rows of the dense model's work.
        trial_rows = held_out * (1 + (1 + trials) * SEARCHED_SHARE)
        confirmation_rows = confirmed * (1 + CANDIDATE_SHARE)
        steps = _max_output_tokens(scored_suite.decoding, length) * scored_suite.decoding.num_beams
        total += costs.generation(round(trial_rows + confirmation_rows), length, steps)
    share = LONG_TRIAL_SHARE if session.environment.effort.trains_encoder else TRIAL_SHARE
    return total + trials * share * _recovery_seconds(pruner, costs, suite, CANDIDATE_SHARE)


def training(costs: Costs, data: TrainingData, stage: Stage, passes: float = PASSES_PER_BACKWARD) -> float:
    """Return the seconds of one stage of training, where a row costs `passes` of the dense model's forward passes."""
    rows = data.rows
    settings = data.settings
    stride = 1 + len(rows.training) // SAMPLED_ROWS
    sample = rows.training[::stride]
    input_tokens = fmean(_mean_tokens([row.input], row.decoding.max_input_tokens) for row in sample)
    output_tokens = fmean(_mean_tokens([row.reference], row.decoding.max_new_tokens) for row in sample)
    steps = settings.steps(stage, len(rows.training))
    training_passes = steps * stage.batch_size * passes
    held_out_passes = min(steps, settings.checks) * len(rows.held_out)
    pass_seconds = input_tokens * costs.input_token + output_tokens * costs.output_token
    return (training_passes + held_out_passes) * pass_seconds / distributed.count()


def _work_share(pruner: Pruner, recipe: Recipe) -> float:
    """Return the share of the dense model's work that a recipe leaves."""
    if recipe.goal.speedup:
        return 1 / recipe.goal.speedup
    return 1 - (pruner.sparsity(recipe) or 0)


def _recovery_seconds(pruner: Pruner, costs: Costs, suite: Suite, share: float) -> float:
    """Return the seconds to prune and recover a model that keeps that share of the dense model's work."""
    effort = effort_for(pruner.dense, pruner.environment.effort)
    texts = pruner.calibration(suite)
    decoding = suite.main_calibration_suite.decoding
    length = _mean_tokens(texts, min(effort.input_tokens, decoding.max_input_tokens))
    if pruner.dense.family.takes_audio:
        rows = recording_count(pruner.dense, len(texts), effort)
        positions = SPEECH_POSITIONS
    else:
        rows = min(len(texts), int(effort.calibration_tokens / length))
        positions = 1
    long_length = _mean_tokens(texts, min(effort.long_input_tokens, decoding.max_input_tokens))
    length = (length + long_length) / 2
    tokens = rows * length
    ranked_tokens = min(tokens, effort.importance_tokens * positions)
    refitted_tokens = min(tokens, effort.refit_tokens * positions)
    encoded_tokens = share * tokens + PASSES_PER_BACKWARD * ranked_tokens + 2 * refitted_tokens
    trained_rows = step_count(effort, rows) * effort.batch * PASSES_PER_BACKWARD * share
    if effort.trains_encoder:  # after a first pass over the rows
        trained_rows += min(rows, effort.steps * effort.batch) * PASSES_PER_BACKWARD * share
        encoded_tokens += trained_rows * length
    longest = _max_output_tokens(decoding, length)
    decoded_rows = 3 * rows + PASSES_PER_BACKWARD * ranked_tokens / length + trained_rows
    decoded_tokens = decoded_rows * TYPICAL_LENGTH * longest
    target_seconds = costs.generation(rows, length, longest)
    encoder_seconds = encoded_tokens * costs.input_token
    decoder_seconds = decoded_tokens * costs.output_token
    return costs.recovery_share * (target_seconds + encoder_seconds + decoder_seconds)


def _max_output_tokens(decoding: Decoding, input_length: float) -> float:
    """Return the length of the longest output of a batch, in tokens."""
    if decoding.target_language:
        return min(decoding.max_new_tokens, MAX_TRANSLATION_RATIO * input_length)
    return decoding.max_new_tokens


def _mean_tokens(inputs: Sequence[TextOrClip], limit: int) -> float:
    """Estimate the mean length of these inputs in tokens. A text is cut at `limit`; a clip has a fixed length."""
    return fmean(
        min(limit, 1 + len(each) / CHARACTERS_PER_TOKEN) if isinstance(each, str) else CLIP_POSITIONS for each in inputs
    )


@cache
def _seconds_per_weight(device: torch.device, rows: int, dtype: torch.dtype = torch.float32) -> float:
    """Time a matrix product with this number of rows, and return its seconds for each weight and row."""
    matrix = torch.ones(16384, 1024, device=device, dtype=dtype)  # larger than a processor's cache

    def product() -> None:
        torch.nn.functional.linear(matrix[:rows], matrix)

    fastest = min(seconds(product, device) for _ in range(4))
    return fastest / matrix.numel() / rows


def measure_costs(dense: Checkpoint, device: torch.device) -> Costs:
    """Estimate the dense model's costs from its size and the speed of the device's matrix products."""
    size = dense.size
    projection_weights = dense.model.get_output_embeddings().weight.numel()
    step_weights = size.decoder.weights + projection_weights
    # A product with many rows is bound by arithmetic, and a product with one row by reading the weights.
    multiply_s = _seconds_per_weight(device, 256) / EFFICIENCY
    read_s = _seconds_per_weight(device, 1)
    bfloat16_s = multiply_s
    if has_bfloat16(device):
        bfloat16_s = _seconds_per_weight(device, 256, torch.bfloat16) / EFFICIENCY
    _, max_batch_tokens = BATCH_LIMITS[device.type]
    return Costs(
        input_token=multiply_s * (size.encoder.weights + size.decoder.weights / 8),
        output_token=multiply_s * step_weights,
        step=read_s * step_weights + LAYER_OVERHEAD_S * size.decoder.layers,
        batch_tokens=max_batch_tokens,
        recovery_share=min(1, max(MIN_RECOVERY_SHARE, bfloat16_s / multiply_s)),
    )
