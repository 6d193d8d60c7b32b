"""Code that a new process runs first, so that it spends no time on what its test is not about."""

# Collecting garbage takes a third of the time to import torch or nltk, and most of the time to exit.
NO_GARBAGE_COLLECTION = """
import atexit, gc
gc.disable()
atexit.register(gc.freeze)
"""
# The forecast of a run's duration times large matrix products, once in each process.
FIXED_FORECAST = """
from pytest_nash.runner import duration
duration._seconds_per_weight = lambda *args: 1e-11
"""
SHORT_WAITS = """
from pytest_nash.hardware import latency
latency.QUIET_S = 0.001
latency.MOST_WARM_UPS = 1
"""
