"""Any decoder-only model of transformers.

On a CPU, scoring is faster than a padded `generate`, which still chooses every token: each prompt is read once and
without padding, its keys and values serve the output and the likelihoods, and finished rows leave the batch. A GPU
would wait for Python between the prompts, so it takes padded batches.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.transformers import prompt_cache
from pytest_nash.backends.transformers.prompt_cache import ARGUMENT, States
from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.backends.transformers.token_model import Tokens
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, ModelInfo

STAGE = 16  # steps, after which the finished rows leave
TRIAL = "One two three, four five six. Seven eight nine ten eleven twelve, and so on."
# The most by which rounding moves a logit, as a share of the logits' spread.
ROUNDING = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.25}


class DecoderOnlyModel(StockModel):
    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        super().__init__(model, tokenizer, info)
        self.info = replace(
            self.info, max_total_tokens=self._positions and self._positions - self.tokenizer.template_tokens
        )
        self._read: dict[tuple[int, ...], States] = {}  # the latest batch's prompts, each without its last token

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        return super().batches(inputs, decoding) if self._pads else [[row] for row in range(len(inputs))]

    def release(self) -> None:
        self._read = {}

    def write(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = ()) -> list[Tokens]:
        if decoding.no_repeat_ngram_size or not (self._pads or len(prompts) == 1):  # padding would count as text
            return [self._generate([prompt], decoding, seeds[row : row + 1])[0] for row, prompt in enumerate(prompts)]
        if decoding.num_beams > 1 or not self._shares_states(prompts):
            return self._generate(prompts, decoding, seeds)
        cache, width = prompt_cache.joined(self._states(prompts), decoding.max_new_tokens), max(map(len, prompts))
        written: list[Tokens] = [[] for _ in prompts]
        active = list(range(len(prompts)))
        for done in range(0, decoding.max_new_tokens, STAGE):
            inputs = self._padded([prompts[row] + written[row] for row in active], "left", width + done)
            steps = min(STAGE, decoding.max_new_tokens - done)
            stage = replace(
                decoding, max_new_tokens=steps, min_new_tokens=min(steps, max(0, decoding.min_new_tokens - done))
            )
            rows = self._continue(inputs, width, stage, [seeds[row] for row in active if seeds], **{ARGUMENT: cache})
            for row, tokens in zip(active, rows, strict=True):
                written[row] = tokens
            going = [place for place, row in enumerate(active) if self.tokenizer.length(written[row], decoding) is None]
            if not going:
                break
            if len(going) < len(active):
                cache.batch_select_indices(torch.tensor(going, device=self.model.device))
                active = [active[place] for place in going]
        return written

    def log_probabilities(
        self, prompts: Sequence[Tokens], targets: Sequence[Sequence[Tokens]], decoding: Decoding
    ) -> list[list[float]]:
        if self._shares_states(prompts):
            return list(map(self._after_states, self._states(prompts), prompts, targets))
        return super().log_probabilities(prompts, targets, decoding)

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        rows = [prompt + target[:-1] for prompt, target in zip(prompts, targets, strict=True)]
        first = min(map(len, prompts)) - 1  # the first position whose logits are needed
        logits = self._logits(rows, last=max(map(len, rows)) - first)
        return self._chances(
            (row[len(prompt) - 1 - first :] for row, prompt in zip(logits, prompts, strict=True)), targets
        )

    def _after_states(self, states: States, prompt: Tokens, targets: Sequence[Tokens]) -> list[float]:
        ids = self._padded([prompt[-1:] + target[:-1] for target in targets], "right")["input_ids"]
        with self._running():
            logits = self.model(input_ids=ids, **{ARGUMENT: prompt_cache.repeated(states, len(targets))}).logits
        return self._chances(logits, targets)

    def _states(self, prompts: Sequence[Tokens]) -> list[States]:
        keys = [tuple(prompt[:-1]) for prompt in prompts]
        self._read = {key: self._read[key] for key in keys if key in self._read}
        with self._running():
            self._read |= prompt_cache.read(self.model, [key for key in keys if key not in self._read], self._ids)
        return [self._read[key] for key in keys]

    def _ids(self, tokens: Sequence[int]) -> Tensor:
        return self._padded([list(tokens)], "right")["input_ids"]

    def _logits(self, rows: Sequence[Tokens], last: int) -> Any:
        """At so many of the padded rows' last positions."""
        fewer = {"logits_to_keep": last} if self.model._supports_logits_to_keep() else {}
        with self._running():
            return self.model(**self._padded(rows, "right"), use_cache=False, **fewer).logits[:, -last:]

    def _shares_states(self, prompts: Sequence[Tokens]) -> bool:
        return self._device_type == "cpu" and min(map(len, prompts)) > 1 and self._has_plain_states

    @cached_property
    def _trial(self) -> list[Tokens]:
        long = self.tokenizer.prompt(TRIAL, Decoding(chat=False), 64) * 2
        return [long[len(long) // 2 :][:4], long]

    @cached_property
    def _pads(self) -> bool:
        """Whether padding on the left leaves a row's logits as they are. Some models count it as positions."""
        return self._agrees(self._first_step())

    @cached_property
    def _has_plain_states(self) -> bool:
        """Whether every layer keeps keys and values and no more, and their copies give the same logits."""
        if not (self._pads and prompt_cache.is_plain(self._first_step().get(ARGUMENT), len(self._trial[1]))):
            return False
        return self._agrees(self._first_step(**{ARGUMENT: prompt_cache.joined(self._states(self._trial), 1)}))

    def _first_step(self, **arguments: Any) -> Any:
        """Of the short trial row, padded beside the long one."""
        settings = {"max_new_tokens": 1, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        with self._running():
            return self.model.generate(**self._padded(self._trial, "left"), **settings, **arguments, use_cache=True)

    def _agrees(self, step: Any) -> bool:
        alone = self._logits(self._trial[:1], last=1)[0, -1].float()
        return bool((step.logits[0][0] - alone).abs().max() <= ROUNDING.get(self.model.dtype, 0.25) * alone.std())
