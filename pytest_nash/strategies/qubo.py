"""The energy of a choice of reasons, as a quadratic unconstrained binary optimisation (QUBO), and its minimum.

H = -(L + Q),  L = sum_i linear_i z_i,  Q = sum_(i != j) quadratic_ij z_i z_j,  z_i = sum_w 2^w x_iw
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.errors import NashError

Floats = NDArray[np.float64]
SWEEPS, RUNS = 1000, 100


def linear_terms(given: NDArray[np.bool_], mu: float, alpha: float) -> Floats:
    """`given` is [samples, reasons]. A reason gains by its share of the samples, and loses by that share's spread."""
    share = given.mean(0)
    terms: Floats = mu * share - alpha * np.sqrt(share * (1 - share))
    return terms


def quadratic_terms(given: NDArray[np.bool_], beta: float) -> Floats:
    """By how much two reasons' covariance is above the usual one. The diagonal is 0."""
    held, pairs = given.astype(float), ~np.eye(given.shape[1], dtype=bool)
    covariance = held.T @ held / len(held) - np.outer(held.mean(0), held.mean(0))
    usual = covariance[pairs].mean() + beta * covariance[pairs].std() if pairs.any() else 0
    return np.where(pairs, covariance - usual, 0)


def matrix(linear: Floats, quadratic: Floats, bits: int) -> Floats:
    """M, for which H = x M x. Bit w of reason i is x[i * bits + w]."""
    values = 2.0 ** np.arange(bits)
    terms: Floats = np.diag(np.kron(linear, values)) + np.kron(quadratic, np.outer(values, values))
    return -terms


def weights(x: NDArray[np.int64], bits: int) -> NDArray[np.int64]:
    return x.reshape(-1, bits) @ 2 ** np.arange(bits)


def anneal(energy: Floats, seed: int) -> NDArray[np.int64]:
    """The x with the lowest energy that any run found."""
    if not energy.any():  # the library warns where every x is as good
        return np.zeros(len(energy), np.int64)
    dimod, samplers = libraries()
    runs = samplers.SimulatedAnnealingSampler().sample(
        dimod.BinaryQuadraticModel(energy, "BINARY"),
        num_reads=RUNS,
        num_sweeps=SWEEPS,
        beta_schedule_type="linear",
        seed=seed,
    )
    best = runs.first.sample
    return np.array([best[place] for place in range(len(energy))], np.int64)


def libraries() -> tuple[Any, Any]:
    try:
        import dimod
        from dwave import samplers
    except ImportError:
        raise NashError("`combinatorial` needs an annealer. Run: pip install 'dwave-samplers>=1.8'") from None
    return dimod, samplers
