"""The models of one run, and the cached work done with them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from pytest_nash.backends import ctranslate2_runtime, generation, seq2seq
from pytest_nash.backends.generation import Runtime
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers_runtime import TransformersRuntime
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.results import Kind, Output, Prediction
from pytest_nash.core.settings import Goal, Settings
from pytest_nash.hardware import device, memory
from pytest_nash.models import checkpoint, hub
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cast
from pytest_nash.models.shortlist import with_shortlist
from pytest_nash.runner.cache_keys import PRUNING_CODE, READING_CODE, source_hash, versions
from pytest_nash.runner.data import RunData
from pytest_nash.runner.generate import with_shots
from pytest_nash.runner.latency_tables import LatencyTables
from pytest_nash.runner.pruner import Pruner
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.examples import Example, Sample
from pytest_nash.suite.schema.suite import Limits, Suite


@dataclass(frozen=True)
class Contender:
    """A model in the run's precision, with the hash of its float32 form."""

    role: str
    checkpoint: Checkpoint
    fingerprint: str
    unlisted: "Contender | None" = None  # for a model with a shortlist, the same one without


class Session:
    def __init__(self, settings: Settings, model: str) -> None:
        self.settings = settings
        self.device = device.choose(settings.device, settings.strict)
        device.take_share()
        memory.bound_kernel_caches()
        self.hardware = device.hardware(self.device)
        self.timed_hardware = device.timed_hardware(self.device)
        self.remarks: list[str] = []  # for the item that is running
        self.effort_name = settings.effort or ("standard" if self.device.type == "cuda" else "quick")
        self.effort = EFFORTS[self.effort_name]
        if settings.cuda_graphs and self.device.type != "cuda":
            raise SettingError("--nash-cuda-graphs=on needs a GPU, and this run is on the CPU. Leave it out.")
        if settings.projection == "shortlist" and (self.device.type, settings.dtype) != ("cpu", "float32"):
            raise SettingError("--nash-projection=shortlist needs --nash-device=cpu and --nash-dtype=float32.")
        if settings.runtime == "ctranslate2":
            ctranslate2_runtime.check(self.device, settings.dtype)
        self.versions = versions(settings.runtime)
        self._converted = WeakKeyDictionary[Any, dict[int, ctranslate2_runtime.CTranslate2Runtime]]()  # by threads
        self._cache = Cache(settings.cache, settings.cache_size)
        self._network = Network()
        self.inputs = RunData(settings, self._network)
        self._model_name = model
        self._fitted: dict[tuple[Suite, bool, int], Sample] = {}  # the latest suite's, for each tokenizer and look
        self._folders: dict[str, Path] = {}
        self._latest: tuple[Path, Contender] | None = None  # one pruned model at a time, to bound memory

    @cached_property
    def _float32(self) -> Checkpoint:
        dense = self._load(self._model_name)
        if not self.settings.candidate and dense.shape is not None:
            raise SettingError(f"{self._model_name} is already pruned. Gate it with --nash-candidate.")
        return dense

    @cached_property
    def dense(self) -> Contender:
        return self._contender("dense", self._float32)

    @cached_property
    def candidate(self) -> Contender | None:
        name = self.settings.candidate
        return self._contender("candidate", self._load(name)) if name else None

    @cached_property
    def pruner(self) -> Pruner:
        latencies = LatencyTables(self.settings.baselines, self._cache, versions() | self.timed_hardware)
        path = partial(self._entry, "models", PRUNING_CODE, self.dense.fingerprint)
        parts = self.inputs, self._cache, latencies, self._unconverted, path, self.hardware
        return Pruner(self._float32, self.settings, self.effort, *parts)

    def limits(self, suite: Suite) -> Limits:
        return suite.spec.gates.at(self.effort_name, self.inputs.source(suite).kind == "sample")

    def doubts(self, suite: Suite, kind: Kind) -> list[str]:
        return suite.spec.gates.doubts(kind, self.effort_name, self.inputs.source(suite).kind == "sample")

    def looks(self, suite: Suite) -> list[int]:
        """The rows that a quality item has scored by each of its looks."""
        available = self.sample(suite, self.dense).available
        return sorted({min(rows, available) for rows in self._planned_rows})

    @property
    def _planned_rows(self) -> tuple[int, ...]:
        return (self.settings.limit,) if self.settings.limit else self.effort.scored_rows

    def sample(self, suite: Suite, contender: Contender, look: int = 0) -> Sample:
        """Each look's holds the examples of the looks before it."""
        rows = self._planned_rows[look]
        drawn = self.inputs.validation(suite, contender.checkpoint.prompt_family, rows)
        if not drawn.preambles:
            return drawn
        if (key := (suite, contender.role == "candidate", look)) not in self._fitted:
            self._fitted = {own: sample for own, sample in self._fitted.items() if own[0] is suite}
            self._fitted[key] = with_shots(drawn, contender.checkpoint, suite.decoding.max_input_tokens)
        return self._fitted[key]

    def runtime(self, model: Any) -> Runtime:
        """What is timed."""
        if self.settings.runtime != "ctranslate2":
            return self._unconverted(model)
        engines, threads = self._converted.setdefault(model, {}), torch.get_num_threads()
        if threads not in engines:
            engines[threads] = ctranslate2_runtime.CTranslate2Runtime(model, self.settings.dtype)
        return engines[threads]

    def _unconverted(self, model: Any) -> Runtime:
        """What a latency table is measured on. CTranslate2 has no empty sublayers to probe with."""
        return (
            TransformersRuntime(model)
            if self.settings.runtime == "transformers"
            else NativeRuntime(model, self.settings.cuda_graphs)
        )

    def readings_entry(
        self, contender: Contender, suite: Suite, examples: Sequence[Example], dense_texts: Sequence[str] | None = None
    ) -> Path:
        texts = [(example.input, example.references[0]) for example in examples]
        execution = self.settings.execution | {"projection": contender.unlisted is not None} | self.versions
        decoding = asdict(suite.decoding), suite.choices(contender.checkpoint.prompt_family)
        key = (contender.fingerprint, execution, decoding, texts, dense_texts, self.hardware)
        return self._entry("outputs", READING_CODE, *key).with_suffix(".json")

    def pruned(self, suite: Suite, goal: Goal | None) -> Contender:
        """The model that is gated against the dense one."""
        if goal is None:
            assert self.candidate is not None
            return self.candidate
        entry = self.pruner.entry(suite, goal)
        if self._latest and self._latest[0] != entry:
            self._latest = None
            memory.release()
        if self._latest is None:
            self._latest = entry, self._contender("pruned", self.pruner.fetch(suite, goal))
        return self._latest[1]

    def readings(
        self, contender: Contender, suite: Suite, examples: Sequence[Example], dense_texts: Sequence[str] | None = None
    ) -> list[Prediction]:
        def make() -> list[Prediction]:
            inputs = self.tokenize(contender, suite, examples)
            references = [example.references[0] for example in examples]
            title = f"running the {contender.role} model"
            loaded, asked = contender.checkpoint, self.settings.runtime != "transformers"
            runtime = self.runtime(loaded.model) if asked else None
            work = loaded, inputs, suite.decoding, references, dense_texts, title
            return seq2seq.read(*work, runtime=runtime, warn=self._remark, choices=suite.choices(loaded.prompt_family))

        def read(path: Path) -> list[Prediction]:
            rows = zip(json.loads(path.read_bytes()), examples, strict=True)
            return [Prediction(**row | {"output": Output(**row["output"])}) for row, _ in rows]

        def write(readings: list[Prediction], path: Path) -> None:
            path.write_text(json.dumps(list(map(asdict, readings))), encoding="utf-8")

        return self._cache.fetch(self.readings_entry(contender, suite, examples, dense_texts), make, read, write)

    def tokenize(self, contender: Contender, suite: Suite, examples: Sequence[Example]) -> generation.Tokenized:
        texts = [example.input for example in examples]
        return generation.tokenize(contender.checkpoint, texts, suite.decoding.max_input_tokens)

    def folder(self, suite: Suite, goal: Goal | None) -> Path:
        """Where the gated model is."""
        return self._folders[str(self.settings.candidate)] if goal is None else self.pruner.entry(suite, goal)

    def _remark(self, text: str) -> None:
        say(f"  {text}")
        self.remarks.append(text)

    def _load(self, name: str) -> Checkpoint:
        try:
            self._folders[name] = hub.locate(name, self._network).absolute()
            return checkpoint.load(self._folders[name], self.device)
        except NashError as error:
            raise SettingError(str(error)) from None

    def _contender(self, role: str, loaded: Checkpoint) -> Contender:
        model = cast(loaded.model, getattr(torch, self.settings.torch_dtype))
        full = Contender(role, replace(loaded, model=model), loaded.fingerprint())
        if role == "dense" or self.settings.projection == "full":
            return full
        return replace(full, checkpoint=replace(loaded, model=with_shortlist(model)), unlisted=full)

    def _entry(self, kind: str, code: Sequence[str], *key: Any) -> Path:
        return self._cache.path(kind, [key, versions(), source_hash(*code)])
