"""Pruned models for one search. They share the dense model's outputs, its units' importance, and a latency table."""

import math
from collections.abc import Sequence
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
from pytest_nash.runner.pruning.pruner import calibration_decoding
from pytest_nash.runner.session import Session
from pytest_nash.search.forms import Forms
from pytest_nash.search.record import Form
from pytest_nash.suite.schema.suite import Suite

FIRST_ROWS, BLOCK_ROWS = 256, 512  # the dense model's outputs are written in blocks, as trials need them
# A recovery that trains the encoder is long. A model that lost less gets a smaller share of its rows and steps.
FULL_SPARSITY, POWER, LEAST_SHARE, FEWEST_ROWS = 0.8, 1.5, 0.25, 1280
HEADROOM = 0.9  # of the most speedup that a table allows


class Shapes:
    """What it works out is cached, for a search that is resumed. Use it while the dense model is on the device."""

    def __init__(
        self, session: Session, forms: Forms, dense: Checkpoint, suite: Suite, texts: Sequence[TextOrClip]
    ) -> None:
        """`texts` are the training inputs that may be learned from."""
        self._session, self._forms, self._dense, self._suite, self._texts = session, forms, dense, suite, texts
        self._effort, self._decoding = (
            calibration.effort_for(dense, session.environment.effort),
            calibration_decoding(suite),
        )
        info, environment = session.models.first.info, session.environment
        made_with = environment.hardware, versions(info.libraries), source_hash(*PRUNING_CODE)
        self.key = [info.fingerprint, list(texts), self._decoding.to_json(), asdict(self._effort), made_with]
        self._tables: dict[Form, LatencyTable] = {}
        self._written: list[CalibrationRow] = []

    def first_rows(self) -> list[CalibrationRow]:
        return self._rows(self._first_count)

    def most_gain(self, form: Form) -> float:
        return HEADROOM * greedy_shape.most_speedup(self._dense.size, self._table(form))

    def shape(self, form: Form, gain: float) -> Shape:
        """With even heads, so that CTranslate2 pads none."""
        size, table = self._dense.size, self._table(form)
        allowed = greedy_shape.budget(size, table, Goal(speedup=gain))
        return greedy_shape.choose_shape(size, self._importance, table, allowed, even=True)

    def pruned(self, shape: Shape) -> Checkpoint:
        effort, share = self._effort, 1.0
        if effort.trains_encoder:
            share = min(1, max(LEAST_SHARE, (self._dense.size.sparsity(shape) / FULL_SPARSITY) ** POWER))
        rows = self._rows(max(FEWEST_ROWS, math.ceil(share * len(self._inputs))))
        return recover(
            self._dense, shape, rows, self._decoding, replace(effort, steps=math.ceil(share * effort.steps)), 0
        )

    @cached_property
    def _inputs(self) -> list[Tensor]:
        return calibration.select_inputs(self._dense, self._texts, self._decoding, self._effort)

    @property
    def _first_count(self) -> int:
        return max(FIRST_ROWS, calibration.rows_within(self._inputs, self._effort.exact_tokens))

    def _rows(self, count: int) -> list[CalibrationRow]:
        cache, read = self._session.cache, partial(calibration.load_rows, device=self._dense.model.device)
        while (start := len(self._written)) < min(count, len(self._inputs)):
            inputs = self._inputs[start : start + BLOCK_ROWS if start else self._first_count]
            exact = 0 if start else self._effort.exact_tokens
            make = partial(calibration.calibrate, self._dense.model, inputs, self._decoding, exact)
            entry = cache.path("outputs", [self.key, start, len(inputs)]).with_suffix(".safetensors")
            self._written += cache.fetch(entry, make, read, calibration.save_rows)
        return self._written[:count]

    @cached_property
    def _importance(self) -> Importance:
        def make() -> dict[str, list[list[float]]]:
            rows = calibration.leading(self.first_rows(), self._effort.importance_tokens)
            return {
                side: [units.tolist() for units in of] for side, of in importance(self._dense.model, rows, 0).items()
            }

        cache = self._session.cache
        stored = cache.fetch_json(cache.path("models", ["importance", self.key]).with_suffix(".json"), make)
        return {side: list(map(torch.tensor, stored[side])) for side in SIDES}

    def _table(self, form: Form) -> LatencyTable:
        if form not in self._tables:
            cache, size = self._session.cache, self._suite.timed_batch(self._session.environment.effort)
            entry = cache.path("latencies", [str(form), size, self._suite.decoding.to_json(), self.key])
            stored = cache.fetch_json(entry.with_suffix(".json"), lambda: self._measure(form, size).to_json())
            self._tables[form] = LatencyTable.from_json(stored)
        return self._tables[form]

    def _measure(self, form: Form, size: int) -> LatencyTable:
        """On the very runtime and precision that will be deployed."""
        model, decoding, device = self._dense.model, self._suite.decoding, self._dense.model.device
        rows = latency_probe.candidate_rows(self._dense, self._texts, decoding)
        batch, steps = latency_probe.typical_batch(model, rows, size, decoding)

        def work(probe: Any) -> latency.Work:
            if form.runtime == "ctranslate2":
                runtime = converted(probe, form.precision, device, partial(self._forms.tune, form, self.first_rows))
                return generation.fixed_length_work(runtime, [row.cpu() for row in batch], steps, decoding)
            stock = TransformersRuntime(cast(probe, getattr(torch, form.precision)))
            return generation.fixed_length_work(stock, batch, steps, decoding)

        with timing_alone(self._suite, size, self._session.settings.tf32):
            return latency_probe.measure_even(model, self._dense.size, work, device)
