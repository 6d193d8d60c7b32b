"""Rounding a CTranslate2 model's weights to int8, so that no CPU's products overflow.

An x86 CPU without VNNI multiplies two neighbouring weights by inputs of up to 255, and adds both products in 16 bits.
That is exact while the two weights sum to 128 or less, which CTranslate2's own rounding does not ensure.
"""

from typing import Any

import numpy as np

LARGEST = 127  # of a weight, and of two neighbours' sum, to which rounding adds at most 1
TINY = 1e-12  # stands in for the size of a row of zeros


def quantise(spec: Any) -> None:
    """In place of the quantisation in `spec.optimize`, and after that has found the tied weights."""
    from ctranslate2.specs.model_spec import NumpyVariable, Variable, visit_spec

    def visit(layer: Any, path: str, variable: Any) -> None:
        if path.endswith("/weight") and hasattr(layer, "weight_scale") and isinstance(variable, Variable):
            layer.weight, layer.weight_scale = map(NumpyVariable, rounded(variable.to("float32").numpy()))

    visit_spec(spec, visit)


def rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And what each row was multiplied by."""
    rows = weight.reshape(len(weight), -1)
    sizes = (np.abs(part).max(1, initial=TINY) for part in (rows, rows[:, 1:] + rows[:, :-1]))
    scales = LARGEST / np.maximum(*sizes)
    return np.rint(rows * scales[:, None]).astype(np.int8).reshape(weight.shape), scales
