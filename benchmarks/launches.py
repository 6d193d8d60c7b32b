"""Launches and waits per token and per training step, on the simulated GPU, for a model of t5-base's depth.

python -m benchmarks.launches
"""

import tempfile
from pathlib import Path

from benchmarks.common import table
from pytest_nash.hardware.modes import as_deployed, repeatable
from tests.gpu import counts
from tests.gpu.simulation import simulated_gpu

KINDS = ("launches", "optimiser", "waits", "uploads", "blocking uploads", "captures")


def main():
    with simulated_gpu(bfloat16=True) as gpu, tempfile.TemporaryDirectory() as folder:
        dense, found = counts.t5(layers=12), {}
        with as_deployed():
            for runtime in counts.RUNTIMES:
                for beams in (1, 4):
                    found[f"A token: {runtime}, {beams} beam(s)"] = counts.per_token(gpu, dense, runtime, beams)
        with repeatable():
            found["A distillation step"] = counts.per_distillation_step(gpu, dense)
            found["A mask step"] = counts.per_mask_step(gpu, dense, Path(folder))
    table(["", *KINDS], [[title, *(f"{round(row[kind], 2):,g}" for kind in KINDS)] for title, row in found.items()])


if __name__ == "__main__":
    main()
