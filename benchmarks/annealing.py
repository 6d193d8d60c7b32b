"""The seconds that one row's merging and annealing take on one core: python -m benchmarks.annealing

200 samples have 5 reasons each, of which 500 are distinct. Their embeddings are random, and 768 wide.
"""

import os
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

from pytest_nash.strategies import reasons
from pytest_nash.strategies.combinatorial import choose
from pytest_nash.suite.schema.strategies import Combinatorial

SAMPLES, EACH, DISTINCT, WIDTH = 200, 5, 500, 768
SETTINGS = [{}, {"bits": 4}, {"bits": 4, "beta": -2}, {"bits": 4, "beta": 0, "mu": 0.001, "alpha": 0.0001}]


def main():
    rng, popularity = np.random.default_rng(0), 1 / np.arange(1, DISTINCT + 1)
    repeats = rng.choice(DISTINCT, SAMPLES * EACH - DISTINCT, p=popularity / popularity.sum())
    meanings = rng.permutation([*range(DISTINCT), *repeats])
    vectors = rng.normal(size=(DISTINCT, WIDTH))[meanings] + 0.1 * rng.normal(size=(len(meanings), WIDTH))
    vectors = (vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float32)
    samples = tuple(tuple(map(str, range(start, start + EACH))) for start in range(0, len(meanings), EACH))
    for changed in SETTINGS:
        start, keys = time.perf_counter(), Combinatorial(**changed)
        merged = reasons.merge(lambda texts: vectors[list(map(int, texts))], keys.similarity, samples)
        chosen = choose(merged, keys, seed=0)
        print(
            f"{changed or 'defaults'}: {len(chosen)} of {len(merged.texts)} chosen, {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    main()
