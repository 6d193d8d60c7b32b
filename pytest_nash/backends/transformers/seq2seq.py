"""An encoder-decoder of a family that can be pruned, pruned or not, under any of its runtimes."""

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
from pytest_nash.backends.transformers.runtime import TransformersRuntime, end_tokens, max_steps, not_finite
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
from pytest_nash.hardware import memory
from pytest_nash.hardware.transfer import upload_rows
from pytest_nash.loading import pretrained, special_tokens, speech
from pytest_nash.models import checkpoint
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import architecture, cast
from pytest_nash.models.shortlist import with_shortlist

LIBRARIES = ("torch", "transformers", "tokenizers")
SCORED_TEXTS = {"cpu": 8, "cuda": 32}  # at once; each holds logits of [length, vocabulary]


def check(execution: Execution, device: torch.device) -> None:
    if execution.cuda_graphs and device.type != "cuda":
        raise SettingError("--nash-cuda-graphs=on needs a GPU, and this run is on the CPU. Leave it out.")
    if execution.projection == "shortlist" and (device.type, execution.precision) != ("cpu", "float32"):
        raise SettingError("--nash-projection=shortlist needs --nash-device=cpu and --nash-dtype=float32.")
    if execution.runtime == "ctranslate2":
        ctranslate2_runtime.check(device, execution.precision)


def in_precision(model: Any, execution: Execution) -> Any:
    """CTranslate2 changes the precision itself."""
    return model if execution.runtime == "ctranslate2" else cast(model, getattr(torch, execution.precision))


def torch_runtime(execution: Execution) -> Callable[[Any], Runtime]:
    """For CTranslate2, the native loop stands in."""
    if execution.runtime == "transformers":
        return TransformersRuntime
    return partial(NativeRuntime, graphs=execution.cuda_graphs)


def _corrections(loaded: Checkpoint, execution: Execution) -> tuple[str, ...]:
    special = loaded.model.generation_config
    found = []
    if execution.precision == "int8":
        found.append("int8 is now balanced and bounded, which brings it closer to float32")
    if loaded.family.name in FIRST_FAMILIES and (special_tokens.banned(special) or special.begin_suppress_tokens):
        found.append("the checkpoint's banned tokens now apply")
    return tuple(found)


class Seq2SeqModel(Model):
    def __init__(
        self, float32: Checkpoint, execution: Execution, folder: Path | None = None, device: str | None = None
    ) -> None:
        """It moves the model to the device, once that is hashed and cast. CTranslate2 takes its own copy there."""
        self._execution, self._converts = execution, execution.runtime == "ctranslate2"
        self.device, fingerprint = torch.device(device or float32.model.device), float32.fingerprint()
        self._full = in_precision(float32.model, execution).to("cpu" if self._converts else self.device)
        model = with_shortlist(self._full) if execution.projection == "shortlist" else self._full
        self.checkpoint = replace(float32, model=model)
        self.info = ModelInfo(
            family=float32.family.name,
            fingerprint=fingerprint,
            libraries=(*LIBRARIES, "ctranslate2") if self._converts else LIBRARIES,
            max_input_tokens=architecture(float32.config).max_positions(float32.config),
            folder=folder,
            variation=execution.changed,
            precision=execution.precision,
            runtime=execution.runner,
            own_decoding=float32.own_decoding,
            notices=float32.notices,
            takes_audio=float32.family.takes_audio,
            repeats_samples=not self._converts,
            corrections=_corrections(float32, execution),
        )
        self._window = speech.extractor_of(float32.config).chunk_length if self.info.takes_audio else None
        self._tokenizer = ModelTokenizer(float32.tokenizer, end_tokens(model), decoder_only=False)
        self._converted: dict[int, CTranslate2Runtime] = {}  # by threads
        self._scoring: Runtime | None = None
        self._encoded: tuple[object, list[Tensor]] | None = None  # the latest batch, which serves both methods

    def float32(self) -> Checkpoint:
        """What pruning starts from. It is on the host, unless this model runs those very weights."""
        if self._converts or self._execution.precision == "float32":
            return replace(self.checkpoint, model=self._full)
        assert self.info.folder is not None
        return checkpoint.load(self.info.folder)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        if self.info.takes_audio:  # all are as long, and only a batch of them is held at a time
            rows = self._tokenize(inputs[:1], decoding) * len(inputs)
        else:
            rows = self._tokenize(inputs, decoding)
        self._scoring = self._scoring_runtime(rows, decoding)
        return generation.batch_rows(rows, decoding, self.device)

    def release(self) -> None:
        """The native loop holds a packed copy of the weights."""
        self._scoring = self._encoded = None

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        return long_clips.whole(partial(self._write, decoding), inputs, self._window)

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        whole_clips = [long_clips.CORRECTION] if long_clips.any_long(inputs, self._window) else []
        return [*self.info.corrections, *whole_clips]

    def _write(self, decoding: Decoding, inputs: Sequence[Input]) -> list[Output]:
        runtime, memories = self._encode(inputs, decoding)
        rows = runtime.decode(memories, decoding, seeds=seeds_of(inputs, decoding))
        return [generation.as_output(self.checkpoint, tokens) for tokens in rows]

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> list[list[Likelihood]] | None:
        """Every input has as many texts."""
        if self._converts and self.info.takes_audio:  # CTranslate2's Whisper cannot score a text
            return None
        if long_clips.any_long(inputs, self._window):  # nothing says which of a text's words are in which part
            return None
        (runtime, memories), found = self._encode(inputs, decoding), []
        size = max(1, SCORED_TEXTS[self.device.type] // len(texts[0]))
        for start in range(0, len(inputs), size):
            some = memories[start : start + size]
            by_place = [text for column in zip(*texts[start : start + size], strict=True) for text in column]
            scored = self._likelihoods(runtime, some, by_place, decoding)
            found += [scored[row :: len(some)] for row in range(len(some))]
        return found

    def count_tokens(self, text: str) -> int:
        return self._tokenizer.count(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return None if self.info.takes_audio else self._tokenizer.unknown(text)

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        runtime, captured = self._timed_runtime(self.checkpoint.model), set[int]()

        def write(inputs: Sequence[Input]) -> list[Output]:
            rows = self._tokenize(inputs, decoding)
            if isinstance(runtime, NativeRuntime) and len(rows) not in captured:
                runtime.capture_ahead(len(rows), max(input_limit(self, decoding), len(rows[0])), decoding)
                captured.add(len(rows))
            memories = rows if isinstance(runtime, TransformersRuntime) else runtime.encode(rows)
            tokens = runtime.decode(memories, decoding, seeds=seeds_of(inputs, decoding))
            return [generation.as_output(self.checkpoint, row) for row in tokens]

        return partial(long_clips.whole, write, window=self._window)

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        if self._window:  # of a longer clip, one window is timed
            steps = min(steps, decoding.max_new_tokens)
        warmed_up = partial(self._warmed_up, self._tokenize(inputs, decoding), decoding, steps)
        if (model := self.checkpoint.model) is self._full:
            return warmed_up(model)
        return replace(warmed_up(model), with_full_projection=partial(warmed_up, self._full))

    def _warmed_up(self, rows: Sequence[Tensor], decoding: Decoding, steps: int, model: Any) -> Workload:
        """The peak memory includes what the runtime packs."""
        if self._converts:
            runtime = self._timed_runtime(model)
            assert isinstance(runtime, CTranslate2Runtime)
            with runtime.engine.loaded_anew() as peak:
                (run := generation.fixed_length_work(runtime, rows, steps, decoding))()
        else:
            with memory.watching(model) as peak:
                (run := generation.fixed_length_work(self._timed_runtime(model), rows, steps, decoding))()
        return Workload(run, peak())

    def _timed_runtime(self, model: Any) -> Runtime:
        if not self._converts:
            return torch_runtime(self._execution)(model)
        if (threads := torch.get_num_threads()) not in self._converted:
            self._converted[threads] = ctranslate2_runtime.converted(model, self._execution.precision, self.device)
        return self._converted[threads]

    def _scoring_runtime(self, rows: Sequence[Tensor], decoding: Decoding) -> Runtime:
        if self._execution.runtime == "transformers":
            return generation.like_generate(self.checkpoint.model, rows, decoding)
        return self._timed_runtime(self.checkpoint.model)

    def _tokenize(self, inputs: Sequence[Input], decoding: Decoding) -> list[Tensor]:
        read = speech.clips(inputs) if self.info.takes_audio else [entry.text for entry in inputs]
        return generation.tokenize(self.checkpoint, read, decoding.max_input_tokens, decoding.source_language)

    def _encode(self, inputs: Sequence[Input], decoding: Decoding) -> tuple[Runtime, list[Tensor]]:
        self._scoring = self._scoring or self._scoring_runtime(self._tokenize(inputs, decoding), decoding)
        key = tuple(inputs), decoding.max_input_tokens
        if self._encoded is None or self._encoded[0] != key:
            self._encoded = None  # first, so that two batches are never held
            read = [Input(entry.text, entry.audio) for entry in inputs]  # a row's samples share its encoding
            distinct = list(dict.fromkeys(read))
            memories = dict(zip(distinct, self._scoring.encode(self._tokenize(distinct, decoding)), strict=True))
            self._encoded = key, [memories[entry] for entry in read]
        return self._scoring, self._encoded[1]

    def _likelihoods(
        self, runtime: Runtime, memories: Sequence[Tensor], texts: list[str], decoding: Decoding
    ) -> list[Likelihood]:
        """With more texts than memories, the memories repeat."""
        model, tokenizer = self.checkpoint.model, self.checkpoint.tokenizer
        special, longest = model.generation_config, max_steps(model, decoding)
        start = special_tokens.opening(special, decoding).start
        targets = [special_tokens.target(tokenizer, special, text, decoding)[:longest] for text in texts]
        pretrained.check_tokens(model, tokenizer, targets)
        nats = runtime.nats(memories, upload_rows([[start, *ids] for ids in targets], model.device))
        if not math.isfinite(sum(nats)):
            raise not_finite(model, self.info.precision)
        with pretrained.quiet():  # Whisper's tokenizer asks for a clean-up that transformers declines, with a warning
            read = tokenizer.batch_decode(targets, skip_special_tokens=True)
        return [Likelihood(-loss, text, len(ids)) for loss, text, ids in zip(nats, read, targets, strict=True)]
