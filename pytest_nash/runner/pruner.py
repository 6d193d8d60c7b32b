"""The pruned models of one dense model: what each depends on, and making those that the cache lacks."""

import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pytest_nash.backends import generation
from pytest_nash.backends.generation import Runtime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.effort import Effort
from pytest_nash.core.errors import NashError
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.progress import say
from pytest_nash.core.settings import Goal, Settings
from pytest_nash.core.shape import SIDES, Shape
from pytest_nash.hardware.device import whole_machine
from pytest_nash.models import checkpoint
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cast
from pytest_nash.pruning import latency_probe, nash
from pytest_nash.pruning.custom import CustomMethod
from pytest_nash.pruning.nash_shape import TOLERANCE, decoder_depth, overall_sparsity
from pytest_nash.pruning.request import PruneRequest
from pytest_nash.runner import builtin
from pytest_nash.runner.builtin import BuiltInMethod
from pytest_nash.runner.data import RunData
from pytest_nash.runner.latency_tables import LatencyTables, StoredTable
from pytest_nash.runner.training_data import PROGRESS, TrainingData
from pytest_nash.store.cache import Cache
from pytest_nash.suite.examples import TrainingRows
from pytest_nash.suite.schema.suite import Suite


@dataclass(frozen=True)
class Pruner:
    dense: Checkpoint  # in float32
    settings: Settings
    effort: Effort
    inputs: RunData
    cache: Cache
    latencies: LatencyTables
    runtime: Callable[[Any], Runtime]
    path: Callable[..., Path]  # in the cache, for a key of a recipe and its data
    hardware: dict[str, Any]
    _shapes: dict[object, Shape] = field(default_factory=dict)
    _chooser: dict[object, CustomMethod] = field(
        default_factory=dict
    )  # the latest alone, as its calibration rows are large

    @property
    def _built_in(self) -> bool:
        return isinstance(builtin.method(self.settings), BuiltInMethod)

    def calibration(self, suite: Suite) -> list[str]:
        texts = [text for drawn in self._drawn(suite) for text in drawn.rows]
        return sorted(texts, key=digest) if len(suite.calibration_suites) > 1 else texts

    def notices(self, suite: Suite) -> list[str]:
        """About the training rows."""
        learns = self.settings.learns_masks
        every: list[TrainingRows[Any]] = (
            [*map(self.training_data(suite).drawn, suite.calibration_suites)] if learns else self._drawn(suite)
        )
        return [
            notice if own.path == suite.path else f"{own.name}: {notice}"
            for own, drawn in zip(suite.calibration_suites, every, strict=True)
            for notice in drawn.notices
        ]

    def _drawn(self, suite: Suite) -> list[TrainingRows[str]]:
        """Several suites give as many rows each, if they have them."""
        rows = max(2, self.effort.scaled(self.dense.size.weights).calibration_rows // len(suite.calibration_suites))
        return [self.inputs.training(own, self.dense.prompt_family, rows) for own in suite.calibration_suites]

    def training_data(self, suite: Suite) -> TrainingData:
        """For a method that learns masks."""
        own, effort = suite.main_calibration_suite.spec.training, self.effort
        if self.settings.effort != "paper":
            own = own.shortened(effort.calibration_rows, effort.steps, effort.epochs)
        return TrainingData(self.dense, self.inputs, suite.calibration_suites, own)

    def provenance(self, suite: Suite) -> dict[str, Any]:
        if not self.settings.learns_masks:
            return {"calibration": digest(self.calibration(suite), 12)}
        changed = suite.main_calibration_suite.spec.training.changed("finetune")
        return {"calibration": self.training_data(suite).data_hash} | ({"training": changed} if changed else {})

    def sparsity(self, goal: Goal) -> float | None:
        if goal.encoder is None or not self.settings.decoder_layers:
            return goal.sparsity
        return overall_sparsity(self.dense.size, goal.encoder, self.settings.decoder_layers)

    def depth(self, sparsity: float) -> int:
        """For the `nash` method."""
        return decoder_depth(self.dense.size, sparsity, self.settings.decoder_layers, self.settings.learns_masks)

    def latency_table(self, suite: Suite, goal: Goal | None) -> StoredTable | None:
        """For a method that needs one."""
        if (signature := self._table_signature(suite.main_calibration_suite, goal)) is None:
            return None
        return self.latencies.fetch(
            signature, suite.main_calibration_suite.decoding, lambda: self._probe(suite.main_calibration_suite)
        )

    def check(self, suite: Suite, goal: Goal) -> None:
        """Meet now whatever would stop the pruning: an impossible goal, bad rows, a damaged latency table."""
        if (sparsity := self.sparsity(goal)) is not None and self.settings.method == "nash":
            self.depth(sparsity)
        if goal.prunes:
            self.provenance(suite)
            self.is_cached(suite, goal)

    def is_cached(self, suite: Suite, goal: Goal) -> bool:
        """Without any long work, which a project's own method may need before it can say."""
        if not self._built_in:
            return False
        signature = self._table_signature(suite.main_calibration_suite, goal)
        has_table = signature is None or self.latencies.known(signature, suite.main_calibration_suite.decoding)
        return has_table and self.entry(suite, goal).exists()

    def entry(self, suite: Suite, goal: Goal) -> Path:
        own = self.settings
        recipe = [own.method, str(goal), own.decoder_layers, own.layer_choice, own.even_heads, asdict(self.effort)]
        if not goal.prunes:
            return self.path(recipe)
        if own.learns_masks:  # without the hardware, so that the machines that train need not be the one that gates
            training_data = self.training_data(suite)
            return self.path(recipe, training_data.data_hash, training_data.settings.changed("finetune"))
        table = self.latency_table(suite, goal)
        data = self.calibration(suite), asdict(_decoding(suite))
        shape = None if self._built_in else self._shape(suite, goal).to_json()
        return self.path(recipe, data, table and table.table.to_json(), shape, self.hardware)

    def fetch(self, suite: Suite, goal: Goal) -> Checkpoint:
        entry = self.entry(suite, goal)
        pruned = self.cache.fetch(
            entry,
            lambda: self.prune(suite, goal),
            lambda path: checkpoint.load(path, self.dense.model.device),
            Checkpoint.save,
        )
        if entry.exists():
            shutil.rmtree(self._progress(suite, goal), ignore_errors=True)
        return pruned

    def prune(self, suite: Suite, goal: Goal) -> Checkpoint:
        sparsity = self.sparsity(goal)
        if not goal.prunes:
            return nash.prune(self.dense, [], suite.decoding, 0, self.effort)
        say(f"\n  pruning on {', '.join(own.name for own in suite.calibration_suites)} to {goal}")
        if self._built_in:
            pruned: Checkpoint = builtin.method(self.settings)(self._order(suite, goal))
        else:
            shape = self._shape(suite, goal)
            pruned = (self._chooser.pop(_choice(suite, goal), None) or self._own(suite, goal)).recovered(shape)
        assert pruned.shape is not None
        achieved = self.dense.size.sparsity(pruned.shape)
        if sparsity is not None and abs(achieved - sparsity) > TOLERANCE:
            raise NashError(f"This model's units are too coarse for --sparsity={sparsity:g}. Try {achieved:.3f}.")
        return pruned

    def _order(self, suite: Suite, goal: Goal) -> PruneRequest:
        table, sparsity = self.latency_table(suite, goal), self.sparsity(goal)
        return PruneRequest(
            self.dense,
            self.settings,
            self.effort,
            goal,
            sparsity,
            _decoding(suite),
            table.table if table else None,
            lambda: self.calibration(suite),
            lambda: self.training_data(suite).training_run(self._progress(suite, goal)),
        )

    def _shape(self, suite: Suite, goal: Goal) -> Shape:
        """What a project's own method chooses. It is asked in every run, as no key could cover its code."""
        if (key := _choice(suite, goal)) not in self._shapes:
            self._chooser.clear()
            self._chooser[key] = self._own(suite, goal)
            self._shapes[key] = self._chooser[key].shape(builtin.method(self.settings))
        return self._shapes[key]

    def _own(self, suite: Suite, goal: Goal) -> CustomMethod:
        key = "importance", asdict(self.effort), self.calibration(suite), asdict(_decoding(suite)), self.hardware
        return CustomMethod(
            self._order(suite, goal), partial(self.cache.fetch_json, self.path(*key).with_suffix(".json"))
        )

    def _progress(self, suite: Suite, goal: Goal) -> Path:
        return self.cache.path(PROGRESS, self.entry(suite, goal).name)

    def _table_signature(self, suite: Suite, goal: Goal | None) -> dict[str, Any] | None:
        """Without the hardware, so that one table gives one shape on every machine."""
        if self.settings.method != "adaptive" or goal is None or not goal.prunes:
            return None
        signature: dict[str, Any] = {"kind": "latency", "name": self.settings.baseline_name, "suite": suite.name}
        signature |= {"data": "sample"} if self.inputs.source(suite).kind == "sample" else {}
        execution = {"runtime": "native"} if self.settings.runtime == "ctranslate2" else self.settings.execution
        signature |= {key: value for key, value in execution.items() if key != "projection"}
        sizes = digest({side: asdict(getattr(self.dense.size, side)) for side in SIDES}, 12)
        return signature | {"batch_size": suite.timed_batch(self.effort), "sizes": sizes}

    def _probe(self, suite: Suite) -> LatencyTable:
        rows = generation.tokenize(self.dense, self.calibration(suite), suite.decoding.max_input_tokens).tokens
        inputs, steps = latency_probe.typical_batch(
            self.dense.model, rows, suite.timed_batch(self.effort), suite.decoding
        )
        model = cast(self.dense.model, getattr(torch, self.settings.torch_dtype))
        with whole_machine():
            return latency_probe.measure(model, self.dense.size, self.runtime, inputs, steps, suite.decoding)


def _choice(suite: Suite, goal: Goal) -> object:
    return tuple(own.path for own in suite.calibration_suites), goal


def _decoding(suite: Suite) -> Decoding:
    """For calibration, which is greedy: with room for the longest of the tasks."""
    every = [own.decoding for own in suite.calibration_suites]
    longest = max(own.max_input_tokens for own in every), max(own.max_new_tokens for own in every)
    return replace(every[0], max_input_tokens=longest[0], max_new_tokens=longest[1], num_beams=1)
