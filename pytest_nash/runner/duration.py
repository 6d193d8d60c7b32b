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
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.gate.speed import USUAL_ROUNDS
from pytest_nash.hardware.latency import seconds
from pytest_nash.inference.generate import Task
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.calibration import SPEECH_POSITIONS, effort_for, recording_count
from pytest_nash.runner.item import Item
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
TYPICAL_LENGTH = 0.5  # of the longest output
LONGEST_TRANSLATION = 2  # times the mean input
LAYER_OVERHEAD_S = 0.0008  # Python's share of a decoder layer's step
EFFICIENCY = 0.7  # of a bare matrix product's speed
LEAST_RECOVERY_SHARE = 0.3  # as not all of it is products in bfloat16
PASSES_PER_BACKWARD = 3
SAMPLED_ROWS = 500
CANDIDATE_SHARE = 0.5  # of the dense model's work
SEARCHED_SHARE = 0.25  # likewise, for a trial in int8
# Of a pruning's work, that a trial of a search does. One that trains the encoder is shortened to suit its sparsity.
TRIAL_SHARE, LONG_TRIAL_SHARE = 0.7, 0.3


@dataclass(frozen=True)
class Costs:
    """Seconds, for the dense model."""

    input_token: float
    output_token: float
    step: float  # reading the decoder's weights once, whatever the batch
    batch_tokens: int
    recovery_share: float  # of those seconds that recovery takes, in bfloat16 where the device has it

    def generation(self, rows: int, length: float, steps: float) -> float:
        batches = 1 + rows * length // self.batch_tokens
        return rows * length * self.input_token + steps * (batches * self.step + rows * self.output_token)


def announce(session: Session, suites: Sequence[Suite], work: str, seconds: float | None) -> None:
    if samples := {suite.name: None for suite in suites if session.data.source(suite).notice}:
        say(f"nash: real data cannot be had, so these run on bundled samples: {', '.join(samples)}")
    hardware = session.environment.hardware
    device = hardware.get("gpu") or f"{hardware['threads']} CPU threads"
    device = device if distributed.count() == 1 else f"{distributed.count()} processes of {device}"
    expected = "" if seconds is None else f"; expected to take {_duration(seconds)}"
    where = f" on {device}" * session.models.first.info.in_process
    say(f"nash: {session.settings.first}{where}, {work}{expected}")


def _duration(seconds: float) -> str:
    if (minutes := round(seconds / 60)) <= 1:
        return "a minute or so"
    return f"about {minutes / 60:.0f} hours" if minutes > 150 else f"about {minutes} minutes"


def gating(items: Sequence[Item], models: Models) -> float | None:
    """Seconds, unless the dense model is of a kind whose costs are unknown."""
    if not isinstance(dense := models.first, Seq2SeqModel):
        return None
    costs, counted = measure_costs(dense.checkpoint, dense.device), set[Path | None]()
    wanted = [(item.job.suite, item.job.recipe) for item in items if item.job.recipe]
    total = pruning(models.pruner, costs, wanted) if wanted else 0
    for item in items:
        job, suite, settings, environment = item.job, item.job.suite, item.settings, item.environment
        share = _share(models.pruner, job.variant) if isinstance(job.variant, Recipe) else CANDIDATE_SHARE
        share *= job.mode != "alone"
        examples = item.data.sample(suite, dense).examples
        length = _tokens([row.audio or row.input for row in examples], suite.decoding.max_input_tokens)
        steps = _longest(suite.decoding, length) * suite.decoding.num_beams
        if job.kind == "speed":
            rounds = 1 + USUAL_ROUNDS * (2 if settings.update else 1)
            one = costs.generation(suite.timed_batch(environment.effort), length, TYPICAL_LENGTH * steps)
            total += rounds * (1 + share) * one
            continue
        outputs = item.predictor.entry(dense, Task.of(dense, suite, examples, alone=job.mode == "alone"))
        unscored = not (outputs and outputs.exists())
        unpruned = job.recipe is not None and not models.pruner.is_cached(suite, job.recipe)
        passes = (unscored and outputs not in counted) + share * (unpruned or unscored)
        total += passes * costs.generation(len(examples), length, steps)
        if settings.may_store(not stored_baselines(job, settings, environment.effort_name)):
            total += passes * costs.generation(item.data.looks(suite, dense)[-1] - len(examples), length, steps)
        counted.add(outputs)
    return total


def pruning(pruner: Pruner, costs: Costs, wanted: Sequence[tuple[Suite, Recipe]]) -> float:
    total = 0.0
    models = {(tuple(other.name for other in suite.calibration_suites), recipe): suite for suite, recipe in wanted}
    for (_, recipe), suite in models.items():
        if not recipe.prunes or pruner.is_cached(suite, recipe):
            continue
        share = _share(pruner, recipe)
        if pruner.learns_masks(recipe):
            data = pruner.training_data(suite)
            total += training(costs, data, data.settings.masks, 1 + PASSES_PER_BACKWARD)
            total += training(costs, data, data.settings.final, PASSES_PER_BACKWARD * share)
        else:
            total += _recovery(pruner, costs, suite, share)
    return total


def searching(session: Session, suite: Suite, rows: Mapping[Suite, tuple[int, int]], trials: int) -> float:
    """`suite` is pruned on so many times. `rows` are those that are held out, and those that confirm."""
    pruner = session.models.pruner
    costs, total = measure_costs(pruner.dense, torch.device(session.environment.device)), 0.0
    for scored, (held_out, confirmed) in rows.items():
        length = _tokens(pruner.calibration(suite), scored.decoding.max_input_tokens)
        count = held_out * (1 + (1 + trials) * SEARCHED_SHARE) + confirmed * (1 + CANDIDATE_SHARE)
        total += costs.generation(round(count), length, _longest(scored.decoding, length) * scored.decoding.num_beams)
    share = LONG_TRIAL_SHARE if session.environment.effort.trains_encoder else TRIAL_SHARE
    return total + trials * share * _recovery(pruner, costs, suite, CANDIDATE_SHARE)


def training(costs: Costs, data: TrainingData, stage: Stage, passes: float = PASSES_PER_BACKWARD) -> float:
    """`passes` are the dense model's forward passes that one row's work amounts to."""
    rows, settings = data.rows, data.settings
    some = rows.training[:: 1 + len(rows.training) // SAMPLED_ROWS]
    read = fmean(_tokens([row.input], row.decoding.max_input_tokens) for row in some)
    written = fmean(_tokens([row.reference], row.decoding.max_new_tokens) for row in some)
    steps = settings.steps(stage, len(rows.training))
    count = steps * stage.batch_size * passes + min(steps, settings.checks) * len(rows.held_out)
    return count * (read * costs.input_token + written * costs.output_token) / distributed.count()


def _share(pruner: Pruner, recipe: Recipe) -> float:
    """Of the dense model's work that is left."""
    return 1 / recipe.goal.speedup if recipe.goal.speedup else 1 - (pruner.sparsity(recipe) or 0)


def _recovery(pruner: Pruner, costs: Costs, suite: Suite, share: float) -> float:
    effort = effort_for(pruner.dense, pruner.environment.effort)
    texts, decoding = pruner.calibration(suite), suite.main_calibration_suite.decoding
    length = _tokens(texts, min(effort.input_tokens, decoding.max_input_tokens))
    if pruner.dense.family.takes_audio:
        rows, positions = recording_count(pruner.dense, len(texts), effort), SPEECH_POSITIONS
    else:
        rows, positions = min(len(texts), int(effort.calibration_tokens / length)), 1
    tokens, written = rows * length, TYPICAL_LENGTH * _longest(decoding, length)
    ranked, refitted = (min(tokens, budget * positions) for budget in (effort.importance_tokens, effort.refit_tokens))
    encoding = share * tokens + PASSES_PER_BACKWARD * ranked + 2 * refitted
    trained = step_count(effort, rows) * effort.batch * PASSES_PER_BACKWARD * share
    if effort.trains_encoder:  # after a first pass over the rows
        trained += min(rows, effort.steps * effort.batch) * PASSES_PER_BACKWARD * share
        encoding += trained * length
    decoded = (3 * rows + PASSES_PER_BACKWARD * ranked / length + trained) * written
    targets = costs.generation(rows, length, _longest(decoding, length))
    return costs.recovery_share * (targets + encoding * costs.input_token + decoded * costs.output_token)


def _longest(decoding: Decoding, input_length: float) -> float:
    """Of a batch's outputs."""
    if decoding.target_language:
        return min(decoding.max_new_tokens, LONGEST_TRANSLATION * input_length)
    return decoding.max_new_tokens


def _tokens(inputs: Sequence[TextOrClip], limit: int) -> float:
    return fmean(
        min(limit, 1 + len(each) / CHARACTERS_PER_TOKEN) if isinstance(each, str) else CLIP_POSITIONS for each in inputs
    )


@cache
def _seconds_per_weight(device: torch.device, rows: int, dtype: torch.dtype = torch.float32) -> float:
    matrix = torch.ones(16384, 1024, device=device, dtype=dtype)  # larger than a processor's cache

    def product() -> None:
        torch.nn.functional.linear(matrix[:rows], matrix)

    return min(seconds(product, device) for _ in range(4)) / matrix.numel() / rows


def measure_costs(dense: Checkpoint, device: torch.device) -> Costs:
    size, head = dense.size, dense.model.get_output_embeddings().weight.numel()
    multiply, read = _seconds_per_weight(device, 256) / EFFICIENCY, _seconds_per_weight(device, 1)
    halved = _seconds_per_weight(device, 256, torch.bfloat16) / EFFICIENCY if has_bfloat16(device) else multiply
    return Costs(
        input_token=multiply * (size.encoder.weights + size.decoder.weights / 8),
        output_token=multiply * (size.decoder.weights + head),
        step=read * (size.decoder.weights + head) + LAYER_OVERHEAD_S * size.decoder.layers,
        batch_tokens=BATCH_LIMITS[device.type][1],
        recovery_share=min(1, max(LEAST_RECOVERY_SHARE, halved / multiply)),
    )
