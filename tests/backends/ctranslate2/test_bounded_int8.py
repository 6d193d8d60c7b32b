import numpy as np
import pytest

from pytest_nash.backends.ctranslate2.bounded_int8 import rounded


@pytest.mark.parametrize("shape", [(64, 33), (8, 5, 3), (4, 1)])
def test_each_weight_is_within_half_a_step_and_no_two_neighbours_overflow_16_bits(shape):
    weight = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    weight[0], weight[1] = 0, -3
    whole, scales = rounded(weight)
    assert (whole.dtype, whole.shape, scales.dtype) == (np.int8, shape, np.float32)
    rows = whole.reshape(len(whole), -1).astype(int)
    assert np.abs(rows - weight.reshape(rows.shape) * scales[:, None]).max() <= 0.5
    assert 255 * np.abs(rows[:, 1:] + rows[:, :-1]).max(initial=0) <= np.iinfo(np.int16).max


def test_a_row_gives_up_only_the_range_that_its_neighbours_need():
    whole, _ = rounded(np.array([[1, -1, 0.25], [3, 1, 0]], np.float32))
    assert whole.tolist() == [[127, -127, 32], [95, 32, 0]]
