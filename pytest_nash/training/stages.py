"""What the stages of the paper's protocol share: their settings as the loop takes them, and held-out losses."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.suite.protocol import Stage, Training
from pytest_nash.training import processes
from pytest_nash.training.forward import Dropout, seed_of
from pytest_nash.training.loop import Group, Part, Plan
from pytest_nash.training.pairs import Pair, Pairs, Rows
from pytest_nash.training.precision import mixed_precision
from pytest_nash.training.resuming import Progress

RATES = {"t5": 3e-4, "bart": 3e-5}


@dataclass(frozen=True)
class Course:
    dense: Checkpoint
    rows: Rows
    settings: Training
    folder: Path  # for checkpoints

    @property
    def pairs(self) -> Pairs:
        return Pairs(self.dense, self.rows.training)

    def steps(self, stage: Stage) -> int:
        return self.settings.steps(stage, len(self.rows.training))

    def plan(self, stage: Stage, title: str) -> Plan:
        own = self.settings
        progress = Progress(self.folder / f"{title.replace(' ', '-')}.safetensors", own.save_every_seconds)
        schedule = self.steps(stage), stage.batch_size, own.checks, stage.warm_up
        return Plan(title, *schedule, own.betas, seed_of(own.seed, title), own.micro_batch_size, progress)

    def group(self, stage: Stage, weights: Sequence[nn.Parameter]) -> Group:
        rate = stage.learning_rate or RATES[self.dense.config.model_type]
        return Group(weights, rate, stage.weight_decay, self.settings.max_gradient_norm)

    def dropout(self, plan: Plan, part: Part[Pair]) -> Dropout:
        return Dropout(self.settings.dropout, [seed_of(plan.seed, part.step, place) for place in part.places])

    def precision(self) -> AbstractContextManager[None]:
        return mixed_precision(self.dense.model.device) if self.settings.mixed_precision else nullcontext()

    def held_out_loss(self, stage: Stage, total: Callable[[Sequence[Pair]], Tensor]) -> float:
        """Per target token, from a function that sums over them."""
        pairs = list(processes.own_part(Pairs(self.dense, self.rows.held_out)))
        size = self.settings.micro_batch_size or stage.batch_size
        own = sum(float(total(pairs[start : start + size])) for start in range(0, len(pairs), size))
        loss, tokens = processes.summed([own, target_tokens(pairs)])
        return loss / tokens


def target_tokens(pairs: Sequence[Pair]) -> int:
    return sum(len(pair.target) for pair in pairs)
