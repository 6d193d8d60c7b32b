"""The runs that wrote `v1-revision-2`, one for each mode, and the machine that they pretend to be on."""

import random

from pytest_nash.hardware import device, latency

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


def pretend(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(device, "hardware", lambda _: {"cpu": "abacus", "threads": 1})
    monkeypatch.setattr(latency, "seconds", lambda work, device: rng.lognormvariate(-3, 0.002))


def run(project, name, *more, folder="report"):
    model, suites, options = RUNS[name]
    files = [f"suites/{suite}.yaml" for suite in suites]
    return project.run(*options, "--nash-history=history", *more, model=model, suites=files, folder=folder)
