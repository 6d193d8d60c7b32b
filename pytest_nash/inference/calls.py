"""A strategy's calls of a model, batch by batch. Each is kept as it is answered, so a run that is killed goes on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.environment import Hardware
from pytest_nash.core.model import Input, Model, Output
from pytest_nash.core.progress import track
from pytest_nash.hardware.halving import Halving
from pytest_nash.inference.generate import generated, outputs_key
from pytest_nash.store.cache import Cache

OutputsBySeed = dict[int, Output]  # of one input under one decoding


class Calls:
    """A model with no fingerprint has its answers kept for this run alone, unless a `label` stands in for one."""

    def __init__(self, cache: Cache, hardware: Hardware, tf32: bool, label: str | None, project: Path) -> None:
        """A label holds within its `project`, as others share the cache and may name their models alike."""
        self._cache, self._hardware, self._tf32, self._label, self._project = cache, hardware, tf32, label, project
        self._in_memory = WeakKeyDictionary[Model, dict[Path, OutputsBySeed]]()
        self._can_store = True

    def label_of(self, model: Model) -> str | None:
        """If that is all that tells its cached calls from another model's."""
        return None if model.info.fingerprint else self._label

    def forget(self) -> None:
        """What a server answered, as it may have been changed since."""
        self._in_memory.clear()

    def answer(self, model: Model, inputs: Sequence[Input], decoding: Decoding, title: str) -> list[Output]:
        on_disk = bool(model.info.fingerprint or self._label)
        labelled = (label := self.label_of(model)) and [label, str(self._project)]
        key = digest([outputs_key(model.info, self._hardware, self._tf32), labelled, asdict(decoding)], 32)
        entries = {
            asked: self._cache.path("outputs", [key, asked.text, asked.audio]).with_suffix(".json")
            for asked in set(map(_unseeded, inputs))
        }
        known = {} if on_disk else self._in_memory.setdefault(model, {})
        for entry in entries.values():
            known.setdefault(entry, (self._cache.find(entry, _read) if on_disk else None) or {})

        def samples(asked: Input) -> OutputsBySeed:
            return known[entries[_unseeded(asked)]]

        def answer_batch(rows: Sequence[int]) -> list[Output]:
            batch = [missing[row] for row in rows]
            outputs = generated(model, batch, decoding)
            for asked, output in zip(batch, outputs, strict=True):
                samples(asked)[asked.seed] = output
            for entry in {entries[_unseeded(asked)] for asked in batch if on_disk}:
                self._can_store = self._can_store and self._cache.try_store(entry, partial(_write, known[entry]))
            return outputs

        if missing := [asked for asked in dict.fromkeys(inputs) if asked.seed not in samples(asked)]:
            try:
                Halving("generating").by_row(answer_batch, track(model.batches(missing, decoding), title))
            finally:
                model.release()
            self._cache.trim()
        return [samples(asked)[asked.seed] for asked in inputs]


def _unseeded(asked: Input) -> Input:
    return replace(asked, seed=0)


def _read(path: Path) -> OutputsBySeed:
    return {seed: Output(**output) for seed, output in json.loads(path.read_bytes())}


def _write(samples: OutputsBySeed, path: Path) -> None:
    path.write_text(json.dumps([(seed, asdict(output)) for seed, output in samples.items()]), encoding="utf-8")
