"""How much work a run does, in rows, tokens and steps, so that it repeats on any machine."""

import sys
from dataclasses import dataclass, replace

# The budgets below suit a model of t5-base's size.
BASE_MODEL_WEIGHTS = 200_000_000
MAX_SCALE = 3
MAX_IMPORTANCE_SCALE = 2


@dataclass(frozen=True)
class Effort:
    """The budgets of one effort level, for scoring, timing and pruning."""

    scored_rows: tuple[int, ...]  # the rows scored by each look; an undecided item goes on to the next look
    timed_batch: int  # the rows in a batch that is timed
    input_tokens: int  # the length at which a calibration input is cut
    long_input_tokens: int  # the same for the later half of the inputs, whose extra tokens no budget counts
    calibration_rows: int
    calibration_tokens: int
    exact_tokens: int  # the first calibration tokens, whose rows are computed in float32 on any device
    importance_tokens: int
    refit_tokens: int
    steps: int
    epochs: int  # caps the steps when there are few rows
    batch: int  # the rows in a training step
    trains_encoder: bool  # as well as the decoder
    scale: int = 1  # the factor by which the budgets were raised for a small model

    def scaled(self, weights: int) -> "Effort":
        """Return the budgets for a model of this size. A smaller one gets more rows and steps, as each costs less."""
        scale = max(1, min(MAX_SCALE, BASE_MODEL_WEIGHTS // weights))
        importance_scale = min(scale, MAX_IMPORTANCE_SCALE)
        return replace(
            self,
            calibration_rows=self.calibration_rows * scale,
            calibration_tokens=self.calibration_tokens * scale,
            exact_tokens=self.exact_tokens * importance_scale,
            importance_tokens=self.importance_tokens * importance_scale,
            refit_tokens=self.refit_tokens * scale,
            steps=self.steps * scale,
            scale=scale,
        )

    def for_speech(self) -> "Effort":
        """Return the budgets for a speech model.

        More speech helps more in choosing units than in training, and one recording holds as much as many rows of text.
        """
        return replace(
            self,
            calibration_tokens=self.calibration_tokens // 2,
            exact_tokens=self.refit_tokens,
            importance_tokens=self.refit_tokens,
            batch=self.batch // 2,
            scale=1,
        )


EFFORTS = {
    "quick": Effort(
        scored_rows=(128, 384, 1024),
        timed_batch=1,
        input_tokens=256,
        long_input_tokens=512,
        calibration_rows=640,
        calibration_tokens=36_000,
        exact_tokens=6_000,
        importance_tokens=6_000,
        refit_tokens=9_000,
        steps=96,
        epochs=4,
        batch=8,
        trains_encoder=False,
    ),
    "standard": Effort(
        scored_rows=(2000, 4000),
        timed_batch=8,
        input_tokens=512,
        long_input_tokens=512,
        calibration_rows=5120,
        calibration_tokens=750_000,
        exact_tokens=36_000,
        importance_tokens=32_000,
        refit_tokens=36_000,
        steps=800,
        epochs=3,
        batch=8,
        trains_encoder=True,
    ),
}
# At this effort, `nash` and `cofi` train as the suite says. The pruning budgets are for `adaptive`.
EFFORTS["paper"] = replace(EFFORTS["standard"], scored_rows=(sys.maxsize,), timed_batch=32)
