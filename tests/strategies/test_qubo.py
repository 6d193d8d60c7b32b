import itertools
import math

import numpy as np
import pytest

from pytest_nash.strategies import qubo

# Four samples. The first two reasons mostly come together, and the third comes alone.
GIVEN = np.array([[1, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 1]], bool)


def energies(matrix):
    every = (np.arange(2 ** len(matrix))[:, None] >> np.arange(len(matrix))) & 1
    return every, ((every @ matrix) * every).sum(1)


def test_the_terms_are_those_of_a_worked_example():
    # p = 3/4, 1/2, 1/4. c01 = 1/2 - 3/8 = 2/16, c02 = -3/16, c12 = -2/16. Their mean is -1/16, and variance 14/768.
    linear = [2 * 3 / 4 - 0.5 * math.sqrt(3) / 4, 2 * 1 / 2 - 0.5 * 1 / 2, 2 * 1 / 4 - 0.5 * math.sqrt(3) / 4]
    usual = -1 / 16 + 0.25 * math.sqrt(14 / 768)
    a, b, c = 2 / 16 - usual, -3 / 16 - usual, -2 / 16 - usual
    quadratic = np.array([[0, a, b], [a, 0, c], [b, c, 0]])
    assert qubo.linear_terms(GIVEN, mu=2, alpha=0.5) == pytest.approx(linear)
    assert qubo.quadratic_terms(GIVEN, beta=0.25) == pytest.approx(quadratic)

    for x, energy in zip(*energies(qubo.matrix(np.array(linear), quadratic, bits=2)), strict=True):
        z = [x[0] + 2 * x[1], x[2] + 2 * x[3], x[4] + 2 * x[5]]
        pairs = sum(quadratic[i, j] * z[i] * z[j] for i, j in itertools.permutations(range(3), 2))
        assert energy == pytest.approx(-(np.dot(linear, z) + pairs))
        assert qubo.weights(x, bits=2).tolist() == z


def test_the_annealer_finds_the_exhaustive_minimum_of_a_hundred_problems():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        bits = int(rng.integers(1, 5))
        given = rng.random((16, rng.integers(1, 16 // bits + 1))) < rng.uniform(0.1, 0.6)
        mu, alpha = np.exp(rng.uniform(np.log([0.001, 0.0001]), np.log([70, 20])))
        matrix = qubo.matrix(
            qubo.linear_terms(given, mu, alpha), qubo.quadratic_terms(given, rng.uniform(-2, 10)), bits
        )
        x = qubo.anneal(matrix, seed)
        assert x @ matrix @ x == pytest.approx(energies(matrix)[1].min(), rel=1e-9, abs=1e-12), seed
        if given.any(0).all():  # or else a reason's weight may make no difference
            assert set(qubo.weights(x, bits)) <= {0, 2**bits - 1}


@pytest.mark.filterwarnings("error")
def test_one_reason_and_a_flat_energy_need_no_special_care():
    assert qubo.quadratic_terms(GIVEN[:, :1], beta=1).tolist() == [[0]]
    assert qubo.anneal(np.zeros((2, 2)), 0).tolist() == [0, 0]
