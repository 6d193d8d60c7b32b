"""An encoder-decoder of a prunable family, dense or pruned, under any of its runtimes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.ctranslate2 import runtime as ctranslate2_runtime
from pytest_nash.backends.ctranslate2.runtime import CTranslate2Runtime
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers import generation, long_clips
from pytest_nash.backends.transformers.generation import Runtime
from pytest_nash.backends.transformers.runtime import TransformersRuntime, end_tokens, not_finite
from pytest_nash.backends.transformers.tokenizing import ModelTokenizer
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import SettingError
from pytest_nash.core.families import FIRST_FAMILIES
from pytest_nash.core.model import (
    Execution,
    Input,
    Likelihood,
    Model,
    ModelInfo,
    Output,
    Workload,
    input_limit,
    seeds_of,
)
from pytest_nash.hardware import tensor_memory
from pytest_nash.hardware.transfer import upload_rows
from pytest_nash.loading import pretrained, special_tokens, speech
from pytest_nash.models import checkpoint
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import architecture, cast
from pytest_nash.models.shortlist import with_shortlist

LIBRARIES = ("torch", "transformers", "tokenizers")
# How many texts are scored at once. Each holds logits of [length, vocabulary].
TEXTS_PER_PASS = {"cpu": 8, "cuda": 32}


def check(execution: Execution, device: torch.device) -> None:
    """Raise if the execution settings cannot run on the device."""
    if execution.cuda_graphs and device.type != "cuda":
        raise SettingError("--nash-cuda-graphs=on needs a GPU, and this run is on the CPU. Leave it out.")
    if execution.projection == "shortlist" and (device.type != "cpu" or execution.precision != "float32"):
        raise SettingError("--nash-projection=shortlist needs --nash-device=cpu and --nash-dtype=float32.")
    if execution.runtime == "ctranslate2":
        ctranslate2_runtime.check(device, execution.precision)


def in_precision(model: Any, execution: Execution) -> Any:
    """Cast the model to the execution's precision, except for CTranslate2, which changes the precision itself."""
    if execution.runtime == "ctranslate2":
        return model
    return cast(model, getattr(torch, execution.precision))


def torch_runtime(execution: Execution) -> Callable[[Any], Runtime]:
    """Return a function that makes a model's runtime in torch. The native runtime stands in for CTranslate2."""
    if execution.runtime == "transformers":
        return TransformersRuntime
    return partial(NativeRuntime, graphs=execution.cuda_graphs)


def _corrections(loaded: Checkpoint, execution: Execution) -> tuple[str, ...]:
    """Return a sentence for each change in how this model is run since revision 2 of the baselines."""
    special = loaded.model.generation_config
    corrections = []
    if execution.precision == "int8":
        corrections.append("int8 is now balanced and bounded, which brings it closer to float32")
    if loaded.family.name in FIRST_FAMILIES and (special_tokens.banned(special) or special.begin_suppress_tokens):
        corrections.append("the checkpoint's banned tokens now apply")
    return tuple(corrections)


class Seq2SeqModel(Model):
    """A checkpoint of a family that can be pruned, run in the precision and the runtime of an `Execution`."""

    def __init__(
        self, float32: Checkpoint, execution: Execution, folder: Path | None = None, device: str | None = None
    ) -> None:
        """Fingerprint the float32 model, cast it to the execution's precision, and move it to the device.

        For CTranslate2 it stays in float32 on the CPU, as that library converts and moves a copy.
        """
        self._execution = execution
        self._uses_ctranslate2 = execution.runtime == "ctranslate2"
        self.device = torch.device(device or float32.model.device)
        fingerprint = float32.fingerprint()
        weights_device = "cpu" if self._uses_ctranslate2 else self.device
        # The model with its full output projection, which a shortlist may replace.
        self._full_model = in_precision(float32.model, execution).to(weights_device)
        model = with_shortlist(self._full_model) if execution.projection == "shortlist" else self._full_model
        self.checkpoint = replace(float32, model=model)
        self.info = ModelInfo(
            family=float32.family.name,
            fingerprint=fingerprint,
            libraries=(*LIBRARIES, "ctranslate2") if self._uses_ctranslate2 else LIBRARIES,
            max_input_tokens=architecture(float32.config).max_positions(float32.config),
            folder=folder,
            variation=execution.changed,
            precision=execution.precision,
            runtime=execution.runner,
            own_decoding=float32.own_decoding,
            notices=float32.notices,
            takes_audio=float32.family.takes_audio,
            repeats_samples=not self._uses_ctranslate2,
            corrections=_corrections(float32, execution),
        )
        # The seconds of audio that the encoder reads at once.
        self._window = speech.extractor_of(float32.config).chunk_length if self.info.takes_audio else None
        self._tokenizer = ModelTokenizer(float32.tokenizer, end_tokens(model), decoder_only=False)
        self._ctranslate2_by_threads: dict[int, CTranslate2Runtime] = {}
        self._scoring_runtime: Runtime | None = None  # chosen anew for each pass over a suite's rows
        # The latest batch's key and memories, which serve both `generate` and `loglikelihood`.
        self._encoded_batch: tuple[object, list[Tensor]] | None = None

    def float32(self) -> Checkpoint:
        """Return the float32 checkpoint that pruning starts from. It is on a GPU only if this model runs it there."""
        if self._uses_ctranslate2 or self._execution.precision == "float32":
            return replace(self.checkpoint, model=self._full_model)
        assert self.info.folder is not None
        return checkpoint.load(self.info.folder)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        """Choose the runtime that scores this pass, and return each batch's row numbers."""
        if self.info.takes_audio:
            # All spectrograms have the same length. To save memory, the first one stands in for all of them.
            rows = self._tokenize(inputs[:1], decoding) * len(inputs)
        else:
            rows = self._tokenize(inputs, decoding)
        self._scoring_runtime = self._choose_scoring_runtime(rows, decoding)
        return generation.batch_rows(rows, decoding, self.device)

    def release(self) -> None:
        """Free the latest batch and the scoring runtime, which may hold a packed copy of the weights."""
        self._scoring_runtime = None
        self._encoded_batch = None

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        def write(batch: Sequence[Input]) -> list[Output]:
            runtime, memories = self._encode(batch, decoding)
            rows = runtime.decode(memories, decoding, seeds=seeds_of(batch, decoding))
            return [generation.as_output(self.checkpoint, tokens) for tokens in rows]

        return long_clips.transcribe_in_parts(write, inputs, self._window)

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        corrections = list(self.info.corrections)
        if long_clips.any_long(inputs, self._window):
            corrections.append(long_clips.CORRECTION)
        return corrections

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> list[list[Likelihood]] | None:
        """Return the likelihood of each text of each input. Every input must have the same number of texts."""
        if self._uses_ctranslate2 and self.info.takes_audio:  # CTranslate2's Whisper cannot score a text
            return None
        if long_clips.any_long(inputs, self._window):  # a text cannot be matched to the parts of a split clip
            return None
        runtime, memories = self._encode(inputs, decoding)
        group_size = max(1, TEXTS_PER_PASS[self.device.type] // len(texts[0]))
        likelihoods = []
        for start in range(0, len(inputs), group_size):
            group_memories = memories[start : start + group_size]
            group_texts = texts[start : start + group_size]
            # The memories repeat, so the order is every input's first text, then every input's second, and so on.
            interleaved = [text for column in zip(*group_texts, strict=True) for text in column]
            group_likelihoods = self._likelihoods(runtime, group_memories, interleaved, decoding)
            row_count = len(group_memories)
            for row in range(row_count):
                likelihoods.append(group_likelihoods[row::row_count])
        return likelihoods

    def count_tokens(self, text: str) -> int:
        return self._tokenizer.count(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return None if self.info.takes_audio else self._tokenizer.unknown(text)

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        runtime = self._timed_runtime(self.checkpoint.model)
        captured_batch_sizes: set[int] = set()

        def write(inputs: Sequence[Input]) -> list[Output]:
            rows = self._tokenize(inputs, decoding)
            if isinstance(runtime, NativeRuntime) and len(rows) not in captured_batch_sizes:
                longest = max(input_limit(self, decoding), len(rows[0]))
                runtime.capture_ahead(len(rows), longest, decoding)
                captured_batch_sizes.add(len(rows))
            # transformers' `generate` runs the encoder itself.
            memories = rows if isinstance(runtime, TransformersRuntime) else runtime.encode(rows)
            tokens = runtime.decode(memories, decoding, seeds=seeds_of(inputs, decoding))
            return [generation.as_output(self.checkpoint, row) for row in tokens]

        return partial(long_clips.transcribe_in_parts, write, window=self._window)

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        if self._window:  # only one window of a longer clip is timed
            steps = min(steps, decoding.max_new_tokens)
        rows = self._tokenize(inputs, decoding)
        model = self.checkpoint.model
        workload = self._warm_up(rows, decoding, steps, model)
        has_shortlist = model is not self._full_model
        if not has_shortlist:
            return workload
        with_full_projection = partial(self._warm_up, rows, decoding, steps, self._full_model)
        return replace(workload, with_full_projection=with_full_projection)

    def _warm_up(self, rows: Sequence[Tensor], decoding: Decoding, steps: int, model: Any) -> Workload:
        """Return a workload that has run once. Its peak memory includes the weights that the runtime packs."""
        if self._uses_ctranslate2:
            runtime = self._timed_runtime(model)
            assert isinstance(runtime, CTranslate2Runtime)
            with runtime.engine.reload_watching_memory() as peak:
                run = generation.fixed_length_work(runtime, rows, steps, decoding)
                run()
        else:
            with tensor_memory.watching(model) as peak:
                runtime = self._timed_runtime(model)
                run = generation.fixed_length_work(runtime, rows, steps, decoding)
                run()
        return Workload(run, peak())

    def _timed_runtime(self, model: Any) -> Runtime:
        """Return a runtime of the execution's kind: a new one for torch, or a cached one for CTranslate2."""
        if not self._uses_ctranslate2:
            make_runtime = torch_runtime(self._execution)
            return make_runtime(model)
        threads = torch.get_num_threads()
        if threads not in self._ctranslate2_by_threads:
            runtime = ctranslate2_runtime.converted(model, self._execution.precision, self.device)
            self._ctranslate2_by_threads[threads] = runtime
        return self._ctranslate2_by_threads[threads]

    def _choose_scoring_runtime(self, rows: Sequence[Tensor], decoding: Decoding) -> Runtime:
        """Return the runtime that quality is measured in. The faster native runtime may replace transformers."""
        if self._execution.runtime == "transformers":
            return generation.like_generate(self.checkpoint.model, rows, decoding)
        return self._timed_runtime(self.checkpoint.model)

    def _tokenize(self, inputs: Sequence[Input], decoding: Decoding) -> list[Tensor]:
        contents = speech.clips(inputs) if self.info.takes_audio else [entry.text for entry in inputs]
        return generation.tokenize(self.checkpoint, contents, decoding.max_input_tokens, decoding.source_language)

    def _encode(self, inputs: Sequence[Input], decoding: Decoding) -> tuple[Runtime, list[Tensor]]:
        """Return the scoring runtime, and the encoder's output for each input. The latest batch is cached."""
        if self._scoring_runtime is None:
            self._scoring_runtime = self._choose_scoring_runtime(self._tokenize(inputs, decoding), decoding)
        key = (tuple(inputs), decoding.max_input_tokens)
        if self._encoded_batch is None or self._encoded_batch[0] != key:
            self._encoded_batch = None  # dropped first, so that two batches are never held
            # Inputs that differ only in their seed are encoded once.
            seedless_inputs = [Input(entry.text, entry.audio) for entry in inputs]
            distinct_inputs = list(dict.fromkeys(seedless_inputs))
            memories = self._scoring_runtime.encode(self._tokenize(distinct_inputs, decoding))
            memory_of = dict(zip(distinct_inputs, memories, strict=True))
            self._encoded_batch = (key, [memory_of[entry] for entry in seedless_inputs])
        _, batch_memories = self._encoded_batch
        return self._scoring_runtime, batch_memories

    def _likelihoods(
        self, runtime: Runtime, memories: Sequence[Tensor], texts: list[str], decoding: Decoding
    ) -> list[Likelihood]:
        """Return each text's likelihood, from one pass. With more texts than memories, the memories repeat."""
        model = self.checkpoint.model
        tokenizer = self.checkpoint.tokenizer
        decoder_rows = generation.target_tokens(self.checkpoint, texts, decoding)
        losses = runtime.nats(memories, upload_rows(decoder_rows, model.device))
        if not math.isfinite(sum(losses)):
            raise not_finite(model, self.info.precision)
        targets = [row[1:] for row in decoder_rows]
        with pretrained.quiet():  # Whisper's tokenizer asks for a clean-up that transformers declines, with a warning
            texts_as_read = tokenizer.batch_decode(targets, skip_special_tokens=True)
        return [
            Likelihood(-loss, text, len(target))
            for loss, text, target in zip(losses, texts_as_read, targets, strict=True)
        ]
