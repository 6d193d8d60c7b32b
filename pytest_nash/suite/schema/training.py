"""The keys under a suite file's `training`. The defaults are the paper's protocol."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from pytest_nash.suite.schema.types import Count, NotNegative, Positive, Section, Share

LOGISTICS = {"micro_batch_size", "save_every_seconds"}  # settings that change a result only through rounding


class Stage(Section):
    """The length and the optimizer settings of one stage of training."""

    epochs: Positive | None = None
    steps: Annotated[int, Field(ge=0)] | None = None
    batch_size: Count = 8
    learning_rate: Positive | None = None  # the default depends on the model's family
    warm_up: Share = 0  # a share of the steps
    weight_decay: NotNegative = 0

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise ValueError("give `epochs` or `steps`, not both")
        return self


class Masking(Stage):
    """The stage that learns the masks."""

    steps: Count | None = None
    batch_size: Count = 16
    learning_rate: Positive | None = 3e-5
    mask_rate: Positive | None = None  # the default depends on the number of steps
    multiplier_rate: Positive | None = None
    mask_temperature: Positive = 2 / 3
    sparsity_warm_up: Share = 0.5
    temperature: Positive = 2
    hidden_weight: NotNegative = 0.1


class Training(Section):
    """The settings that all stages share, and a section for each stage."""

    epochs: Positive = 20
    rows: Annotated[int, Field(ge=2)] | None = None
    held_out: Count = 256  # the most rows of each suite that are set apart from training
    checks: Count = 10  # how many times a stage is scored on those rows
    seed: int = 0
    dropout: Share = 0.1
    betas: tuple[Share, Share] = (0.9, 0.999)
    max_gradient_norm: Positive = 1
    mixed_precision: bool = True
    micro_batch_size: Count | None = None
    save_every_seconds: NotNegative = 300
    finetune: Stage = Stage()
    masks: Masking = Masking()
    final: Stage = Stage()

    def steps(self, stage: Stage, rows: int) -> int:
        """Return the number of steps in a stage that trains on `rows` rows."""
        if stage.steps is not None:
            return stage.steps
        epochs = stage.epochs or self.epochs
        return math.ceil(epochs * rows / stage.batch_size)

    def shortened(self, rows: int, steps: int, epochs: int) -> "Training":
        """Return these settings cut to an effort's budget. A size or a length that the suite file sets is kept.

        The `masks` and `final` stages each get `epochs` passes over `rows` rows, in `steps` steps at most.
        """
        rows = self.rows or rows
        changes: dict[str, Any] = {"rows": rows}
        for name, stage in (("masks", self.masks), ("final", self.final)):
            has_length = "epochs" in self.model_fields_set or stage.epochs is not None or stage.steps is not None
            if not has_length:
                steps_for_epochs = math.ceil(epochs * rows / stage.batch_size)
                changes[name] = stage.model_copy(update={"steps": min(steps, steps_for_epochs)})
        return self.model_copy(update=changes)

    def changed(self, *unused: str) -> dict[str, Any]:
        """Return the settings that affect the result and are not at their default, without the `unused` stages."""
        return self.model_dump(mode="json", exclude={*LOGISTICS, *unused}, exclude_defaults=True)
