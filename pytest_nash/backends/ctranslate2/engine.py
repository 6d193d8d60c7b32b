"""A loaded CTranslate2 model, and a suite's decoding in that library's terms."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.ctranslate2 import conversion
from pytest_nash.backends.ctranslate2.tuning import Tuning
from pytest_nash.backends.transformers.tokenizing import token_list
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.hardware import memory
from pytest_nash.loading import special_tokens, speech

WHISPER = "models.Whisper"


class Engine:
    """A CTranslate2 `Translator`, `Generator` or `Whisper`, with as many threads as torch has now."""

    def __init__(self, kind: str, folder: Path, dtype: str, device: torch.device) -> None:
        self._tuning, self._threads = Tuning.of(folder), torch.get_num_threads()
        if device.type != "cpu":
            self._tuning = replace(self._tuning, split_batches=False)
        place = {"device": device.type, "device_index": device.index or 0, **self._tuning.threads(self._threads)}
        self._new = partial(attrgetter(kind)(conversion.library()), str(folder), compute_type=dtype, **place)
        self.loaded, self._on_cpu = self._load(), device.type == "cpu"

    def _load(self) -> Any:
        try:
            return self._new()
        finally:  # it sets OpenMP's threads for the caller too, which would slow any model that is timed beside it
            torch.set_num_threads(self._threads)

    def write(self, rows: Sequence[Sequence[str]], **settings: Any) -> Any:
        call = getattr(self.loaded, "translate_batch", None) or self.loaded.generate_batch
        return call(rows, **settings, **self._tuning.decoding, **self._tuning.batching(len(rows), self._threads))

    def score(self, *sides: Sequence[Sequence[str]]) -> Any:
        return self.loaded.score_batch(
            *sides, max_input_length=0, **self._tuning.batching(len(sides[0]), self._threads)
        )

    @contextmanager
    def loaded_anew(self) -> Iterator[Callable[[], int | None]]:
        """Yield a reading of the memory that it holds in the block. It keeps no count, so the process is watched."""
        if not self._on_cpu:
            yield lambda: None
            return
        self.loaded = None
        with memory.watching_process() as peak:
            self.loaded = self._load()
            yield peak


class Engines:
    """A worker scores with its share of the threads, and times with all."""

    def __init__(self, kind: str, folder: Path, dtype: str, device: torch.device) -> None:
        self._new, self._by_threads = partial(Engine, kind, folder, dtype, device), dict[int, Engine]()

    @property
    def current(self) -> Engine:
        if (threads := torch.get_num_threads()) not in self._by_threads:
            self._by_threads[threads] = self._new()
        return self._by_threads[threads]

    @property
    def precision(self) -> str:
        return str(self.current.loaded.compute_type).removesuffix("_float32")


def search_settings(decoding: Decoding) -> dict[str, Any]:
    return {
        "beam_size": decoding.num_beams,
        "length_penalty": decoding.length_penalty,
        "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
    } | ({"sampling_topk": 0, "sampling_temperature": decoding.temperature} if decoding.temperature else {})


def transcribe(
    engine: Engine, special: Any, rows: Sequence[Tensor], decoding: Decoding, steps: int, fixed_length: bool
) -> list[list[int]]:
    """Each clip's prompt and at most `steps` tokens. Whisper has no least length there, so its end is suppressed."""
    if decoding.min_new_tokens:
        raise NashError("CTranslate2's Whisper has no `min_new_tokens`. Remove it from the suite's `generation`.")
    opening, [end, *_] = special_tokens.opening(special, decoding), token_list(special.eos_token_id)
    features = speech.spectrograms(rows).cpu().contiguous().numpy()
    results = engine.loaded.generate(
        conversion.library().StorageView.from_array(features),
        [[opening.start, *opening.forced]] * len(rows),
        max_length=special_tokens.whisper_max_length(opening, steps),
        suppress_tokens=[-1, *[end] * fixed_length],
        **search_settings(decoding),
    )
    return [[*opening.forced, *[*result.sequences_ids[0], end][:steps]] for result in results]
