"""The energy of a choice of reasons, as a quadratic unconstrained binary optimisation (QUBO), and its minimum.

H = -(L + Q),  L = sum_i linear_i z_i,  Q = sum_(i != j) quadratic_ij z_i z_j,  z_i = sum_w 2^w x_iw

H is the energy, z_i is the weight of reason i, and x_iw is bit w of that weight.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.errors import NashError

Floats = NDArray[np.float64]
SWEEPS = 1000  # in each run of the annealer
RUNS = 100


def linear_terms(given: NDArray[np.bool_], mu: float, alpha: float) -> Floats:
    """Return each reason's linear term: the share of the samples that gave it, less a penalty on that share's spread.

    `given` is [samples, reasons], and says whether each sample gave each reason. `mu` weighs the share, and `alpha`
    the penalty.
    """
    share = given.mean(0)  # [samples, reasons] -> [reasons]
    spread = np.sqrt(share * (1 - share))
    terms: Floats = mu * share - alpha * spread
    return terms


def quadratic_terms(given: NDArray[np.bool_], beta: float) -> Floats:
    """Return each pair of reasons' quadratic term: their covariance, less a threshold. The diagonal is 0.

    The threshold is `beta` standard deviations above the mean covariance of all pairs.
    """
    present = given.astype(float)  # [samples, reasons]
    share = present.mean(0)
    covariance = present.T @ present / len(present) - np.outer(share, share)  # [reasons, reasons]
    off_diagonal = ~np.eye(given.shape[1], dtype=bool)
    pair_covariances = covariance[off_diagonal]
    threshold = pair_covariances.mean() + beta * pair_covariances.std() if pair_covariances.size else 0
    return np.where(off_diagonal, covariance - threshold, 0)


def matrix(linear: Floats, quadratic: Floats, bits: int) -> Floats:
    """Return the matrix M for which H = x M x. Bit w of reason i is x[i * bits + w]."""
    bit_values = 2.0 ** np.arange(bits)
    linear_part = np.diag(np.kron(linear, bit_values))
    quadratic_part = np.kron(quadratic, np.outer(bit_values, bit_values))
    terms: Floats = linear_part + quadratic_part
    return -terms


def weights(x: NDArray[np.int64], bits: int) -> NDArray[np.int64]:
    """Return each reason's weight z, from the bits x."""
    bit_values: NDArray[np.int64] = 2 ** np.arange(bits)
    return x.reshape(-1, bits) @ bit_values


def anneal(energy: Floats, seed: int) -> NDArray[np.int64]:
    """Return the bits x with the lowest energy that any run of simulated annealing found."""
    if not energy.any():  # every x is equally good, and the annealer would warn about that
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
    return np.array([best[index] for index in range(len(energy))], np.int64)


def libraries() -> tuple[Any, Any]:
    """Import and return `dimod` and `dwave.samplers`, or say how to install them."""
    try:
        import dimod
        from dwave import samplers
    except ImportError:
        raise NashError("`combinatorial` needs an annealer. Run: pip install 'dwave-samplers>=1.8'") from None
    return dimod, samplers
