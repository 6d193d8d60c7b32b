"""Pruned models for one search. They share the dense model's outputs, its units' importance, and a latency table."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import torch

from pytest_nash.backends import generation
from pytest_nash.backends.ctranslate2_runtime import CTranslate2Runtime
from pytest_nash.backends.transformers_runtime import TransformersRuntime
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.recipe import Goal
from pytest_nash.core.shape import SIDES, Shape
from pytest_nash.hardware import latency
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cast
from pytest_nash.pruning import calibration, greedy_shape, latency_probe
from pytest_nash.pruning.calibration import CalibrationRow
from pytest_nash.pruning.importance import Importance, importance
from pytest_nash.pruning.recovery import recover
from pytest_nash.runner.cache_keys import PRUNING_CODE, source_hash, versions
from pytest_nash.runner.pruner import calibration_decoding
from pytest_nash.runner.session import Session
from pytest_nash.runner.speed import timing_alone
from pytest_nash.search.record import Form
from pytest_nash.suite.schema.suite import Suite

BALANCED_ROWS = 32
HEADROOM = 0.9  # of the most speedup that a table allows


class Shapes:
    """What it works out is cached, for a search that is resumed. Use it while the dense model is on the device."""

    def __init__(self, session: Session, dense: Checkpoint, suite: Suite, texts: Sequence[str]) -> None:
        """`texts` are the training inputs that may be learned from."""
        self._session, self._dense, self._suite, self._texts = session, dense, suite, texts
        self._effort, self._decoding = (
            session.environment.effort.scaled(dense.size.weights),
            calibration_decoding(suite),
        )
        info, environment = session.models.dense.info, session.environment
        made_with = environment.hardware, versions(info.libraries), source_hash(*PRUNING_CODE)
        self.key = [info.fingerprint, list(texts), self._decoding.to_json(), asdict(self._effort), made_with]
        self._tables: dict[Form, LatencyTable] = {}

    @cached_property
    def few_rows(self) -> list[CalibrationRow]:
        inputs = calibration.select_inputs(self._dense, self._texts[:BALANCED_ROWS], self._decoding, self._effort)
        return calibration.calibrate(self._dense.model, inputs, self._decoding)

    def most_gain(self, form: Form) -> float:
        return HEADROOM * greedy_shape.most_speedup(self._dense.size, self._table(form))

    def shape(self, form: Form, gain: float) -> Shape:
        """With even heads, so that CTranslate2 pads none."""
        size, table = self._dense.size, self._table(form)
        allowed = greedy_shape.budget(size, table, Goal(speedup=gain))
        return greedy_shape.choose_shape(size, self._importance, table, allowed, even=True)

    def pruned(self, shape: Shape) -> Checkpoint:
        return recover(self._dense, shape, self._rows, self._decoding, self._effort, seed=0)

    @cached_property
    def _rows(self) -> list[CalibrationRow]:
        def make() -> list[CalibrationRow]:
            inputs = calibration.select_inputs(self._dense, self._texts, self._decoding, self._effort)
            return calibration.calibrate(self._dense.model, inputs, self._decoding, self._effort.exact_tokens)

        cache, read = self._session.cache, partial(calibration.load_rows, device=self._dense.model.device)
        return cache.fetch(
            cache.path("outputs", self.key).with_suffix(".safetensors"), make, read, calibration.save_rows
        )

    @cached_property
    def _importance(self) -> Importance:
        def make() -> dict[str, list[list[float]]]:
            rows = calibration.leading(self._rows, self._effort.importance_tokens)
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
        rows = generation.tokenize(self._dense, self._texts, decoding.max_input_tokens)
        batch, steps = latency_probe.typical_batch(model, rows, size, decoding)

        def work(probe: Any) -> latency.Work:
            if form.runtime == "ctranslate2":
                runtime = CTranslate2Runtime(probe, form.precision, device)
                return generation.fixed_length_work(runtime, [row.cpu() for row in batch], steps, decoding)
            stock = TransformersRuntime(cast(probe, getattr(torch, form.precision)))
            return generation.fixed_length_work(stock, batch, steps, decoding)

        with timing_alone(self._suite, size, self._session.settings.tf32):
            return latency_probe.measure_even(model, self._dense.size, work, device)
