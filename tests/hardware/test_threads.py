import os
import subprocess
import sys

import pytest

from pytest_nash.hardware import threads
from tests import preambles

# In a process of its own, as this one has loaded torch.
COUNT_BOTH_WAYS = f"""
{preambles.NO_GARBAGE_COLLECTION}
import sys
from pytest_nash.hardware import threads
without = threads.count()
assert "torch" not in sys.modules
import torch
print(without, torch.get_num_threads())
threads.use(3)
assert torch.get_num_threads() == 3
"""


@pytest.mark.parametrize(
    "variables", [{}, {"OMP_NUM_THREADS": "64", "MKL_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "64"}]
)
def test_a_run_without_torch_counts_the_threads_that_torch_would_use(variables):
    environment = {name: value for name, value in os.environ.items() if name not in threads.THREAD_VARIABLES}
    output = subprocess.check_output([sys.executable, "-c", COUNT_BOTH_WAYS], env=environment | variables, text=True)
    without, of_torch = output.split()
    assert without == of_torch


def test_a_number_that_was_set_before_torch_loaded_reaches_it(monkeypatch):
    torch = sys.modules["torch"]
    with monkeypatch.context() as unloaded:
        unloaded.delitem(sys.modules, "torch")
        threads.use(3)
        assert threads.count() == 3
    assert torch.get_num_threads() == 1
    threads.hand_to_torch()
    handed = torch.get_num_threads()
    torch.set_num_threads(1)
    assert handed == 3
