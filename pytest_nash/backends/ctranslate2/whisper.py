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
    """A Whisper model that CTranslate2 runs. `shapes` gives the shape of each variable in its folder."""

    def __init__(
        self, folder: Path, tokenizer_folder: Path, dtype: str, device: torch.device, shapes: dict[str, list[int]]
    ) -> None:
        tokenizer_file = tokenizer_folder / "tokenizer.json"
        if not tokenizer_file.is_file():
            raise NashError(f"{folder} has no tokenizer.json. Convert the model with `--copy_files tokenizer.json`.")
        with pretrained.loading(tokenizer_folder, "tokenizer"):
            self._tokenizer = Tokenizer.from_str(tokenizer_file.read_text(encoding="utf-8"))
        self._engines = Engines(WHISPER, folder, dtype, device)

        encoder_positions, _ = shapes["encoder/position_encodings/encodings"]
        decoder_positions, _ = shapes["decoder/position_encodings/encodings"]
        mel_bins = shapes["encoder/conv1/weight"][1]
        self._extractor = speech.extractor(mel_bins, encoder_positions)
        self._max_steps = (decoder_positions - 1) // 2  # the library fills at most half of the positions
        self._special = self._generation_config(tokenizer_folder)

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

    def _generation_config(self, tokenizer_folder: Path) -> GenerationConfig:
        """Return Whisper's special tokens, with any language and task that the folder stores."""
        vocabulary = self._tokenizer.get_vocab()
        stored = folders.generation_config(tokenizer_folder)
        is_multilingual = stored.get("is_multilingual", self._engines.current.loaded.is_multilingual)
        language_and_task = {key: stored[key] for key in ("language", "task") if key in stored}
        return GenerationConfig(
            **special_tokens.of_whisper(vocabulary, is_multilingual),
            **language_and_task,
            decoder_start_token_id=vocabulary["<|startoftranscript|>"],
            eos_token_id=vocabulary["<|endoftext|>"],
        )

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        rows = list(range(len(inputs)))
        return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        write = partial(self._transcripts, decoding)
        return long_clips.transcribe_in_parts(write, inputs, self._extractor.chunk_length)

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        return [long_clips.CORRECTION] if long_clips.any_long(inputs, self._extractor.chunk_length) else []

    def _transcripts(self, decoding: Decoding, inputs: Sequence[Input]) -> list[Output]:
        """Transcribe clips that each fit in one window."""
        outputs = []
        for tokens in self._write(self._spectrograms(inputs), decoding, decoding.max_new_tokens):
            text = self._tokenizer.decode(tokens).strip()
            cut_off = tokens[-1] != self._special.eos_token_id
            outputs.append(Output(text, len(tokens), cut_off=cut_off))
        return outputs

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        """Return a workload that writes a fixed number of tokens. Only one window of a longer clip is timed."""
        steps = min(steps, decoding.max_new_tokens)
        with self._engines.current.reload_watching_memory() as peak:
            run = partial(self._write, self._spectrograms(inputs), decoding, steps, fixed_length=True)
            run()
        return Workload(run, peak())

    def _spectrograms(self, inputs: Sequence[Input]) -> list[Tensor]:
        """Return the spectrogram of each input's clip."""
        return speech.rows(self._extractor, speech.clips(inputs))

    def _write(
        self, rows: Sequence[Tensor], decoding: Decoding, steps: int, fixed_length: bool = False
    ) -> list[list[int]]:
        """Return each clip's new tokens, without its prompt."""
        steps = min(steps, self._max_steps)
        written = transcribe(self._engines.current, self._special, rows, decoding, steps, fixed_length)
        prompt_length = special_tokens.prompt_length(self._special)
        return [tokens[prompt_length:] for tokens in written]
