"""The `ctranslate2` runtime: a model in the form that `nash export --format=ctranslate2` writes."""

import ctypes
import math
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends import transformers_runtime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, SettingError, first_line
from pytest_nash.hardware import memory
from pytest_nash.models import random_model, to_ctranslate2
from pytest_nash.models.ctranslate2_tuning import Tuning
from pytest_nash.models.operations import architecture

CUBLAS = "nvidia-cublas-cu12"  # CTranslate2's wheel needs this version, and PyPI's torch brings a later one


def check(device: torch.device, dtype: str) -> None:
    """That it can run on the device, in that precision or, for "default", in whichever a folder holds."""
    if device.type == "cuda":
        _try_gpu(device)
    if dtype not in (*(known := precisions(device)), "default"):
        choices = " or ".join(known)
        raise SettingError(f"CTranslate2 has no --nash-dtype={dtype} on this {device.type} device. Choose {choices}.")


def precisions(device: torch.device) -> list[str]:
    known = to_ctranslate2.library().get_supported_compute_types(device.type, device.index or 0)
    return sorted(name for name in known if "_" not in name and name != "int16")


@cache
def _try_gpu(device: torch.device) -> None:
    """It looks for cuBLAS only at its first product, and only where the system's loader does."""
    with suppress(metadata.PackageNotFoundError, OSError):
        for file in metadata.files(CUBLAS) or ():
            if file.name.startswith("libcublas.so"):
                ctypes.CDLL(str(file.locate()))
    try:
        runtime = CTranslate2Runtime(random_model.encoder_decoder("t5"), "float32", device)
        runtime.decode([torch.tensor([5, 1])], Decoding(max_new_tokens=1))
    except (RuntimeError, ValueError) as error:
        remedy = f"Run: pip install {CUBLAS}" if "cublas" in str(error).lower() else "Update it and the GPU's driver"
        raise SettingError(
            f"CTranslate2 cannot use this GPU ({first_line(error)}). {remedy}, or pass --nash-device=cpu."
        ) from None


class Engine:
    """A CTranslate2 `Translator` or `Generator`, with as many threads as torch has now."""

    def __init__(self, kind: str, folder: Path, dtype: str, device: torch.device) -> None:
        self._tuning, self._threads = Tuning.of(folder), torch.get_num_threads()
        if device.type != "cpu":
            self._tuning = replace(self._tuning, split_batches=False)
        place = {"device": device.type, "device_index": device.index or 0, **self._tuning.threads(self._threads)}
        self._load = partial(getattr(to_ctranslate2.library(), kind), str(folder), compute_type=dtype, **place)
        self.loaded, self._on_cpu = self._load(), device.type == "cpu"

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


class CTranslate2Runtime:
    """It keeps no hold on the float32 model that it is made from. A token is spelled as its number."""

    def __init__(
        self, model: Any, dtype: str, device: torch.device | None = None, tune: Callable[[Path], None] | None = None
    ) -> None:
        self._first, self._ends = (
            model.generation_config.forced_bos_token_id,
            sorted(transformers_runtime.end_tokens(model)),
        )
        self._most_steps = (architecture(model.config).max_positions(model.config) or math.inf) - 1
        folder = Path(tempfile.mkdtemp(prefix="pytest-nash-"))  # kept, as measuring memory loads it again
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            tokens = list(map(str, range(model.config.vocab_size)))
            to_ctranslate2.convert(model, tokens, 0, dtype, folder)
            if tune:
                tune(folder)
        except OSError as error:
            raise NashError(f"Cannot convert the model ({error}). Set TMPDIR to a folder with room for it.") from None
        self.engine = Engine("Translator", folder, dtype, device or model.device)

    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """The encoder cannot be run apart, so the rows stand in for its outputs."""
        return list(rows)

    def decode(self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False) -> list[list[int]]:
        steps = int(min(decoding.max_new_tokens, self._most_steps))
        results = self.engine.write(
            _spelled(memories),
            target_prefix=None if self._first is None else [[str(self._first)]] * len(memories),
            beam_size=decoding.num_beams,
            length_penalty=decoding.length_penalty,
            no_repeat_ngram_size=decoding.no_repeat_ngram_size,
            end_token=self._ends,
            return_end_token=True,
            max_input_length=0,
            max_decoding_length=steps,
            min_decoding_length=steps if fixed_length else min(steps, decoding.min_new_tokens),
        )
        return [list(map(int, result.hypotheses[0])) or self._ends[:1] for result in results]

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        sources = _spelled(memories) * (len(texts) // len(memories))
        results = self.engine.score(sources, _spelled([text[1:] for text in texts]))
        # It adds an end token of its own.
        return [-sum(result.log_probs[:-1]) for result in results]


def _spelled(rows: Sequence[Tensor]) -> list[list[str]]:
    return [list(map(str, row.tolist())) for row in rows]
