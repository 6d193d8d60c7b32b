"""Model evaluations as regression tests. This module loads in every pytest run, so it stays light."""

from pytest_nash.api import Evaluator, Options, evaluate, load, prune
from pytest_nash.core.errors import NashError
from pytest_nash.core.evaluation import Evaluation, Score
from pytest_nash.core.hooks import Prompt, Request
from pytest_nash.core.results import Estimate
from pytest_nash.core.shape import Layer, Shape

__all__ = [
    "Estimate",
    "Evaluation",
    "Evaluator",
    "Layer",
    "NashError",
    "Options",
    "Prompt",
    "Request",
    "Score",
    "Shape",
    "evaluate",
    "load",
    "prune",
]
