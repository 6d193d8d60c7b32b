"""Loading a model as a run does, and what it writes."""

from dataclasses import replace

from pytest_nash.backends import folder
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.model import Execution, Input, ModelSpec
from pytest_nash.inference.generate import Task, predict

ENVIRONMENT = Environment("cpu", {}, {}, "quick")


def load(location, dtype="auto", **changes):
    spec = ModelSpec.parse(str(location), Execution(dtype))
    return folder.load(replace(spec, **{"role": "alone"} | changes), ENVIRONMENT)


def predictions(model, texts, references=None, **decoding):
    return predict(model, Task(list(map(Input, texts)), references, Decoding(**decoding), alone=True), "")


def written(model, texts, **decoding):
    return [prediction.output.text for prediction in predictions(model, texts, **decoding)]
