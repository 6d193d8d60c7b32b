"""The `ctranslate2` runtime: a model in the form that `nash export --format=ctranslate2` writes."""

import ctypes
import math
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.ctranslate2 import conversion
from pytest_nash.backends.ctranslate2.engine import WHISPER, Engine, search_settings, transcribe
from pytest_nash.backends.transformers import runtime as transformers_runtime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, SettingError, first_line
from pytest_nash.core.families import takes_audio
from pytest_nash.loading import special_tokens
from pytest_nash.models import random_model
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
    known = conversion.library().get_supported_compute_types(device.type, device.index or 0)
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


class CTranslate2Runtime:
    """It keeps no hold on the float32 model that it is made from. A token is spelled as its number."""

    kind = "Translator"

    def __init__(
        self, model: Any, dtype: str, device: torch.device | None = None, tune: Callable[[Path], None] | None = None
    ) -> None:
        self._special, self._ends = model.generation_config, sorted(transformers_runtime.end_tokens(model))
        self._most_steps = (architecture(model.config).max_positions(model.config) or math.inf) - 1
        folder = Path(tempfile.mkdtemp(prefix="pytest-nash-"))  # kept, as measuring memory loads it again
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            conversion.convert(model, self._tokens(model.config.vocab_size), 0, dtype, folder)
            if tune:
                tune(folder)
        except OSError as error:
            raise NashError(f"Cannot convert the model ({error}). Set TMPDIR to a folder with room for it.") from None
        self.engine = Engine(self.kind, folder, dtype, device or model.device)

    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """The encoder cannot be run apart, so the rows stand in for its outputs."""
        return list(rows)

    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        steps = int(min(decoding.max_new_tokens, self._most_steps))
        results = self.engine.write(
            _spelled(memories),
            **search_settings(decoding),
            **special_tokens.for_ctranslate2(self._special, decoding, str, len(memories)),
            end_token=self._ends,
            return_end_token=True,
            max_input_length=0,
            max_decoding_length=steps,
            min_decoding_length=steps if fixed_length else min(steps, decoding.min_new_tokens),
        )
        return [list(map(int, result.hypotheses[0])) or self._ends[:1] for result in results]

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        sources = _spelled(memories) * (len(texts) // len(memories))
        first = 0 if special_tokens.language_starts(self._special) else 1
        results = self.engine.score(sources, _spelled([text[first:] for text in texts]))
        # It adds an end token of its own.
        return [-sum(result.log_probs[:-1]) for result in results]

    def _tokens(self, count: int) -> list[str]:
        return list(map(str, range(count)))


class WhisperRuntime(CTranslate2Runtime):
    kind = WHISPER

    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        steps = int(min(decoding.max_new_tokens, self._most_steps // 2))
        return transcribe(self.engine, self._special, memories, decoding, steps, fixed_length)

    def _tokens(self, count: int) -> list[str]:
        """It finds three by their names."""
        named = {
            self._ends[0]: "<|endoftext|>",
            self._special.decoder_start_token_id: "<|startoftranscript|>",
            self._special.no_timestamps_token_id: special_tokens.NO_TIMESTAMPS,
        }
        return [named.get(token, str(token)) for token in range(count)]


def converted(
    model: Any, dtype: str, device: torch.device, tune: Callable[[Path], None] | None = None
) -> CTranslate2Runtime:
    return (WhisperRuntime if takes_audio(model.config) else CTranslate2Runtime)(model, dtype, device, tune)


def _spelled(rows: Sequence[Tensor]) -> list[list[str]]:
    return [list(map(str, row.tolist())) for row in rows]
