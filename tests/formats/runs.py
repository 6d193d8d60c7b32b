"""The runs that wrote `v1-revision-2` and `v2`, one for each mode, and the machine that they pretend to be on."""

import random
import shutil
from pathlib import Path

from pytest_nash.gate import quality_floor
from pytest_nash.hardware import device, latency
from tests import scripted

FORMATS = Path(__file__).parent
SCRIPTED = ["-p", "tests.scripted"]
ALONE = [*SCRIPTED, "--nash-method=none"]
# By name: the model, the suites, and the other options.
RUNS = {
    "pruned": ("dense", ["toy"], ["--nash-method=adaptive"]),
    "candidate": ("script:whole", ["copy", "corpus", "free"], [*SCRIPTED, "--nash-candidate=script:short"]),
    "alone": ("script:short", ["copy", "corpus", "free"], ALONE),
    "shard": ("script:whole", ["copy"], [*ALONE, "--nash-shard=1/1"]),
}


def without_last_word(text):
    """Of every third row."""
    return text if int(text.split()[0]) % 3 else text.rpartition(" ")[0]


SCRIPTS = {"whole": str, "short": without_last_word}


def set_up(project, fixture, monkeypatch):
    """Copy a fixture into the project, beside the suites and the models that it was made with."""
    shutil.copytree(fixture, project.path, dirs_exist_ok=True)
    shutil.copytree(FORMATS / "v1-revision-2/suites", project.path / "suites", dirs_exist_ok=True)
    shutil.copytree(FORMATS / "v1/dense", project.path / "dense")
    for suite in list(project.path.glob("suites/*.txt")):
        suite.rename(suite.with_suffix(""))
    monkeypatch.setattr(scripted, "SCRIPTS", dict(SCRIPTS))
    monkeypatch.setattr(quality_floor, "LOWEST_UNASKED", 0)  # a pruned random model keeps little of its score
    pretend(monkeypatch)


def pretend(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(device, "hardware", lambda _: {"cpu": "abacus", "threads": 1})
    monkeypatch.setattr(latency, "seconds", lambda work, device: rng.lognormvariate(-3, 0.002))


def run(project, name, *more, folder="report"):
    model, suites, options = RUNS[name]
    files = [f"suites/{suite}.yaml" for suite in suites]
    return project.run(*options, "--nash-history=history", *more, model=model, suites=files, folder=folder)
