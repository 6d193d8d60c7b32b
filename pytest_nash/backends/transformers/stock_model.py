"""A model that only transformers' own `generate` and forward pass can run: of any architecture and precision."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from pytest_nash.backends.transformers import sampling
from pytest_nash.backends.transformers.runtime import not_finite
from pytest_nash.backends.transformers.token_model import TokenModel, Tokens
from pytest_nash.backends.transformers.tokenizing import ModelTokenizer, end_tokens_or_default
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, ModelInfo, Workload, seeds_of
from pytest_nash.hardware import memory
from pytest_nash.hardware.transfer import upload, upload_rows
from pytest_nash.loading import pretrained, safety, special_tokens
from pytest_nash.loading.special_tokens import BANNED_TOKENS, SPECIAL_TOKENS


class StockModel(TokenModel):
    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        self.model, self._decoder_only = model, not model.config.is_encoder_decoder
        info = replace(info, own_decoding=pretrained.own_decoding(model), repeats_samples=True)
        kept = {name: getattr(model.generation_config, name) for name in (*SPECIAL_TOKENS, *BANNED_TOKENS)}
        kept |= {} if self._decoder_only else special_tokens.of_languages(tokenizer)
        ends = end_tokens_or_default(kept["eos_token_id"], tokenizer)
        self._pad = next(token for token in (kept["pad_token_id"], *ends, 0) if token is not None and token >= 0)
        settings = GenerationConfig(**kept | {"eos_token_id": ends or None, "pad_token_id": self._pad})
        for part in model.modules():  # an adapter and its base model each hold one
            if "generation_config" in vars(part):
                part.generation_config = settings
        super().__init__(ModelTokenizer(tokenizer, ends, self._decoder_only, settings), info, model.device.type)
        self._positions = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)

    def write(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = ()) -> list[Tokens]:
        return self._generate(prompts, decoding, seeds)

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        def write(inputs: Sequence[Input]) -> object:
            rows = self._generate(self.prompts(inputs, decoding), decoding, seeds_of(inputs, decoding))
            return [self.tokenizer.output(row, decoding) for row in rows]

        return write

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        fixed = replace(decoding, max_new_tokens=min(steps, decoding.max_new_tokens), stop=())
        run = partial(self._generate, self.prompts(inputs, decoding), fixed, min_new_tokens=fixed.max_new_tokens)
        with memory.watching(self.model) as peak:
            run()
        return Workload(run, peak())

    def _generate(
        self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = (), **arguments: Any
    ) -> list[Tokens]:
        inputs = self._padded(prompts, "left" if self._decoder_only else "right")
        start = inputs["input_ids"].shape[1] if self._decoder_only else 1
        arguments |= dict(special_tokens.opening(self.tokenizer.special, decoding).settings)
        return self._continue(inputs, start, decoding, seeds, **arguments)

    def _continue(
        self, inputs: dict[str, Any], start: int, decoding: Decoding, seeds: Sequence[int], **arguments: Any
    ) -> list[Tokens]:
        """Each row's tokens from `start`, where its output begins."""
        peaks: list[Tensor] = []

        def note_peak(tokens: Tensor, scores: Tensor) -> Tensor:
            peaks.append(scores.amax())
            return scores

        def stopped(tokens: Tensor, scores: Tensor, **_: Any) -> Tensor:
            rows = tokens[:, start:].tolist()
            return upload([self.tokenizer.stops(row, decoding) for row in rows], tokens.device)

        settings = {
            "do_sample": False,
            "use_cache": True,
            "max_new_tokens": min(decoding.max_new_tokens, (self._positions or math.inf) - 1),
            "min_new_tokens": decoding.min_new_tokens or None,
            "num_beams": decoding.num_beams,
            "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
            "logits_processor": LogitsProcessorList(
                [note_peak, *sampling.processors(decoding.temperature, seeds, start)]
            ),
            "stopping_criteria": StoppingCriteriaList([stopped] * bool(decoding.stop)),
        } | ({"length_penalty": decoding.length_penalty} if decoding.num_beams > 1 else {})
        with self._running():
            rows: list[Tokens] = self.model.generate(**inputs, **settings | arguments)[:, start:].tolist()
        if not torch.stack(peaks).isfinite().all():  # an argmax over NaN would pass for text
            raise not_finite(self.model)
        return rows

    def _padded(self, rows: Sequence[Tokens], side: str, width: int = 0) -> dict[str, Tensor]:
        pretrained.check_tokens(self.model, self.tokenizer.tokenizer, rows)
        width = max(width, *map(len, rows))

        def filled(row: Tokens, filler: int) -> Tokens:
            gap = [filler] * (width - len(row))
            return gap + row if side == "left" else row + gap

        ids, mask = [filled(row, self._pad) for row in rows], [filled([1] * len(row), 0) for row in rows]
        return {"input_ids": upload(ids, self.model.device), "attention_mask": upload(mask, self.model.device)}

    def _chances(self, logits: Iterable[Tensor], targets: Sequence[Tokens]) -> list[float]:
        """Log-probabilities, from each target's [length or more, vocabulary]. Any end token will do for its end."""
        ends, *uploaded = upload_rows([self.tokenizer.ends, *targets], self.model.device)
        sums = []
        for row, target, tokens in zip(logits, targets, uploaded, strict=True):
            scores = row[: len(target)].float().log_softmax(-1)
            chosen = scores.gather(1, tokens[:, None])[:, 0]
            if target[-1] in self.tokenizer.ends:
                chosen[-1] = scores[-1, ends].logsumexp(0)
            sums.append(chosen.sum())
        if not math.isfinite(sum(totals := torch.stack(sums).tolist())):
            raise not_finite(self.model)
        return [min(0.0, total) for total in totals]

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.no_grad(), pretrained.quiet(), safety.no_hub_kernels():
            yield
