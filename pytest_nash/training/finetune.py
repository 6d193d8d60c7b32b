"""A long training run under the paper's protocol, and its plainest stage: training every weight on the references."""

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
    dense: Checkpoint
    rows: TextPairs
    settings: Training
    folder: Path  # for checkpoints

    @property
    def pairs(self) -> TokenPairs:
        return TokenPairs(self.dense, self.rows.training)

    def steps(self, stage: Stage) -> int:
        return self.settings.steps(stage, len(self.rows.training))

    def schedule(self, stage: Stage, title: str) -> Schedule:
        keys = self.settings
        progress = CheckpointFile(self.folder / f"{title.replace(' ', '-')}.safetensors", keys.save_every_seconds)
        schedule = self.steps(stage), stage.batch_size, keys.checks, stage.warm_up
        return Schedule(title, *schedule, keys.betas, seed_of(keys.seed, title), keys.micro_batch_size, progress)

    def group(self, stage: Stage, weights: Sequence[nn.Parameter]) -> Group:
        rate = stage.learning_rate or self.dense.family.learning_rate
        assert rate is not None
        return Group(weights, rate, stage.weight_decay, self.settings.max_gradient_norm)

    def dropout(self, schedule: Schedule, part: BatchPart[TokenPair]) -> Dropout:
        return Dropout(self.settings.dropout, [seed_of(schedule.seed, part.step, place) for place in part.places])

    def precision(self) -> AbstractContextManager[None]:
        return mixed_precision(self.dense.model.device) if self.settings.mixed_precision else nullcontext()

    def held_out_loss(self, stage: Stage, total: Callable[[Sequence[TokenPair]], Tensor]) -> float:
        """Per target token, from a function that sums over them."""
        pairs = list(distributed.local_part(TokenPairs(self.dense, self.rows.held_out)))
        halving = Halving(CHECKING, self.settings.micro_batch_size or stage.batch_size)
        local_loss = sum(map(float, halving.parts(total, pairs)))
        loss, tokens = distributed.summed([local_loss, target_tokens(pairs)])
        return loss / tokens


def target_tokens(pairs: Sequence[TokenPair]) -> int:
    return sum(len(pair.target) for pair in pairs)


def finetune(
    model: Any, training_run: TrainingRun, stage: Stage, frozen: Collection[Tensor | None] = frozenset()
) -> None:
    schedule = training_run.schedule(stage, "fine-tuning")
    if not schedule.steps:
        return

    def total(pairs: Sequence[TokenPair], dropout: Dropout | None = None) -> Tensor:
        with training_run.precision():
            logits = forward(model, pairs, dropout=dropout).logits
        targets = torch.cat([pair.target for pair in pairs])
        return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none").sum()

    def loss(part: BatchPart[TokenPair]) -> Tensor:
        return total(part.rows, training_run.dropout(schedule, part)) / target_tokens(part.batch)

    weights = [weight for weight in model.parameters() if weight.numel() and weight not in frozen]
    best = BestWeights(weights, lambda: training_run.held_out_loss(stage, total))
    before = float(best.loss)
    train([training_run.group(stage, weights)], loss, training_run.pairs, best, schedule)
    say(f"  fine-tuning took the held-out loss from {before:.3f} to {float(best.loss):.3f}")
    if float(best.loss) == before:
        say("  no checkpoint beat the starting weights, so they are kept: try a lower `learning_rate`")
