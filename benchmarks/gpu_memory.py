"""The GPU memory that gating and pruning need, calculated from the sizes of Flan-T5. Nothing is measured.

python -m benchmarks.gpu_memory
"""

import math
from dataclasses import dataclass

from benchmarks.common import table
from pytest_nash.backends.transformers.generation import BATCH_LIMITS
from pytest_nash.backends.transformers.runtime import ENCODER_TOKENS
from pytest_nash.core.effort import EFFORTS
from pytest_nash.pruning.calibration import TOP_TOKENS
from pytest_nash.pruning.importance import BACKWARD_ROWS, GROUP_WIDTH

VOCABULARY, HEAD_WIDTH, INPUT, OUTPUT = 32128, 64, 512, 128
KEPT = 0.4  # of the attention and FFN weights; `nash` keeps a third of the decoder's
TRAINING_BYTES = 4 + 8 + 4 + 2  # beside a trained weight: its gradient, two moments, its change, and a bfloat16 copy


@dataclass(frozen=True)
class Size:
    """All counts are of numbers, not bytes."""

    width: int
    neurons: int
    layers: int

    def layer_weights(self, matrices, ffn_matrices):
        return self.layers * self.width * (matrices * self.width + ffn_matrices * self.neurons)

    @property
    def stacks(self):
        return self.layer_weights(12, 6)

    def weights(self, share=1):
        return share * self.stacks + 2 * VOCABULARY * self.width

    def generation(self, rows, length):
        """The native loop's fused matrices, and the larger of the encoder's temporaries and the decoder's cache."""
        encoded = min(rows * length, ENCODER_TOKENS["cuda"])
        temporaries = encoded * (3 * self.neurons + 4 * self.width + length * self.width // HEAD_WIDTH)
        cache = rows * 2 * self.layers * self.width * (length + OUTPUT)
        return self.layer_weights(5, 2) + rows * length * self.width + max(temporaries, cache)

    def backward(self, rows, length):
        """What a backward pass through both dense stacks keeps."""
        per_token = self.layers * (12 * self.width + 4 * self.neurons + length * self.width // HEAD_WIDTH)
        return rows * ((length + 1.5 * OUTPUT) * per_token + 3 * OUTPUT * VOCABULARY)

    @property
    def curvature(self):
        ffn = self.neurons**2 / math.ceil(self.neurons / GROUP_WIDTH)
        return self.layers * (8 * self.width**2 + 2 * ffn)


def gating(size, bytes_each, halved):
    """The timed batch is never halved."""
    rows = EFFORTS["standard"].timed_batch if halved else BATCH_LIMITS["cuda"][1] // INPUT
    logits = (2 if halved else 32) * OUTPUT * VOCABULARY * 2
    return bytes_each * (size.weights() + size.weights(KEPT) + size.generation(rows, INPUT) + logits)


def pruning(size, effort, halved):
    """The dense model and the calibration rows, and the largest stage."""
    length = effort.long_input_tokens
    trained = KEPT * size.stacks if effort.trains_encoder else size.layer_weights(8, 3) / 3
    rows = min(effort.calibration_rows, effort.calibration_tokens // effort.input_tokens)
    tokens = rows * (effort.input_tokens + length) / 2
    kept = tokens * size.width * (4 if effort.trains_encoder else 8) + 24 * rows * OUTPUT * TOP_TOKENS
    stages = (
        4 * (size.weights(KEPT) + size.generation(1 if halved else BATCH_LIMITS["cuda"][1] // length, length)),
        4 * (size.curvature + size.backward(1 if halved else BACKWARD_ROWS, length)),
        4 * (size.weights(KEPT) + effort.refit_tokens * (size.neurons + 4 * size.width) + 3 * size.neurons**2),
        4 * size.weights(KEPT)
        + TRAINING_BYTES * trained
        + 4 * KEPT * size.backward(1 if halved else effort.batch, length),
    )
    return 4 * size.weights() + kept + max(stages)


def main():
    sizes = {"base": Size(768, 2048, 12), "large": Size(1024, 2816, 24), "xl": Size(2048, 5120, 24)}
    work = {"Gate, bfloat16": (gating, 2), "Gate, float32": (gating, 4)}
    work |= {f"Prune, `{name}`": (pruning, EFFORTS[name]) for name in ("quick", "standard")}

    def cell(size, needs, how):
        return "{:.1f} ({:.1f})".format(*(needs(size, how, halved) / 1e9 for halved in (True, False)))

    rows = [
        [f"`flan-t5-{name}`", f"{size.weights() / 1e9:.2f}", *(cell(size, *each) for each in work.values())]
        for name, size in sizes.items()
    ]
    table(["Model", "Billions of weights", *work], rows)


if __name__ == "__main__":
    main()
