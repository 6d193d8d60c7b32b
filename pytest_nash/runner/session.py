"""The models of one run, and the cached work done with them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.results import Output, Reading
from pytest_nash.core.settings import Settings
from pytest_nash.measure import device, generation, reading
from pytest_nash.models import checkpoint, hub
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import cast
from pytest_nash.pruning import nash
from pytest_nash.pruning.allocation import TOLERANCE, decoder_depth
from pytest_nash.runner.inputs import Inputs
from pytest_nash.runner.versions import source_hash, versions
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.examples import Example, Sample
from pytest_nash.suite.schema import Limits, Suite

GENERATION_CODE = ("models/*.py", "measure/generation.py")
READING_CODE = (*GENERATION_CODE, "measure/reading.py", "measure/metrics.py")
PRUNING_CODE = (*GENERATION_CODE, "pruning/*.py", "training/*.py")


@dataclass(frozen=True)
class Contender:
    """A model in the run's precision, with the hash of its float32 form."""

    role: str
    checkpoint: Checkpoint
    fingerprint: str


class Session:
    def __init__(self, settings: Settings, model: str) -> None:
        self.settings = settings
        self.device = device.choose(settings.device, settings.strict)
        self.hardware = device.hardware(self.device)
        self.effort_name = settings.effort or ("standard" if self.device.type == "cuda" else "quick")
        self.effort = EFFORTS[self.effort_name]
        self._cache = Cache(settings.cache)
        self._network = Network()
        self.inputs = Inputs(settings, self._network)
        self._model_name = model
        self._latest: tuple[Path, Contender] | None = None  # one pruned model at a time, to bound memory

    @cached_property
    def _float32(self) -> Checkpoint:
        dense = self._load(self._model_name)
        if not self.settings.candidate:
            if dense.shape is not None:
                raise SettingError(f"{self._model_name} is already pruned. Gate it with --nash-candidate.")
            for sparsity in self.settings.sparsities:
                decoder_depth(dense.size, sparsity, self.settings.decoder_layers)
        return dense

    @cached_property
    def dense(self) -> Contender:
        return self._contender("dense", self._float32)

    @cached_property
    def candidate(self) -> Contender | None:
        name = self.settings.candidate
        return self._contender("candidate", self._load(name)) if name else None

    def limits(self, suite: Suite) -> Limits:
        return suite.spec.gates.at(self.effort_name, self.inputs.source(suite).kind == "sample")

    def sample(self, suite: Suite, contender: Contender) -> Sample:
        rows = self.settings.limit or self.effort.scored_rows
        return self.inputs.validation(suite, contender.checkpoint.prompt_family, rows)

    def calibration(self, suite: Suite) -> list[str]:
        rows = self.effort.scaled(self._float32.size.weights).calibration_rows
        return self.inputs.training(suite.trains_on, self._float32.prompt_family, rows)

    def pruned_entry(self, suite: Suite, sparsity: float) -> Path:
        recipe = [self.settings.method, sparsity, self.settings.decoder_layers, asdict(self.effort)]
        data = [self.calibration(suite), suite.trains_on.changed_decoding] if sparsity else None
        return self._entry("models", PRUNING_CODE, self.dense.fingerprint, recipe, data)

    def readings_entry(
        self, contender: Contender, suite: Suite, examples: Sequence[Example], dense_texts: Sequence[str] | None = None
    ) -> Path:
        texts = [(example.input, example.references[0]) for example in examples]
        key = (contender.fingerprint, self.settings.dtype, suite.changed_decoding, texts, dense_texts)
        return self._entry("outputs", READING_CODE, *key).with_suffix(".json")

    def pruned(self, suite: Suite, sparsity: float | None) -> Contender:
        """The model that is gated against the dense one."""
        if sparsity is None:
            assert self.candidate is not None
            return self.candidate
        entry = self.pruned_entry(suite, sparsity)
        if self._latest is None or self._latest[0] != entry:
            self._latest = None
            pruned = self._cache.fetch(
                entry,
                lambda: self._prune(suite, sparsity),
                lambda path: checkpoint.load(path, self.device),
                Checkpoint.save,
            )
            self._latest = entry, self._contender("pruned", pruned)
        return self._latest[1]

    def readings(
        self, contender: Contender, suite: Suite, examples: Sequence[Example], dense_texts: Sequence[str] | None = None
    ) -> list[Reading]:
        def make() -> list[Reading]:
            inputs = self.tokenize(contender, suite, examples)
            references = [example.references[0] for example in examples]
            title = f"running the {contender.role} model"
            return reading.read(contender.checkpoint, inputs, suite.decoding, references, dense_texts, title)

        def read(path: Path) -> list[Reading]:
            rows = zip(json.loads(path.read_bytes()), examples, strict=True)
            return [Reading(**row | {"output": Output(**row["output"])}) for row, _ in rows]

        def write(readings: list[Reading], path: Path) -> None:
            path.write_text(json.dumps(list(map(asdict, readings))), encoding="utf-8")

        return self._cache.fetch(self.readings_entry(contender, suite, examples, dense_texts), make, read, write)

    def tokenize(self, contender: Contender, suite: Suite, examples: Sequence[Example]) -> generation.Inputs:
        texts = [example.input for example in examples]
        return generation.tokenize(contender.checkpoint, texts, suite.decoding.max_input_tokens)

    def _prune(self, suite: Suite, sparsity: float) -> Checkpoint:
        dense, teacher = self._float32, suite.trains_on
        depth = decoder_depth(dense.size, sparsity, self.settings.decoder_layers)
        say(f"\n  pruning on {teacher.name} to {sparsity:g}: {depth} of {dense.size.decoder.layers} decoder layers")
        texts = self.calibration(suite) if sparsity else []
        pruned = nash.prune(dense, texts, teacher.decoding, sparsity, self.effort, depth)
        assert pruned.shape is not None
        if abs((achieved := dense.size.sparsity(pruned.shape)) - sparsity) > TOLERANCE:
            raise NashError(f"This model's units are too coarse for --sparsity={sparsity:g}. Try {achieved:.3f}.")
        return pruned

    def _load(self, name: str) -> Checkpoint:
        try:
            return checkpoint.load(hub.locate(name, self._network), self.device)
        except NashError as error:
            raise SettingError(str(error)) from None

    def _contender(self, role: str, loaded: Checkpoint) -> Contender:
        model = cast(loaded.model, getattr(torch, self.settings.dtype))
        return Contender(role, replace(loaded, model=model), loaded.fingerprint())

    def _entry(self, kind: str, code: Sequence[str], *key: Any) -> Path:
        return self._cache.path(kind, [key, versions(), source_hash(*code), self.hardware])
