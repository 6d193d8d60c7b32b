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
from pytest_nash.backends.transformers.runtime import end_tokens
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError, SettingError, first_line
from pytest_nash.core.families import takes_audio
from pytest_nash.loading import special_tokens
from pytest_nash.models import random_model
from pytest_nash.models.operations import architecture

CUBLAS = "nvidia-cublas-cu12"  # CTranslate2's wheel needs this version, and PyPI's torch brings a later one


def check(device: torch.device, dtype: str) -> None:
    """Raise SettingError unless CTranslate2 can run on the device in the precision `dtype`.

    The precision "default" stands for whichever one a folder holds, and is always accepted.
    """
    if device.type == "cuda":
        _try_gpu(device)
    supported = precisions(device)
    if dtype not in supported and dtype != "default":
        choices = " or ".join(supported)
        raise SettingError(f"CTranslate2 has no --nash-dtype={dtype} on this {device.type} device. Choose {choices}.")


def precisions(device: torch.device) -> list[str]:
    """Return the precisions that CTranslate2 supports on the device, without int16 and mixtures like int8_float16."""
    supported = conversion.library().get_supported_compute_types(device.type, device.index or 0)
    return sorted(name for name in supported if "_" not in name and name != "int16")


@cache
def _try_gpu(device: torch.device) -> None:
    """Run a tiny model on the GPU, and raise SettingError if that fails.

    Loading a model would prove too little, as CTranslate2 looks for cuBLAS only at its first matrix product.
    """
    _load_cublas()
    try:
        runtime = CTranslate2Runtime(random_model.encoder_decoder("t5"), "float32", device)
        runtime.decode([torch.tensor([5, 1])], Decoding(max_new_tokens=1))
    except (RuntimeError, ValueError) as error:
        remedy = f"Run: pip install {CUBLAS}" if "cublas" in str(error).lower() else "Update it and the GPU's driver"
        raise SettingError(
            f"CTranslate2 cannot use this GPU ({first_line(error)}). {remedy}, or pass --nash-device=cpu."
        ) from None


def _load_cublas() -> None:
    """Load cuBLAS from its pip package, if that is installed. CTranslate2 looks only where the system's loader does."""
    with suppress(metadata.PackageNotFoundError, OSError):
        for file in metadata.files(CUBLAS) or ():
            if file.name.startswith("libcublas.so"):
                ctypes.CDLL(str(file.locate()))


class CTranslate2Runtime:
    """A runtime that converts a float32 model into a temporary folder, and runs it with CTranslate2.

    It keeps no reference to the float32 model. The library takes tokens as strings, so token 5 is named "5".
    `tune` may change the folder before it is loaded.
    """

    kind = "Translator"

    def __init__(
        self, model: Any, dtype: str, device: torch.device | None = None, tune: Callable[[Path], None] | None = None
    ) -> None:
        self._special = model.generation_config
        self._ends = sorted(end_tokens(model))
        positions = architecture(model.config).max_positions(model.config) or math.inf
        self._max_steps = positions - 1  # the start token takes one position
        # The folder lasts as long as the runtime, because measuring memory loads it again.
        folder = Path(tempfile.mkdtemp(prefix="pytest-nash-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        try:
            vocabulary = self._vocabulary(model.config.vocab_size)
            unknown_token = 0  # any token will do, as every id has a name
            conversion.convert(model, vocabulary, unknown_token, dtype, folder)
            if tune:
                tune(folder)
        except OSError as error:
            raise NashError(f"Cannot convert the model ({error}). Set TMPDIR to a folder with room for it.") from None
        self.engine = Engine(self.kind, folder, dtype, device or model.device)

    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """Return the rows themselves in place of the encoder's outputs, as the encoder cannot be run by itself."""
        return list(rows)

    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        """Return each row's new tokens. An empty output becomes one end token, and `seeds` is ignored."""
        max_steps = int(min(decoding.max_new_tokens, self._max_steps))
        min_steps = max_steps if fixed_length else min(max_steps, decoding.min_new_tokens)
        results = self.engine.write(
            _as_strings(memories),
            **search_settings(decoding),
            **special_tokens.for_ctranslate2(self._special, decoding, str, len(memories)),
            end_token=self._ends,
            return_end_token=True,
            max_input_length=0,
            max_decoding_length=max_steps,
            min_decoding_length=min_steps,
        )
        outputs = []
        for result in results:
            tokens = list(map(int, result.hypotheses[0]))
            outputs.append(tokens or self._ends[:1])
        return outputs

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        """Return each text's cross-entropy in nats. If there are more texts than inputs, the inputs repeat."""
        repeats = len(texts) // len(memories)
        sources = _as_strings(memories) * repeats
        # The library supplies the start token itself, unless it is a language token.
        skipped_tokens = 0 if special_tokens.language_starts(self._special) else 1
        targets = _as_strings([text[skipped_tokens:] for text in texts])
        results = self.engine.score(sources, targets)
        return [-sum(result.log_probs[:-1]) for result in results]  # without the end token that the library adds

    def _vocabulary(self, count: int) -> list[str]:
        """Build the vocabulary, in which each token's name is its id as a string."""
        return [str(token) for token in range(count)]


class WhisperRuntime(CTranslate2Runtime):
    """The CTranslate2 runtime for a Whisper model, whose rows are clips."""

    kind = WHISPER

    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        """Return each clip's prompt and new tokens. The library fills at most half of the decoder's positions."""
        steps = int(min(decoding.max_new_tokens, self._max_steps // 2))
        return transcribe(self.engine, self._special, memories, decoding, steps, fixed_length)

    def _vocabulary(self, count: int) -> list[str]:
        """Build the vocabulary. CTranslate2 looks up its three special tokens by name."""
        named = {
            self._ends[0]: "<|endoftext|>",
            self._special.decoder_start_token_id: "<|startoftranscript|>",
            self._special.no_timestamps_token_id: special_tokens.NO_TIMESTAMPS,
        }
        return [named.get(token, str(token)) for token in range(count)]


def converted(
    model: Any, dtype: str, device: torch.device, tune: Callable[[Path], None] | None = None
) -> CTranslate2Runtime:
    """Convert a text model or a Whisper model, and return the runtime that runs it."""
    runtime_class = WhisperRuntime if takes_audio(model.config) else CTranslate2Runtime
    return runtime_class(model, dtype, device, tune)


def _as_strings(rows: Sequence[Tensor]) -> list[list[str]]:
    """Turn each token id into a string, which is the form that the library takes."""
    return [list(map(str, row.tolist())) for row in rows]
