"""Make a strategy's calls of a model in batches. Each answer is cached at once, so a killed run can resume."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.environment import Hardware
from pytest_nash.core.model import Input, Model, Output
from pytest_nash.core.progress import say, track
from pytest_nash.hardware.halving import Halving
from pytest_nash.inference.generate import generated, outputs_key
from pytest_nash.store.cache import Cache

OutputsBySeed = dict[int, Output]  # of one input under one decoding
FRESH_CALLS = 3  # the cached calls that strict mode repeats, to check a label


class Calls:
    """The cache of single calls.

    A model with no fingerprint has its answers kept for this run alone, unless the user's `label` stands in for one.
    A label holds within its `project`, as other projects share the cache and may name their models alike.
    In `strict` mode a label is trusted only while fresh calls agree with the cached ones.
    """

    def __init__(
        self, cache: Cache, hardware: Hardware, tf32: bool, label: str | None, project: Path, strict: bool = False
    ) -> None:
        self._cache = cache
        self._hardware = hardware
        self._tf32 = tf32
        self._label = label
        self._project = project
        self._in_memory = WeakKeyDictionary[Model, dict[Path, OutputsBySeed]]()
        self._second_run_answers = WeakKeyDictionary[Model, dict[Path, OutputsBySeed]]()
        self._can_store = True
        self._strict = strict
        self._changed_models = WeakSet[Model]()  # those that no longer answer as their cached calls do

    def label_of(self, model: Model) -> str | None:
        """Return the user's cache label, or None if the model has a fingerprint or no longer answers as cached."""
        if model.info.fingerprint or model in self._changed_models:
            return None
        return self._label

    def forget(self) -> None:
        """Drop the answers that are kept in memory, as a server may have been changed since."""
        self._in_memory.clear()
        self._second_run_answers.clear()

    @contextmanager
    def second_run(self) -> Iterator[None]:
        """Within the block, keep in-memory answers apart from the first run's, so that those calls are made again.

        All second runs share their answers, as first runs do.
        """
        first_run_answers = self._in_memory
        self._in_memory = self._second_run_answers
        try:
            yield
        finally:
            self._in_memory = first_run_answers

    def answer(self, model: Model, inputs: Sequence[Input], decoding: Decoding, title: str) -> list[Output]:
        """Return an output for each input. Only uncached inputs go to the model, with progress under `title`."""
        if self._strict and self.label_of(model) and not self._answers_as_cached(model, inputs, decoding):
            say("  the model no longer answers as its cached calls do, so every call is made afresh")
            self._changed_models.add(model)
        on_disk = bool(model.info.fingerprint or self.label_of(model))
        entries = self._entries(model, inputs, decoding)
        if on_disk:
            known = {entry: self._cache.find(entry, _read) or {} for entry in set(entries.values())}
        else:
            known = self._in_memory.setdefault(model, {})
        # These are the same dicts as in `known`, so an output that is added to one is in both.
        samples = {asked: known.setdefault(entry, {}) for asked, entry in entries.items()}
        missing = [asked for asked in entries if asked.seed not in samples[asked]]

        def answer_batch(rows: Sequence[int]) -> list[Output]:
            batch = [missing[row] for row in rows]
            outputs = generated(model, batch, decoding)
            for asked, output in zip(batch, outputs, strict=True):
                samples[asked][asked.seed] = output
            if on_disk:
                for entry in {entries[asked] for asked in batch}:
                    self._store(entry, known[entry])
            return outputs

        if missing:
            try:
                batches = track(model.batches(missing, decoding), title)
                Halving("generating").by_row(answer_batch, batches)
            finally:
                model.release()
            self._cache.trim()
        return [samples[asked][asked.seed] for asked in inputs]

    def _answers_as_cached(self, model: Model, inputs: Sequence[Input], decoding: Decoding) -> bool:
        """Make a few of the cached calls again, and tell whether they give the same texts."""
        entries = self._entries(model, inputs, decoding)
        cached: dict[Input, Output] = {}
        checked_entries = set()
        for asked, entry in entries.items():
            if entry in checked_entries:
                continue
            checked_entries.add(entry)
            samples = self._cache.find(entry, _read)
            if samples and asked.seed in samples:
                cached[asked] = samples[asked.seed]
            if len(cached) == FRESH_CALLS:
                break
        fresh = generated(model, list(cached), decoding) if cached else []
        return [output.written for output in fresh] == [output.written for output in cached.values()]

    def _entries(self, model: Model, inputs: Sequence[Input], decoding: Decoding) -> dict[Input, Path]:
        """Return each distinct input's file in the cache. Inputs that differ only in their seeds share one."""
        label = self.label_of(model)
        project_label = [label, str(self._project)] if label else None
        key = digest([outputs_key(model.info, self._hardware, self._tf32), project_label, asdict(decoding)], 32)
        files = {
            unseeded: self._cache.path("outputs", [key, asdict(unseeded)]).with_suffix(".json")
            for unseeded in {replace(asked, seed=0, example=None) for asked in inputs}
        }
        return {asked: files[replace(asked, seed=0)] for asked in inputs}

    def _store(self, entry: Path, samples: OutputsBySeed) -> None:
        """Write an entry to the cache, unless an earlier write has failed."""
        if self._can_store:
            self._can_store = self._cache.try_store(entry, partial(_write, samples))


def _read(path: Path) -> OutputsBySeed:
    return {seed: Output.from_json(output) for seed, output in json.loads(path.read_bytes())}


def _write(samples: OutputsBySeed, path: Path) -> None:
    path.write_text(json.dumps([(seed, asdict(output)) for seed, output in samples.items()]), encoding="utf-8")
