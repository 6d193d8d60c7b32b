"""Model evaluations as regression tests. This module loads in every pytest run, so it stays light."""

from pytest_nash.api import Evaluator, evaluate, load, prune
from pytest_nash.config.options import Options
from pytest_nash.core.audio import Audio
from pytest_nash.core.chat import Message
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.evaluation import Evaluation, Score
from pytest_nash.core.example import Example
from pytest_nash.core.hooks import Request
from pytest_nash.core.metric import Metric, RowScore
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, ModelSpec, Output, Workload
from pytest_nash.core.shape import Layer, Shape
from pytest_nash.core.strategy import Call, Prompt
from pytest_nash.core.tool_calls import ToolCall

__all__ = [
    "Audio",
    "Call",
    "Decoding",
    "Environment",
    "Estimate",
    "Evaluation",
    "Evaluator",
    "Example",
    "Input",
    "Layer",
    "Likelihood",
    "Message",
    "Metric",
    "Model",
    "ModelInfo",
    "ModelSpec",
    "NashError",
    "Options",
    "Output",
    "Prompt",
    "Request",
    "RowScore",
    "Score",
    "Shape",
    "ToolCall",
    "Workload",
    "evaluate",
    "load",
    "prune",
]
