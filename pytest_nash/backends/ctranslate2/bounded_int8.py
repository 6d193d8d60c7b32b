"""Rounding a CTranslate2 model's weights to int8, so that matrix products do not overflow on any CPU.

An x86 CPU without VNNI multiplies two neighbouring weights by inputs of up to 255, and adds both products in 16 bits.
That is exact while the two weights sum to 128 or less, which CTranslate2's own rounding does not ensure.
"""

from typing import Any

import numpy as np

LARGEST = 127  # the limit on a weight, and on the sum of two neighbours. Rounding adds at most 1 to that sum
MIN_MAGNITUDE = 1e-12  # avoids a division by zero for a row of zeros


def quantise(spec: Any) -> None:
    """Round a spec's weights to int8, in place.

    This replaces the quantisation in `spec.optimize`. Call `spec.optimize(None)` first, which finds the tied weights.
    """
    from ctranslate2.specs.model_spec import NumpyVariable, Variable, visit_spec

    def visit(layer: Any, path: str, variable: Any) -> None:
        if path.endswith("/weight") and hasattr(layer, "weight_scale") and isinstance(variable, Variable):
            weight, scales = rounded(variable.to("float32").numpy())
            layer.weight = NumpyVariable(weight)
            layer.weight_scale = NumpyVariable(scales)

    visit_spec(spec, visit)


def rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight rounded to int8, and the scale by which each row was multiplied."""
    rows = weight.reshape(len(weight), -1)
    largest_weights = np.abs(rows).max(1, initial=MIN_MAGNITUDE)
    largest_neighbour_sums = np.abs(rows[:, 1:] + rows[:, :-1]).max(1, initial=MIN_MAGNITUDE)
    scales = LARGEST / np.maximum(largest_weights, largest_neighbour_sums)
    rounded_rows = np.rint(rows * scales[:, None]).astype(np.int8)
    return rounded_rows.reshape(weight.shape), scales
