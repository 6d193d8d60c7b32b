"""A loaded CTranslate2 model, and a suite's decoding settings as arguments for that library."""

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
CONFIGURED_BANS = -1  # in Whisper's `suppress_tokens`, this stands for the tokens that the folder's config bans


class Engine:
    """A CTranslate2 `Translator`, `Generator` or `Whisper`, with as many threads as torch has now.

    `kind` is the dotted name of that class within the `ctranslate2` module.
    """

    def __init__(self, kind: str, folder: Path, dtype: str, device: torch.device) -> None:
        self._tuning = Tuning.of(folder)
        self._threads = torch.get_num_threads()
        self._on_cpu = device.type == "cpu"
        if not self._on_cpu:
            self._tuning = replace(self._tuning, split_batches=False)
        model_class = attrgetter(kind)(conversion.library())
        self._new_model = partial(
            model_class,
            str(folder),
            compute_type=dtype,
            device=device.type,
            device_index=device.index or 0,
            **self._tuning.threads(self._threads),
        )
        self.loaded = self._load()

    def _load(self) -> Any:
        try:
            return self._new_model()
        finally:
            # Loading also changes the caller's number of OpenMP threads, which would slow any model timed beside it.
            torch.set_num_threads(self._threads)

    def write(self, rows: Sequence[Sequence[str]], **settings: Any) -> Any:
        """Translate or continue rows of token strings, and return the library's results."""
        write_batch = getattr(self.loaded, "translate_batch", None) or self.loaded.generate_batch
        batching = self._tuning.batching(len(rows), self._threads)
        return write_batch(rows, **settings, **self._tuning.decoding, **batching)

    def score(self, *sides: Sequence[Sequence[str]]) -> Any:
        """Score rows of token strings. A `Translator` takes sources and targets, and a `Generator` takes only texts."""
        batching = self._tuning.batching(len(sides[0]), self._threads)
        return self.loaded.score_batch(*sides, max_input_length=0, **batching)  # a length of 0 cuts no input

    @contextmanager
    def reload_watching_memory(self) -> Iterator[Callable[[], int | None]]:
        """Load the model again, and yield a function that returns its peak memory within the block.

        The library keeps no count of its memory, so the whole process is watched. On a GPU nothing is loaded again,
        and the function returns None.
        """
        if not self._on_cpu:
            yield lambda: None
            return
        self.loaded = None
        with memory.watching_process() as peak:
            self.loaded = self._load()
            yield peak


class Engines:
    """The engines of one folder, one for each number of threads.

    A worker needs two engines: it scores quality with its share of the threads, and measures speed with all of them.
    """

    def __init__(self, kind: str, folder: Path, dtype: str, device: torch.device) -> None:
        self._new_engine = partial(Engine, kind, folder, dtype, device)
        self._by_threads: dict[int, Engine] = {}

    @property
    def current(self) -> Engine:
        """The engine for torch's present number of threads. It is loaded on first use."""
        threads = torch.get_num_threads()
        if threads not in self._by_threads:
            self._by_threads[threads] = self._new_engine()
        return self._by_threads[threads]

    @property
    def precision(self) -> str:
        """The precision in which the model runs. The library's "int8_float32" is called "int8"."""
        return str(self.current.loaded.compute_type).removesuffix("_float32")


def search_settings(decoding: Decoding) -> dict[str, Any]:
    """Return the library's arguments for a suite's beams, length penalty, ban on repeats and temperature."""
    settings: dict[str, Any] = {
        "beam_size": decoding.num_beams,
        "length_penalty": decoding.length_penalty,
        "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
    }
    if decoding.temperature:
        # A top-k of 0 samples from the whole vocabulary.
        settings |= {"sampling_topk": 0, "sampling_temperature": decoding.temperature}
    return settings


def transcribe(
    engine: Engine, special: Any, rows: Sequence[Tensor], decoding: Decoding, steps: int, fixed_length: bool
) -> list[list[int]]:
    """Transcribe clips, and return each one's prompt followed by at most `steps` new tokens.

    `rows` are the clips' spectrograms, and `special` is the model's generation config.
    CTranslate2's Whisper has no minimum length, so `fixed_length` bans the end token instead.
    """
    if decoding.min_new_tokens:
        raise NashError("CTranslate2's Whisper has no `min_new_tokens`. Remove it from the suite's `generation`.")
    opening = special_tokens.opening(special, decoding)
    end, *_ = token_list(special.eos_token_id)
    features = speech.spectrograms(rows).cpu().contiguous().numpy()
    prompt = [opening.start, *opening.forced]
    results = engine.loaded.generate(
        conversion.library().StorageView.from_array(features),
        [prompt] * len(rows),
        max_length=special_tokens.whisper_max_length(opening, steps),
        suppress_tokens=[CONFIGURED_BANS, end] if fixed_length else [CONFIGURED_BANS],
        **search_settings(decoding),
    )
    outputs = []
    for result in results:
        new_tokens = [*result.sequences_ids[0], end]  # the library leaves the end token out
        outputs.append([*opening.forced, *new_tokens[:steps]])
    return outputs
