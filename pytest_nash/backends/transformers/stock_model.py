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
from pytest_nash.hardware import tensor_memory
from pytest_nash.hardware.transfer import upload, upload_rows
from pytest_nash.loading import pretrained, safety, special_tokens
from pytest_nash.loading.special_tokens import BANNED_TOKENS, SPECIAL_TOKENS


class StockModel(TokenModel):
    """A base class for the models that run through transformers' own `generate` and forward pass."""

    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        """Wrap the model, and strip its generation config of all but its special and banned tokens."""
        self.model = model
        self._decoder_only = not model.config.is_encoder_decoder
        info = replace(info, own_decoding=pretrained.own_decoding(model), repeats_samples=True)

        token_settings = {name: getattr(model.generation_config, name) for name in (*SPECIAL_TOKENS, *BANNED_TOKENS)}
        if not self._decoder_only:
            token_settings |= special_tokens.of_languages(tokenizer)
        ends = end_tokens_or_default(token_settings["eos_token_id"], tokenizer)
        self._pad_token = _first_valid_token([token_settings["pad_token_id"], *ends])
        token_settings["eos_token_id"] = ends or None
        token_settings["pad_token_id"] = self._pad_token
        generation_config = GenerationConfig(**token_settings)
        for module in model.modules():  # an adapter and its base model each hold a generation config
            if "generation_config" in vars(module):
                module.generation_config = generation_config

        model_tokenizer = ModelTokenizer(tokenizer, ends, self._decoder_only, generation_config)
        super().__init__(model_tokenizer, info, model.device.type)
        decoder_config = model.config.get_text_config(decoder=True)
        self._positions = getattr(decoder_config, "max_position_embeddings", None)

    def write(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = ()) -> list[Tokens]:
        return self._generate(prompts, decoding, seeds)

    def deployed(self, decoding: Decoding) -> Callable[[Sequence[Input]], object]:
        def write(inputs: Sequence[Input]) -> object:
            prompts = self.prompts(inputs, decoding)
            rows = self._generate(prompts, decoding, seeds_of(inputs, decoding))
            return self.replies(inputs, prompts, rows, decoding)

        return write

    def workload(self, inputs: Sequence[Input], decoding: Decoding, steps: int) -> Workload:
        steps = min(steps, decoding.max_new_tokens)
        fixed_length = replace(decoding, max_new_tokens=steps, stop=())
        prompts = self.prompts(inputs, decoding)
        run = partial(self._generate, prompts, fixed_length, min_new_tokens=steps)
        with tensor_memory.watching(self.model) as peak:
            run()
        return Workload(run, peak())

    def _generate(
        self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = (), **arguments: Any
    ) -> list[Tokens]:
        """Return each prompt's new tokens, from one padded call of `generate`."""
        if self._decoder_only:
            inputs = self._pad(prompts, "left")
            start = inputs["input_ids"].shape[1]
        else:
            inputs = self._pad(prompts, "right")
            start = 1  # after the decoder's start token
        opening = special_tokens.opening(self.tokenizer.special, decoding)
        arguments |= dict(opening.settings)
        return self._continue(inputs, start, decoding, seeds, **arguments)

    def _continue(
        self, inputs: dict[str, Any], start: int, decoding: Decoding, seeds: Sequence[int], **arguments: Any
    ) -> list[Tokens]:
        """Call `generate` on padded inputs, and return each row's tokens from `start`, where its output begins.

        `arguments` override the settings from `decoding`. Raise NashError if a step's top score is not finite.
        """
        top_scores: list[Tensor] = []

        def record_top_score(tokens: Tensor, scores: Tensor) -> Tensor:
            top_scores.append(scores.amax())
            return scores

        def reached_stop_text(tokens: Tensor, scores: Tensor, **_: Any) -> Tensor:
            rows = tokens[:, start:].tolist()
            return upload([self.tokenizer.stops(row, decoding) for row in rows], tokens.device)

        processors = [record_top_score, *sampling.processors(decoding.temperature, seeds, start)]
        criteria = [reached_stop_text] if decoding.stop else []
        positions = self._positions or math.inf
        settings = {
            "do_sample": False,
            "use_cache": True,
            "max_new_tokens": min(decoding.max_new_tokens, positions - 1),
            "min_new_tokens": decoding.min_new_tokens or None,
            "num_beams": decoding.num_beams,
            "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
            "logits_processor": LogitsProcessorList(processors),
            "stopping_criteria": StoppingCriteriaList(criteria),
        }
        if decoding.num_beams > 1:
            settings["length_penalty"] = decoding.length_penalty
        settings |= arguments

        with self._inference_context():
            rows: list[Tokens] = self.model.generate(**inputs, **settings)[:, start:].tolist()
        if not torch.stack(top_scores).isfinite().all():  # an argmax over NaN would look like output
            raise not_finite(self.model)
        return rows

    def _pad(self, rows: Sequence[Tokens], side: str, width: int = 0) -> dict[str, Tensor]:
        """Return the rows' `input_ids` and `attention_mask`, padded on one side to at least `width` tokens."""
        pretrained.check_tokens(self.model, self.tokenizer.tokenizer, rows)
        longest = max(len(row) for row in rows)
        width = max(width, longest)

        def pad_row(row: Tokens, filler: int) -> Tokens:
            gap = [filler] * (width - len(row))
            return gap + row if side == "left" else row + gap

        ids = [pad_row(row, self._pad_token) for row in rows]
        mask = [pad_row([1] * len(row), 0) for row in rows]
        return {"input_ids": upload(ids, self.model.device), "attention_mask": upload(mask, self.model.device)}

    def _score_logits(self, logits: Iterable[Tensor], targets: Sequence[Tokens]) -> list[float]:
        """Return each target's log-probability, from its logits of [length or more, vocabulary].

        If a target closes with an end token, the probabilities of all end tokens are summed at that position.
        """
        end_ids, *target_ids = upload_rows([self.tokenizer.ends, *targets], self.model.device)
        sums = []
        for row, target, ids in zip(logits, targets, target_ids, strict=True):
            scores = row[: len(target)].float().log_softmax(-1)
            token_scores = scores.gather(1, ids[:, None])[:, 0]
            if target[-1] in self.tokenizer.ends:
                token_scores[-1] = scores[-1, end_ids].logsumexp(0)
            sums.append(token_scores.sum())
        totals = torch.stack(sums).tolist()
        if not math.isfinite(sum(totals)):
            raise not_finite(self.model)
        return [min(0.0, total) for total in totals]  # rounding can take a total just above 0

    @contextmanager
    def _inference_context(self) -> Iterator[None]:
        """Run the block without gradients, transformers' warnings, or kernels from the Hub."""
        with torch.no_grad(), pretrained.quiet(), safety.no_hub_kernels():
            yield


def _first_valid_token(tokens: Sequence[int | None]) -> int:
    """Return the first token that is neither None nor negative, or 0 if there is none."""
    for token in tokens:
        if token is not None and token >= 0:
            return token
    return 0
