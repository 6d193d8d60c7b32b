"""How much longer faithfulness makes a pytest run.

python -m benchmarks.faithfulness.share suites/ --nash-model=t5-base --sparsity=0.6

The arguments go to pytest, which gets an empty cache. All the time in the metric counts, with loading its model.
"""

import sys
import tempfile
import time
from unittest.mock import patch

import pytest

from pytest_nash.metrics import faithfulness


def main():
    score, spent = faithfulness._score, []

    def timed(*args):
        start = time.perf_counter()
        rows = score(*args)
        spent.append(time.perf_counter() - start)
        return rows

    with tempfile.TemporaryDirectory() as cache, patch.object(faithfulness, "_score", timed):
        start = time.perf_counter()
        pytest.main([f"--nash-cache={cache}", *sys.argv[1:]])
        rest = time.perf_counter() - start - sum(spent)
    print(f"Faithfulness took {sum(spent):.0f} s, and all else {rest:.0f} s: {sum(spent) / rest:.1%} longer.")


if __name__ == "__main__":
    main()
