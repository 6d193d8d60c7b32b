"""Pruned models for one search. They share the dense model's outputs, its units' importance, and a latency table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.ctranslate2.runtime import converted
from pytest_nash.backends.transformers import generation
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.recipe import Goal
from pytest_nash.core.shape import SIDES, Shape
from pytest_nash.hardware import latency
from pytest_nash.inference.cache_keys import PRUNING_CODE, source_hash, versions
from pytest_nash.measure.speed import timing_alone
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cast
from pytest_nash.pruning import calibration, greedy_shape, latency_probe
from pytest_nash.pruning.calibration import CalibrationRow
from pytest_nash.pruning.importance import Importance, importance
from pytest_nash.pruning.recovery import recover
from pytest_nash.pruning.references import with_references
from pytest_nash.runner.pruning.pruner import calibration_decoding
from pytest_nash.runner.session import Session
from pytest_nash.search.forms import Forms
from pytest_nash.search.record import Form
from pytest_nash.suite.schema.suite import Suite

# The dense model's outputs are generated in blocks, as trials need them.
FIRST_BLOCK_ROWS = 256
BLOCK_ROWS = 512
# A recovery that trains the encoder is slow, so a lightly pruned model gets only a share of the rows and steps:
# `(sparsity / FULL_SPARSITY) ** POWER`, at most 1.
FULL_SPARSITY = 0.8
POWER = 1.5
MIN_RECOVERY_SHARE = 0.25
MIN_RECOVERY_ROWS = 1280
HEADROOM = 0.9  # the share of a latency table's highest speedup that a trial may aim for


class Shapes:
    """Makes a search's pruned models. The work that they share is cached, so that a resumed search does not repeat it.

    Use it while the dense model is on the device.
    """

    def __init__(
        self,
        session: Session,
        forms: Forms,
        dense: Checkpoint,
        suite: Suite,
        texts: Sequence[TextOrClip],
        references: Mapping[TextOrClip, str],
    ) -> None:
        """Prepare to prune `dense`. `texts` are the training inputs that pruning may learn from.

        `references` has the right outputs to learn from, by input. Those of other inputs are ignored.
        """
        self._session = session
        self._forms = forms
        self._dense = dense
        self._suite = suite
        self._texts = texts
        self.references = {text: references[text] for text in texts if text in references}
        self._effort = calibration.effort_for(dense, session.environment.effort)
        self._decoding = calibration_decoding(suite)
        info = session.models.first.info
        made_with = (session.environment.hardware, versions(info.libraries), source_hash(*PRUNING_CODE))
        self.dense_key = [info.fingerprint, list(texts), self._decoding.to_json(), asdict(self._effort), made_with]
        self.key = [self.dense_key, [references.get(text) for text in texts]]  # only a recovery reads references
        self._tables: dict[Form, LatencyTable] = {}
        self._generated_rows: list[CalibrationRow] = []

    def first_rows(self) -> list[CalibrationRow]:
        """Return the first block of calibration rows, which decide the units' importance and a vocabulary map."""
        return self._rows(self._first_block_size)

    def max_gain(self, form: Form) -> float:
        """Return the highest speedup over the unpruned form that a trial may be pruned for."""
        return HEADROOM * greedy_shape.most_speedup(self._dense.size, self._table(form))

    def shape(self, form: Form, gain: float) -> Shape:
        """Return the best shape for this speedup in this form.

        The heads are spread evenly over the layers, so that CTranslate2 needs no padding for them.
        """
        size = self._dense.size
        table = self._table(form)
        budget = greedy_shape.budget(size, table, Goal(speedup=gain))
        return greedy_shape.choose_shape(size, self._importance, table, budget, even=True)

    def pruned(self, shape: Shape) -> Checkpoint:
        """Cut the dense model to a shape, and recover its quality."""
        share = self._recovery_share(shape)
        row_count = max(MIN_RECOVERY_ROWS, math.ceil(share * len(self._inputs)))
        rows = with_references(self._rows(row_count), self._texts, self.references)
        effort = replace(self._effort, steps=math.ceil(share * self._effort.steps))
        return recover(self._dense, shape, rows, self._decoding, effort, seed=0)

    def _recovery_share(self, shape: Shape) -> float:
        """Return the share of the effort's rows and steps that the recovery of this shape gets."""
        if not self._effort.trains_encoder:
            return 1.0
        share: float = (self._dense.size.sparsity(shape) / FULL_SPARSITY) ** POWER
        return min(1, max(MIN_RECOVERY_SHARE, share))

    @cached_property
    def _inputs(self) -> list[Tensor]:
        """The tokenized training inputs from which the calibration rows are generated."""
        return calibration.select_inputs(self._dense, self._texts, self._decoding, self._effort)

    @property
    def _first_block_size(self) -> int:
        """The number of rows in the first block, which holds every row that must be generated in float32."""
        return max(FIRST_BLOCK_ROWS, calibration.rows_within(self._inputs, self._effort.exact_tokens))

    def _rows(self, count: int) -> list[CalibrationRow]:
        """Return up to `count` leading calibration rows, after generating any block that is still missing."""
        while len(self._generated_rows) < min(count, len(self._inputs)):
            self._generated_rows += self._block(len(self._generated_rows))
        return self._generated_rows[:count]

    def _block(self, start: int) -> list[CalibrationRow]:
        """Return the block of calibration rows from index `start`. It is read from the cache, or generated."""
        if start == 0:
            inputs = self._inputs[: self._first_block_size]
            exact_tokens = self._effort.exact_tokens
        else:
            inputs = self._inputs[start : start + BLOCK_ROWS]
            exact_tokens = 0
        make = partial(calibration.calibrate, self._dense.model, inputs, self._decoding, exact_tokens)
        read = partial(calibration.load_rows, device=self._dense.model.device)
        cache = self._session.cache
        entry = cache.path("outputs", [self.dense_key, start, len(inputs)]).with_suffix(".safetensors")
        return cache.fetch(entry, make, read, calibration.save_rows)

    @cached_property
    def _importance(self) -> Importance:
        """The scores of the dense model's units, which are measured once and then cached."""

        def make() -> dict[str, list[list[float]]]:
            rows = calibration.leading(self.first_rows(), self._effort.importance_tokens)
            scores = importance(self._dense.model, rows, seed=0)
            return {side: [units.tolist() for units in sublayers] for side, sublayers in scores.items()}

        cache = self._session.cache
        entry = cache.path("models", ["importance", self.dense_key]).with_suffix(".json")
        stored = cache.fetch_json(entry, make)
        return {side: [torch.tensor(units) for units in stored[side]] for side in SIDES}

    def _table(self, form: Form) -> LatencyTable:
        """Return the form's latency table, which is measured once and then cached."""
        if form not in self._tables:
            cache = self._session.cache
            batch_size = self._suite.timed_batch(self._session.environment.effort)
            entry = cache.path("latencies", [str(form), batch_size, self._suite.decoding.to_json(), self.dense_key])
            file = entry.with_suffix(".json")
            stored = cache.fetch_json(file, lambda: self._measure_table(form, batch_size).to_json())
            self._tables[form] = LatencyTable.from_json(stored)
        return self._tables[form]

    def _measure_table(self, form: Form, batch_size: int) -> LatencyTable:
        """Measure a latency table in the runtime and precision that will be deployed."""
        model = self._dense.model
        device = model.device
        decoding = self._suite.decoding
        rows = latency_probe.candidate_rows(self._dense, self._texts, decoding)
        batch, steps = latency_probe.typical_batch(model, rows, batch_size, decoding)

        def work(probe: Any) -> latency.Work:
            """Put a probe model in this form, and return the generation to time."""
            if form.runtime == "ctranslate2":
                tune = partial(self._forms.tune, form, self.first_rows)
                runtime = converted(probe, form.precision, device, tune)
                host_batch = [row.cpu() for row in batch]
                return generation.fixed_length_work(runtime, host_batch, steps, decoding)
            dtype = getattr(torch, form.precision)
            stock = TransformersRuntime(cast(probe, dtype))
            return generation.fixed_length_work(stock, batch, steps, decoding)

        with timing_alone(self._suite, batch_size, self._session.settings.tf32):
            return latency_probe.measure_even(model, self._dense.size, work, device)
