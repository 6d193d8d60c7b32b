"""A long training run under the NASH paper's protocol, and its simplest stage: fine-tuning on the rows' targets."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.progress import say
from pytest_nash.hardware.halving import Halving
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.suite.schema.training import Stage, Training
from pytest_nash.training import distributed
from pytest_nash.training.checkpoints import CheckpointFile
from pytest_nash.training.dataset import TextPairs, TokenPair, TokenPairs
from pytest_nash.training.forward import Dropout, forward, seed_of
from pytest_nash.training.loop import CHECKING, BatchPart, BestWeights, Schedule, train
from pytest_nash.training.optimizer import Group
from pytest_nash.training.precision import mixed_precision


@dataclass(frozen=True)
class TrainingRun:
    """What the stages of a long training run share: the dense model, the rows and the settings."""

    dense: Checkpoint
    rows: TextPairs
    settings: Training
    folder: Path  # for checkpoints

    @property
    def pairs(self) -> TokenPairs:
        """The training rows, as token ids."""
        return TokenPairs(self.dense, self.rows.training)

    def steps(self, stage: Stage) -> int:
        """Return how many steps a stage takes on these rows."""
        return self.settings.steps(stage, len(self.rows.training))

    def schedule(self, stage: Stage, title: str) -> Schedule:
        """Return a stage's schedule. The title also decides its seed and the name of its checkpoint file."""
        settings = self.settings
        file_stem = title.replace(" ", "-")
        progress = CheckpointFile(self.folder / f"{file_stem}.safetensors", settings.save_every_seconds)
        return Schedule(
            title=title,
            steps=self.steps(stage),
            batch=stage.batch_size,
            checks=settings.checks,
            warm_up=stage.warm_up,
            betas=settings.betas,
            seed=seed_of(settings.seed, title),
            micro_batch=settings.micro_batch_size,
            progress=progress,
        )

    def group(self, stage: Stage, weights: Sequence[nn.Parameter]) -> Group:
        """Return the optimizer group for a model's weights, at the stage's learning rate or else the family's."""
        rate = stage.learning_rate or self.dense.family.learning_rate
        assert rate is not None
        return Group(weights, rate, stage.weight_decay, self.settings.max_gradient_norm)

    def dropout(self, schedule: Schedule, part: BatchPart[TokenPair]) -> Dropout:
        """Return the dropout for a part of a batch. A row's seed depends on the step and its place in the batch."""
        seeds = [seed_of(schedule.seed, part.step, place) for place in part.places]
        return Dropout(self.settings.dropout, seeds)

    def precision(self) -> AbstractContextManager[None]:
        """Return a context that turns mixed precision on, if the settings ask for it."""
        return mixed_precision(self.dense.model.device) if self.settings.mixed_precision else nullcontext()

    def held_out_loss(self, stage: Stage, total: Callable[[Sequence[TokenPair]], Tensor]) -> float:
        """Return the held-out loss per target token. `total` gives a batch's loss, summed over its target tokens."""
        held_out = TokenPairs(self.dense, self.rows.held_out)
        pairs = list(distributed.local_part(held_out))
        halving = Halving(CHECKING, self.settings.micro_batch_size or stage.batch_size)
        local_loss = sum(float(part_loss) for part_loss in halving.parts(total, pairs))
        loss, tokens = distributed.summed([local_loss, target_tokens(pairs)])
        return loss / tokens


def target_tokens(pairs: Sequence[TokenPair]) -> int:
    """Count the tokens in the pairs' targets."""
    return sum(len(pair.target) for pair in pairs)


def finetune(
    model: Any, training_run: TrainingRun, stage: Stage, frozen: Collection[Tensor | None] = frozenset()
) -> None:
    """Train every weight but the `frozen` ones on the targets, and keep the state with the least held-out loss."""
    schedule = training_run.schedule(stage, "fine-tuning")
    if not schedule.steps:
        return

    def summed_loss(pairs: Sequence[TokenPair], dropout: Dropout | None = None) -> Tensor:
        with training_run.precision():
            logits = forward(model, pairs, dropout=dropout).logits
        targets = torch.cat([pair.target for pair in pairs])
        return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none").sum()

    def part_loss(part: BatchPart[TokenPair]) -> Tensor:
        dropout = training_run.dropout(schedule, part)
        return summed_loss(part.rows, dropout) / target_tokens(part.batch)

    weights = [weight for weight in model.parameters() if weight.numel() and weight not in frozen]
    best = BestWeights(weights, lambda: training_run.held_out_loss(stage, summed_loss))
    loss_before = float(best.loss)
    train([training_run.group(stage, weights)], part_loss, training_run.pairs, best, schedule)
    loss_after = float(best.loss)
    say(f"  fine-tuning took the held-out loss from {loss_before:.3f} to {loss_after:.3f}")
    if loss_after == loss_before:
        say("  no checkpoint beat the starting weights, so they are kept: try a lower `learning_rate`")
