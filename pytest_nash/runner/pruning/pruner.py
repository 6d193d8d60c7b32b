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
from pytest_nash.hardware.device import whole_machine
from pytest_nash.hardware.modes import as_deployed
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
    """The maker of one dense model's pruned models, which it keeps in the cache. `dense` must be in float32."""

    def __init__(
        self,
        dense: Checkpoint,
        fingerprint: str,
        settings: Settings,
        environment: Environment,
        data: RunData,
        cache: Cache,
    ) -> None:
        self.dense = dense
        self.settings = settings
        self.environment = environment
        self.data = data
        self.cache = cache
        self._fingerprint = fingerprint
        self._effort = environment.effort
        self._versions = versions(seq2seq.LIBRARIES)
        self._tables = LatencyTables(settings.baselines, cache, {**self._versions, **environment.timed_hardware})
        self._shapes: dict[object, Shape] = {}  # what a project's method chose, by `_shape_key`
        self._custom: dict[object, CustomMethod] = {}  # holds only the latest, as its calibration rows are large

    def path(self, *key: object) -> Path:
        """Return the cache entry for something that is made from the dense model, and also depends on `key`."""
        return self.cache.path("models", [self._fingerprint, key, self._versions, source_hash(*PRUNING_CODE)])

    def learns_masks(self, recipe: Recipe) -> bool:
        return recipe.learns_masks(self.settings.effort)

    def calibration(self, suite: Suite) -> list[TextOrClip]:
        """Return the training inputs to calibrate on. Those of several suites are mixed, by sorting on their hashes."""
        texts = [text for drawn in self._calibration_rows(suite) for text in drawn.rows]
        if len(suite.calibration_suites) > 1:
            texts.sort(key=digest)
        return texts

    def references(self, suite: Suite, recipe: Recipe) -> dict[TextOrClip, str]:
        """Return the right outputs that the recipe's recovery learns from, by calibration input.

        A short recovery learns from them only in a merged decoder.
        """
        if not recipe.prunes or self.learns_masks(recipe):
            return {}
        if not self._effort.trains_encoder and not nash.merges(self.dense.size, recipe, self.sparsity(recipe)):
            return {}
        references: dict[TextOrClip, str] = {}
        for other in suite.calibration_suites:
            references.update(self.data.references(other, self.dense.family.name, self._rows_per_suite(suite)).items())
        return references

    def learns_from_references(self, suite: Suite, recipe: Recipe) -> bool:
        """Return whether the recipe's model is trained on references, in its recovery or while it learns masks."""
        return recipe.prunes and (self.learns_masks(recipe) or bool(self.references(suite, recipe)))

    def check_trainable(self) -> None:
        """Raise if the dense model's family cannot be fine-tuned."""
        family = self.dense.family
        if family.learning_rate is None:
            raise SettingError(
                f"{family.title} cannot be fine-tuned here, which `nash finetune`, `cofi` and `paper` effort do. "
                "Prune it by `nash` or `adaptive`, at `quick` or `standard` effort."
            )

    def training_data(self, suite: Suite) -> TrainingData:
        """Return the rows and settings for a method that learns masks. Below `paper` effort, training is shortened."""
        self.check_trainable()
        training = suite.main_calibration_suite.spec.training
        if self.settings.effort != "paper":
            effort = self._effort
            training = training.shortened(effort.calibration_rows, effort.steps, effort.epochs)
        return TrainingData(self.dense, self.data, suite.calibration_suites, training)

    def notices(self, suite: Suite, recipe: Recipe) -> list[str]:
        """Return the notices about the training rows. A notice about another suite's rows starts with its name."""
        rows_by_suite: list[TrainingRows[Any]]
        if self.learns_masks(recipe):
            training = self.training_data(suite)
            rows_by_suite = [training.drawn(other) for other in suite.calibration_suites]
        else:
            rows_by_suite = self._calibration_rows(suite)
        notices = []
        for other, drawn in zip(suite.calibration_suites, rows_by_suite, strict=True):
            prefix = "" if other.path == suite.path else f"{other.name}: "
            notices += [f"{prefix}{notice}" for notice in drawn.notices]
        return notices

    def provenance(self, suite: Suite, recipe: Recipe) -> dict[str, Any]:
        """Return hashes of the training rows, and any training settings that are used and not at their default."""
        if not self.learns_masks(recipe):
            return {"calibration": digest(self.calibration(suite), 12), **self._references_key(suite, recipe)}
        changed_settings = suite.main_calibration_suite.spec.training.changed("finetune")
        provenance: dict[str, Any] = {"calibration": self.training_data(suite).data_hash}
        if changed_settings:
            provenance["training"] = changed_settings
        return provenance

    def sparsity(self, recipe: Recipe) -> float | None:
        """Return the sparsity that the recipe asks of the whole model, or None if its goal is a speedup."""
        if recipe.goal.encoder is None or not recipe.decoder_layers:
            return recipe.goal.sparsity
        return overall_sparsity(self.dense.size, recipe.goal.encoder, recipe.decoder_layers)

    def latency_table(self, suite: Suite, recipe: Recipe) -> StoredTable | None:
        """Return the recipe's latency table, measuring it if none is known, or None if the recipe needs no table."""
        if not recipe.needs_latency_table:
            return None
        main_suite = suite.main_calibration_suite
        signature = self._table_signature(main_suite, recipe.execution)
        measure = partial(self._measure_table, main_suite, recipe.execution)
        return self._tables.fetch(signature, main_suite.decoding, measure)

    def check(self, suite: Suite, recipe: Recipe) -> None:
        """Raise now for whatever would stop the pruning: an impossible goal, bad rows or a damaged latency table."""
        # Each of these calls is made only for the errors that it raises.
        sparsity = self.sparsity(recipe)
        if sparsity is not None and recipe.method == "nash":
            decoder_depth(self.dense.size, sparsity, recipe.decoder_layers, self.learns_masks(recipe))
        if recipe.prunes:
            self.provenance(suite, recipe)
            self.is_cached(suite, recipe)

    def is_cached(self, suite: Suite, recipe: Recipe) -> bool:
        """Return whether the cache has the pruned model, as far as that can be told without any long work.

        The answer is False for a project's method, which may need such work to choose its shape, and if a latency
        table would have to be measured.
        """
        if not isinstance(self._method(recipe), BuiltInMethod):
            return False
        if recipe.needs_latency_table:
            main_suite = suite.main_calibration_suite
            signature = self._table_signature(main_suite, recipe.execution)
            if not self._tables.known(signature, main_suite.decoding):
                return False
        return self.entry(suite, recipe).exists()

    def entry(self, suite: Suite, recipe: Recipe) -> Path:
        """Return the pruned model's folder in the cache. The key does not depend on how the model will be run."""
        recipe_name = str(replace(recipe, calibrate_on=()))
        method_key = (recipe_name, asdict(self._effort))
        if not recipe.prunes:
            return self.path(method_key)
        if self.learns_masks(recipe):
            # The hardware is left out, so that one machine can train the model and another can gate it.
            training = self.training_data(suite)
            return self.path(method_key, training.data_hash, training.settings.changed("finetune"))
        stored = self.latency_table(suite, recipe)
        table_key = stored.table.to_json() if stored else None
        data_key = (self._calibration_key(suite), self._references_key(suite, recipe))
        shape_key = None
        if not isinstance(self._method(recipe), BuiltInMethod):
            shape_key = self._custom_shape(suite, recipe).to_json()
        return self.path(method_key, data_key, table_key, shape_key, self.environment.hardware)

    def fetch(self, suite: Suite, recipe: Recipe) -> Checkpoint:
        """Return the pruned model, pruning and storing it if the cache lacks it. A cached one loads on the CPU."""
        entry = self.entry(suite, recipe)
        pruned = self.cache.fetch(entry, partial(self.prune, suite, recipe), checkpoint.load, Checkpoint.save)
        if entry.exists():  # the model is stored, so its training checkpoints can go
            shutil.rmtree(self._progress_folder(suite, recipe), ignore_errors=True)
        return pruned

    def prune(self, suite: Suite, recipe: Recipe) -> Checkpoint:
        """Prune the dense model by the recipe, without storing it. Raise if the result misses the sparsity."""
        sparsity = self.sparsity(recipe)
        if not recipe.prunes:
            return nash.prune(self.dense, texts=[], decoding=suite.decoding, sparsity=0, effort=self._effort)
        names = ", ".join(other.name for other in suite.calibration_suites)
        say(f"\n  pruning on {names} to {recipe.goal}")
        with self.dense_on_device():
            method = self._method(recipe)
            if isinstance(method, BuiltInMethod):
                pruned = method(self._request(suite, recipe))
            else:
                pruned = self._prune_by_custom_method(suite, recipe)
        assert pruned.shape is not None
        achieved = self.dense.size.sparsity(pruned.shape)
        if sparsity is not None and abs(achieved - sparsity) > TOLERANCE:
            raise NashError(f"This model's units are too coarse for --sparsity={sparsity:g}. Try {achieved:.3f}.")
        return pruned

    @contextmanager
    def dense_on_device(self) -> Iterator[None]:
        """Move the dense model to the run's device for the length of a block, and then move it back.

        If the gate runs the dense model in another precision or runtime, the float32 model is kept on the CPU.
        """
        previous_device = self.dense.model.device
        try:
            self.dense.model.to(self.environment.device)
            yield
        finally:
            self.dense.model.to(previous_device)

    def _method(self, recipe: Recipe) -> Any:
        """Return the recipe's method: a `BuiltInMethod`, or a project's function."""
        return builtin.method(builtin.registry(self.settings), recipe)

    def _calibration_rows(self, suite: Suite) -> list[TrainingRows[TextOrClip]]:
        """Draw the training rows of each calibration suite."""
        rows = self._rows_per_suite(suite)
        return [self.data.training(other, self.dense.family.name, rows) for other in suite.calibration_suites]

    def _rows_per_suite(self, suite: Suite) -> int:
        """Return how many rows to draw from each calibration suite. They give equally many, if they have them."""
        total_rows = self._effort.scaled(self.dense.size.weights).calibration_rows
        return max(2, total_rows // len(suite.calibration_suites))

    def _references_key(self, suite: Suite, recipe: Recipe) -> dict[str, str]:
        """Return a hash of the references that the recipe learns from, or an empty dict if there are none."""
        references = self.references(suite, recipe)
        return {"references": digest(sorted(references.items()), 12)} if references else {}

    def _calibration_key(self, suite: Suite) -> object:
        """Return the part of a cache key that covers calibration: the inputs and the decoding settings."""
        return self.calibration(suite), calibration_decoding(suite).to_json()

    def _request(self, suite: Suite, recipe: Recipe) -> PruneRequest:
        stored = self.latency_table(suite, recipe)
        return PruneRequest(
            dense=self.dense,
            recipe=recipe,
            effort=self._effort,
            learns_masks=self.learns_masks(recipe),
            sparsity=self.sparsity(recipe),
            decoding=calibration_decoding(suite),
            table=stored.table if stored else None,
            texts=lambda: self.calibration(suite),
            references=lambda: self.references(suite, recipe),
            training_run=lambda: self.training_data(suite).training_run(self._progress_folder(suite, recipe)),
        )

    def _prune_by_custom_method(self, suite: Suite, recipe: Recipe) -> Checkpoint:
        """Prune to the shape that a project's method chooses, and recover. Calibration for that choice is reused."""
        shape = self._custom_shape(suite, recipe)
        custom = self._custom.pop(_shape_key(suite, recipe), None)
        if custom is None:
            custom = self._custom_method(suite, recipe)
        return custom.recovered(shape)

    def _custom_shape(self, suite: Suite, recipe: Recipe) -> Shape:
        """Return the shape that a project's method chooses. It is not cached on disk, as no key can cover its code."""
        key = _shape_key(suite, recipe)
        if key not in self._shapes:
            self._custom.clear()
            self._custom[key] = self._custom_method(suite, recipe)
            with self.dense_on_device():
                self._shapes[key] = self._custom[key].shape(self._method(recipe))
        return self._shapes[key]

    def _custom_method(self, suite: Suite, recipe: Recipe) -> CustomMethod:
        """Return a new `CustomMethod`, which keeps the importance that it measures in the cache."""
        data_key = self._calibration_key(suite)
        importance_entry = self.path("importance", asdict(self._effort), data_key, self.environment.hardware)
        cached = partial(self.cache.fetch_json, importance_entry.with_suffix(".json"))
        return CustomMethod(self._request(suite, recipe), cached)

    def _progress_folder(self, suite: Suite, recipe: Recipe) -> Path:
        """Return the cache's folder for the checkpoints of the model's unfinished training."""
        return self.cache.path(PROGRESS, self.entry(suite, recipe).name)

    def _table_signature(self, suite: Suite, execution: Execution) -> dict[str, Any]:
        """Return what identifies a latency table. The hardware is left out, so that every machine gets one shape."""
        if execution.runtime == "ctranslate2":  # which cannot run the empty sublayers that probing needs
            execution = Execution(runtime="native")
        signature: dict[str, Any] = {"kind": "latency", "name": self.settings.baseline_name, "suite": suite.name}
        if self.data.is_bundled_sample(suite):
            signature["data"] = "sample"
        signature |= replace(execution, projection="full").changed
        signature["batch_size"] = suite.timed_batch(self._effort)
        sizes = {side: asdict(getattr(self.dense.size, side)) for side in SIDES}
        signature["sizes"] = digest(sizes, 12)
        return signature

    def _measure_table(self, suite: Suite, execution: Execution) -> LatencyTable:
        """Measure a latency table on a typical batch of the suite, in the execution's runtime and precision."""
        with self.dense_on_device():
            rows = latency_probe.candidate_rows(self.dense, self.calibration(suite), suite.decoding)
            batch_size = suite.timed_batch(self._effort)
            batch, steps = latency_probe.typical_batch(self.dense.model, rows, batch_size, suite.decoding)
            model = seq2seq.in_precision(self.dense.model, execution)
            runtime = seq2seq.torch_runtime(execution)
            with whole_machine(), as_deployed(execution.tf32):
                return latency_probe.measure(model, self.dense.size, runtime, batch, steps, suite.decoding)


def _shape_key(suite: Suite, recipe: Recipe) -> object:
    """Return the key under which a run remembers a custom method's shape: the calibration suites and the recipe."""
    paths = tuple(other.path for other in suite.calibration_suites)
    return paths, recipe


def calibration_decoding(suite: Suite) -> Decoding:
    """Return the decoding settings to calibrate with: greedy, and with room for the longest of the suites' tasks.

    Raise if the calibration suites' languages differ.
    """
    decodings = [other.decoding for other in suite.calibration_suites]
    languages = {(decoding.source_language, decoding.target_language) for decoding in decodings}
    if len(languages) > 1:
        names = " and ".join(other.name for other in suite.calibration_suites)
        raise NashError(f"One model cannot be pruned on {names}, as their `languages` differ. Prune on one of them.")
    return replace(
        decodings[0],
        max_input_tokens=max(decoding.max_input_tokens for decoding in decodings),
        max_new_tokens=max(decoding.max_new_tokens for decoding in decodings),
        num_beams=1,
    )
