import subprocess
import sys

SCRIPT = """
import sys
from pytest_nash.core.metric import MetricSettings
from pytest_nash.metrics.registry import built_in

assert built_in("rougeLsum", MetricSettings()).score_text("Dogs were running.", ["dogs were runs"]) == 1
assert "scipy" not in sys.modules

import scipy.stats
from nltk.metrics import association

assert association.fisher_exact is scipy.stats.fisher_exact
"""


def test_rouge_leaves_scipy_unloaded_and_other_importers_a_complete_nltk():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
