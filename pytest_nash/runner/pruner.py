"""The pruned models of one dense model: what each depends on, and making those that the cache lacks."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from pytest_nash.core.digest import digest
from pytest_nash.core.effort import Effort
from pytest_nash.core.errors import NashError
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.progress import say
from pytest_nash.core.settings import Goal, Settings
from pytest_nash.measure import generation, probing
from pytest_nash.measure.generation import Runtime
from pytest_nash.models import checkpoint
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import cast
from pytest_nash.pruning import adaptive, nash
from pytest_nash.pruning.allocation import TOLERANCE, decoder_depth
from pytest_nash.runner.inputs import Inputs
from pytest_nash.runner.latencies import Latencies, Stored
from pytest_nash.store.cache import Cache
from pytest_nash.suite.schema import Suite


@dataclass(frozen=True)
class Pruner:
    dense: Checkpoint  # in float32
    settings: Settings
    effort: Effort
    inputs: Inputs
    cache: Cache
    latencies: Latencies
    runtime: Callable[[Any], Runtime]
    path: Callable[..., Path]  # in the cache, for a key of a recipe and its data

    def calibration(self, suite: Suite) -> list[str]:
        rows = self.effort.scaled(self.dense.size.weights).calibration_rows
        return self.inputs.training(suite.trains_on, self.dense.prompt_family, rows)

    def latency_table(self, suite: Suite, goal: Goal | None) -> Stored | None:
        """For a method that needs one."""
        if (signature := self._table_signature(suite.trains_on, goal)) is None:
            return None
        return self.latencies.fetch(signature, lambda: self._probe(suite.trains_on))

    def is_cached(self, suite: Suite, goal: Goal) -> bool:
        signature = self._table_signature(suite.trains_on, goal)
        return (signature is None or self.latencies.known(signature)) and self.entry(suite, goal).exists()

    def entry(self, suite: Suite, goal: Goal) -> Path:
        table = self.latency_table(suite, goal)
        recipe = [self.settings.method, str(goal), self.settings.decoder_layers, asdict(self.effort)]
        data = [self.calibration(suite), suite.trains_on.changed_decoding] if goal.prunes else None
        return self.path(recipe, data, table and table.table.to_json())

    def fetch(self, suite: Suite, goal: Goal) -> Checkpoint:
        return self.cache.fetch(
            self.entry(suite, goal),
            lambda: self._prune(suite, goal),
            lambda path: checkpoint.load(path, self.dense.model.device),
            Checkpoint.save,
        )

    def _prune(self, suite: Suite, goal: Goal) -> Checkpoint:
        dense, teacher = self.dense, suite.trains_on
        texts = self.calibration(suite) if goal.prunes else []
        if table := self.latency_table(suite, goal):
            say(f"\n  pruning on {teacher.name} to {goal}")
            pruned = adaptive.prune(dense, texts, teacher.decoding, goal, table.table, self.effort)
        else:
            assert goal.sparsity is not None
            depth = decoder_depth(dense.size, goal.sparsity, self.settings.decoder_layers)
            say(f"\n  pruning on {teacher.name} to {goal}: {depth} of {dense.size.decoder.layers} decoder layers")
            pruned = nash.prune(dense, texts, teacher.decoding, goal.sparsity, self.effort, depth)
        assert pruned.shape is not None
        achieved = dense.size.sparsity(pruned.shape)
        if goal.sparsity is not None and abs(achieved - goal.sparsity) > TOLERANCE:
            raise NashError(f"This model's units are too coarse for --sparsity={goal}. Try {achieved:.3f}.")
        return pruned

    def _table_signature(self, suite: Suite, goal: Goal | None) -> dict[str, Any] | None:
        """Without the hardware, so that one table gives one shape on every machine."""
        if self.settings.method != "adaptive" or goal is None or not goal.prunes:
            return None
        signature: dict[str, Any] = {"kind": "latency", "name": self.settings.baseline_name, "suite": suite.name}
        signature |= {"data": "sample"} if self.inputs.source(suite).kind == "sample" else {}
        signature |= {key: value for key, value in self.settings.execution.items() if key != "projection"}
        return signature | {"batch_size": suite.timed_batch(self.effort), "sizes": digest(asdict(self.dense.size), 12)}

    def _probe(self, suite: Suite) -> LatencyTable:
        rows = generation.tokenize(self.dense, self.calibration(suite), suite.decoding.max_input_tokens).tokens
        inputs, steps = probing.typical_batch(self.dense.model, rows, suite.timed_batch(self.effort), suite.decoding)
        model = cast(self.dense.model, getattr(torch, self.settings.dtype))
        return probing.measure(model, self.dense.size, self.runtime, inputs, steps, suite.decoding)
