"""A Whisper folder as faster-whisper loads it: from `nash export`, or from CTranslate2's converter."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import GenerationConfig

from pytest_nash.backends.ctranslate2.engine import WHISPER, Engines, transcribe
from pytest_nash.backends.transformers import long_clips
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input, Model, ModelInfo, Output, Workload
from pytest_nash.loading import folders, pretrained, special_tokens, speech

BATCH_ROWS = 8


class ConvertedWhisper(Model):
    def __init__(
        self, folder: Path, tokenizer_folder: Path, dtype: str, device: torch.device, shapes: dict[str, list[int]]
    ) -> None:
        if not (file := tokenizer_folder / "tokenizer.json").is_file():
            raise NashError(f"{folder} has no tokenizer.json. Convert the model with `--copy_files tokenizer.json`.")
        with pretrained.loading(tokenizer_folder, "tokenizer"):
            self._tokenizer = Tokenizer.from_str(file.read_text(encoding="utf-8"))
        self._engines = Engines(WHISPER, folder, dtype, device)
        [positions, _], [steps, _] = (shapes[f"{side}/position_encodings/encodings"] for side in ("encoder", "decoder"))
        self._extractor, self._most_steps = (
            speech.extractor(shapes["encoder/conv1/weight"][1], positions),
            (steps - 1) // 2,
        )
        vocabulary = self._tokenizer.get_vocab()
        stored = folders.generation_config(tokenizer_folder)
        self._special = GenerationConfig(
            **special_tokens.of_whisper(
                vocabulary, stored.get("is_multilingual", self._engines.current.loaded.is_multilingual)
            ),
            **{key: stored[key] for key in ("language", "task") if key in stored},
            decoder_start_token_id=vocabulary["<|startoftranscript|>"],
            eos_token_id=vocabulary["<|endoftext|>"],
        )
        precision = self._engines.precision
        self.info = ModelInfo(
            family="whisper",
            fingerprint=folders.fingerprint([folder], tokenizer_folder),
            libraries=("ctranslate2", "transformers", "tokenizers"),
            variation={"precision": precision},
            precision=precision,
            runtime="ctranslate2",
            takes_audio=True,
        )

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        return [list(range(len(inputs))[start : start + BATCH_ROWS]) for start in range(0, len(inputs), BATCH_ROWS)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        return long_clips.whole(partial(self._transcripts, decoding), inputs, self._extractor.chunk_length)

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        return [long_clips.CORRECTION] if long_clips.any_long(inputs, self._extractor.chunk_length) else []

    def _transcripts(self, decoding: Decoding, inputs: Sequence[Input]) -> list[Output]:
        return [
            Output(self._tokenizer.decode(row).strip(), len(row), cut_off=row[-1] != self._special.eos_token_id)
            for row in self._write(self._rows(inputs), decoding, decoding.max_new_tokens)
        ]

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        steps = min(steps, decoding.max_new_tokens)  # of a longer clip, one window is timed
        with self._engines.current.loaded_anew() as peak:
            run = partial(self._write, self._rows(inputs), decoding, steps, fixed_length=True)
            run()
        return Workload(run, peak())

    def _rows(self, inputs: Sequence[Input]) -> list[Tensor]:
        return speech.rows(self._extractor, speech.clips(inputs))

    def _write(
        self, rows: Sequence[Tensor], decoding: Decoding, steps: int, fixed_length: bool = False
    ) -> list[list[int]]:
        written = transcribe(
            self._engines.current, self._special, rows, decoding, min(steps, self._most_steps), fixed_length
        )
        return [row[special_tokens.prompt_length(self._special) :] for row in written]
