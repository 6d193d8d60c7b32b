"""The pruned models of one dense model: what each depends on, and making those that the cache lacks."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_nash.backends.transformers import seq2seq
from pytest_nash.config.settings import Settings
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.model import Execution, TextOrClip
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.shape import SIDES, Shape
from pytest_nash.hardware.arithmetic import as_deployed
from pytest_nash.hardware.device import whole_machine
from pytest_nash.inference.cache_keys import PRUNING_CODE, source_hash, versions
from pytest_nash.measure.data import RunData
from pytest_nash.models import checkpoint
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning import latency_probe, nash
from pytest_nash.pruning.custom import CustomMethod
from pytest_nash.pruning.nash_shape import TOLERANCE, decoder_depth, overall_sparsity
from pytest_nash.pruning.request import PruneRequest
from pytest_nash.runner import builtin
from pytest_nash.runner.builtin import BuiltInMethod
from pytest_nash.runner.pruning.latency_tables import LatencyTables, StoredTable
from pytest_nash.runner.pruning.training_data import PROGRESS, TrainingData
from pytest_nash.store.cache import Cache
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.training_rows import TrainingRows


class Pruner:
    def __init__(
        self,
        dense: Checkpoint,
        fingerprint: str,
        settings: Settings,
        environment: Environment,
        data: RunData,
        cache: Cache,
    ) -> None:
        """`dense` is in float32."""
        self.dense, self.settings, self.environment, self.data, self.cache = dense, settings, environment, data, cache
        self._fingerprint, self._effort, self._versions = fingerprint, environment.effort, versions(seq2seq.LIBRARIES)
        self._tables = LatencyTables(settings.baselines, cache, {**self._versions, **environment.timed_hardware})
        self._shapes: dict[object, Shape] = {}
        self._custom: dict[object, CustomMethod] = {}  # the latest alone, as its calibration rows are large

    def path(self, *key: object) -> Path:
        """In the cache, for a model made from the dense one."""
        return self.cache.path("models", [self._fingerprint, key, self._versions, source_hash(*PRUNING_CODE)])

    def learns_masks(self, recipe: Recipe) -> bool:
        return recipe.learns_masks(self.settings.effort)

    def calibration(self, suite: Suite) -> list[TextOrClip]:
        texts = [text for drawn in self._calibration_rows(suite) for text in drawn.rows]
        return sorted(texts, key=digest) if len(suite.calibration_suites) > 1 else texts

    def check_trainable(self) -> None:
        if (family := self.dense.family).learning_rate is None:
            raise SettingError(
                f"{family.title} cannot be fine-tuned here, which `nash finetune`, `cofi` and `paper` effort do. "
                "Prune it by `nash` or `adaptive`, at `quick` or `standard` effort."
            )

    def training_data(self, suite: Suite) -> TrainingData:
        """For a method that learns masks."""
        self.check_trainable()
        training, effort = suite.main_calibration_suite.spec.training, self._effort
        if self.settings.effort != "paper":
            training = training.shortened(effort.calibration_rows, effort.steps, effort.epochs)
        return TrainingData(self.dense, self.data, suite.calibration_suites, training)

    def notices(self, suite: Suite, recipe: Recipe) -> list[str]:
        """About the training rows."""
        every: list[TrainingRows[Any]]
        if self.learns_masks(recipe):
            every = list(map(self.training_data(suite).drawn, suite.calibration_suites))
        else:
            every = self._calibration_rows(suite)
        return [
            notice if other.path == suite.path else f"{other.name}: {notice}"
            for other, drawn in zip(suite.calibration_suites, every, strict=True)
            for notice in drawn.notices
        ]

    def provenance(self, suite: Suite, recipe: Recipe) -> dict[str, Any]:
        if not self.learns_masks(recipe):
            return {"calibration": digest(self.calibration(suite), 12)}
        changed = suite.main_calibration_suite.spec.training.changed("finetune")
        return {"calibration": self.training_data(suite).data_hash} | ({"training": changed} if changed else {})

    def sparsity(self, recipe: Recipe) -> float | None:
        """Of the whole model, unless the goal is a speedup."""
        if recipe.goal.encoder is None or not recipe.decoder_layers:
            return recipe.goal.sparsity
        return overall_sparsity(self.dense.size, recipe.goal.encoder, recipe.decoder_layers)

    def latency_table(self, suite: Suite, recipe: Recipe) -> StoredTable | None:
        if not recipe.needs_latency_table:
            return None
        suite = suite.main_calibration_suite
        signature = self._table_signature(suite, recipe.execution)
        return self._tables.fetch(signature, suite.decoding, partial(self._measure_table, suite, recipe.execution))

    def check(self, suite: Suite, recipe: Recipe) -> None:
        """Meet now whatever would stop the pruning: an impossible goal, bad rows, a damaged latency table."""
        if (sparsity := self.sparsity(recipe)) is not None and recipe.method == "nash":
            decoder_depth(self.dense.size, sparsity, recipe.decoder_layers, self.learns_masks(recipe))
        if recipe.prunes:
            self.provenance(suite, recipe)
            self.is_cached(suite, recipe)

    def is_cached(self, suite: Suite, recipe: Recipe) -> bool:
        """Without any long work, which a project's method may need before it can say."""
        main = suite.main_calibration_suite
        if not isinstance(self._method(recipe), BuiltInMethod):
            return False
        if recipe.needs_latency_table and not self._tables.known(
            self._table_signature(main, recipe.execution), main.decoding
        ):
            return False
        return self.entry(suite, recipe).exists()

    def entry(self, suite: Suite, recipe: Recipe) -> Path:
        """The pruned model's folder in the cache. How it will be run is no part of it."""
        how = str(replace(recipe, calibrate_on=())), asdict(self._effort)
        if not recipe.prunes:
            return self.path(how)
        if self.learns_masks(
            recipe
        ):  # without the hardware, so that machines that train need not be the one that gates
            training = self.training_data(suite)
            return self.path(how, training.data_hash, training.settings.changed("finetune"))
        table = self.latency_table(suite, recipe)
        data = self.calibration(suite), calibration_decoding(suite).to_json()
        shape = None if isinstance(self._method(recipe), BuiltInMethod) else self._custom_shape(suite, recipe).to_json()
        return self.path(how, data, table and table.table.to_json(), shape, self.environment.hardware)

    def fetch(self, suite: Suite, recipe: Recipe) -> Checkpoint:
        """From the cache it comes on the host."""
        entry = self.entry(suite, recipe)
        pruned = self.cache.fetch(entry, partial(self.prune, suite, recipe), checkpoint.load, Checkpoint.save)
        if entry.exists():
            shutil.rmtree(self._progress_folder(suite, recipe), ignore_errors=True)
        return pruned

    def prune(self, suite: Suite, recipe: Recipe) -> Checkpoint:
        sparsity = self.sparsity(recipe)
        if not recipe.prunes:
            return nash.prune(self.dense, [], suite.decoding, 0, self._effort)
        say(f"\n  pruning on {', '.join(other.name for other in suite.calibration_suites)} to {recipe.goal}")
        with self.dense_on_device():
            if isinstance(method := self._method(recipe), BuiltInMethod):
                pruned = method(self._request(suite, recipe))
            else:
                shape = self._custom_shape(suite, recipe)
                custom = self._custom.pop(_shape_key(suite, recipe), None) or self._custom_method(suite, recipe)
                pruned = custom.recovered(shape)
        assert pruned.shape is not None
        achieved = self.dense.size.sparsity(pruned.shape)
        if sparsity is not None and abs(achieved - sparsity) > TOLERANCE:
            raise NashError(f"This model's units are too coarse for --sparsity={sparsity:g}. Try {achieved:.3f}.")
        return pruned

    @contextmanager
    def dense_on_device(self) -> Iterator[None]:
        """Where the gate runs another form of the dense model, the float32 one waits on the host."""
        before = self.dense.model.device
        try:
            self.dense.model.to(self.environment.device)
            yield
        finally:
            self.dense.model.to(before)

    def _method(self, recipe: Recipe) -> Any:
        return builtin.method(builtin.registry(self.settings), recipe)

    def _calibration_rows(self, suite: Suite) -> list[TrainingRows[TextOrClip]]:
        """Several suites give as many rows each, if they have them."""
        rows = max(2, self._effort.scaled(self.dense.size.weights).calibration_rows // len(suite.calibration_suites))
        return [self.data.training(other, self.dense.family.name, rows) for other in suite.calibration_suites]

    def _request(self, suite: Suite, recipe: Recipe) -> PruneRequest:
        table = self.latency_table(suite, recipe)
        return PruneRequest(
            self.dense,
            recipe,
            self._effort,
            self.learns_masks(recipe),
            self.sparsity(recipe),
            calibration_decoding(suite),
            table.table if table else None,
            lambda: self.calibration(suite),
            lambda: self.training_data(suite).training_run(self._progress_folder(suite, recipe)),
        )

    def _custom_shape(self, suite: Suite, recipe: Recipe) -> Shape:
        """What a project's method chooses. It is asked in every run, as no cache key could cover its code."""
        if (key := _shape_key(suite, recipe)) not in self._shapes:
            self._custom.clear()
            self._custom[key] = self._custom_method(suite, recipe)
            with self.dense_on_device():
                self._shapes[key] = self._custom[key].shape(self._method(recipe))
        return self._shapes[key]

    def _custom_method(self, suite: Suite, recipe: Recipe) -> CustomMethod:
        data = self.calibration(suite), calibration_decoding(suite).to_json()
        importance = self.path("importance", asdict(self._effort), data, self.environment.hardware).with_suffix(".json")
        return CustomMethod(self._request(suite, recipe), partial(self.cache.fetch_json, importance))

    def _progress_folder(self, suite: Suite, recipe: Recipe) -> Path:
        return self.cache.path(PROGRESS, self.entry(suite, recipe).name)

    def _table_signature(self, suite: Suite, execution: Execution) -> dict[str, Any]:
        """Without the hardware, so that one table gives one shape on every machine."""
        # CTranslate2 has no empty sublayers to probe with.
        probed = Execution(runtime="native") if execution.runtime == "ctranslate2" else execution
        return {
            "kind": "latency",
            "name": self.settings.baseline_name,
            "suite": suite.name,
            **({"data": "sample"} if self.data.is_bundled_sample(suite) else {}),
            **replace(probed, projection="full").changed,
            "batch_size": suite.timed_batch(self._effort),
            "sizes": digest({side: asdict(getattr(self.dense.size, side)) for side in SIDES}, 12),
        }

    def _measure_table(self, suite: Suite, execution: Execution) -> LatencyTable:
        with self.dense_on_device():
            rows = latency_probe.candidate_rows(self.dense, self.calibration(suite), suite.decoding)
            batch = latency_probe.typical_batch(self.dense.model, rows, suite.timed_batch(self._effort), suite.decoding)
            model, runtime = seq2seq.in_precision(self.dense.model, execution), seq2seq.torch_runtime(execution)
            with whole_machine(), as_deployed(execution.tf32):
                return latency_probe.measure(model, self.dense.size, runtime, *batch, suite.decoding)


def _shape_key(suite: Suite, recipe: Recipe) -> object:
    return tuple(other.path for other in suite.calibration_suites), recipe


def calibration_decoding(suite: Suite) -> Decoding:
    """Greedy, and with room for the longest of the tasks."""
    every = [other.decoding for other in suite.calibration_suites]
    if len({(decoding.source_language, decoding.target_language) for decoding in every}) > 1:
        names = " and ".join(other.name for other in suite.calibration_suites)
        raise NashError(f"One model cannot be pruned on {names}, as their `languages` differ. Prune on one of them.")
    return replace(
        every[0],
        max_input_tokens=max(decoding.max_input_tokens for decoding in every),
        max_new_tokens=max(decoding.max_new_tokens for decoding in every),
        num_beams=1,
    )
