"""Any decoder-only model of transformers.

transformers' `generate` chooses every token, but on a CPU three things make scoring faster than one padded call:
each prompt runs once and without padding, its keys and values (its "states") serve both the output and the
likelihoods, and finished rows leave the batch. A GPU would wait for Python between prompts, so it takes padded batches.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.transformers import prompt_cache
from pytest_nash.backends.transformers.prompt_cache import CACHE_ARGUMENT, States
from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.backends.transformers.token_model import Tokens
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, ModelInfo

STEPS_PER_STAGE = 16  # finished rows leave the batch after each stage of this many steps
# The text on which a model is tried, to learn whether padding and shared states leave its logits as they are.
TRIAL_TEXT = "One two three, four five six. Seven eight nine ten eleven twelve, and so on."
# How far rounding may move a logit, as a share of the logits' standard deviation.
ROUNDING_TOLERANCE = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.25}


class DecoderOnlyModel(StockModel):
    """A decoder-only model. It pads batches and shares prompts' states only if a trial shows that to be safe."""

    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        super().__init__(model, tokenizer, info)
        limit = self._positions
        if limit:
            limit -= self.tokenizer.template_tokens
        self.info = replace(self.info, max_total_tokens=limit)
        # The states of the latest batch's prompts, each without its last token.
        self._kept_states: dict[tuple[int, ...], States] = {}

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        if self._can_pad:
            return super().batches(inputs, decoding)
        return [[row] for row in range(len(inputs))]

    def release(self) -> None:
        self._kept_states = {}

    def write(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = ()) -> list[Tokens]:
        # Padding would count as text, both for a ban on repeated n-grams and in a model that cannot be padded.
        if decoding.no_repeat_ngram_size or (not self._can_pad and len(prompts) != 1):
            return self._write_one_by_one(prompts, decoding, seeds)
        if decoding.num_beams > 1 or not self._shares_states(prompts):
            return self._generate(prompts, decoding, seeds)
        return self._write_in_stages(prompts, decoding, seeds)

    def log_probabilities(
        self, prompts: Sequence[Tokens], targets: Sequence[Sequence[Tokens]], decoding: Decoding
    ) -> list[list[float]]:
        if not self._shares_states(prompts):
            return super().log_probabilities(prompts, targets, decoding)
        rows = zip(self._states(prompts), prompts, targets, strict=False)
        return [self._score_after_states(states, prompt, row_targets) for states, prompt, row_targets in rows]

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        rows = [prompt + target[:-1] for prompt, target in zip(prompts, targets, strict=True)]
        first_position = min(len(prompt) for prompt in prompts) - 1  # the first whose logits are needed
        width = max(len(row) for row in rows)
        logits = self._last_logits(rows, count=width - first_position)
        target_logits = []
        for row_logits, prompt in zip(logits, prompts, strict=True):
            prompt_end = len(prompt) - 1 - first_position  # the prompt's last token predicts the target's first
            target_logits.append(row_logits[prompt_end:])
        return self._score_logits(target_logits, targets)

    def _write_one_by_one(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int]) -> list[Tokens]:
        new_tokens = []
        for row, prompt in enumerate(prompts):
            row_seeds = seeds[row : row + 1]  # empty without sampling
            new_tokens.append(self._generate([prompt], decoding, row_seeds)[0])
        return new_tokens

    def _write_in_stages(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int]) -> list[Tokens]:
        """Generate from the prompts' states in stages, and drop the finished rows after each stage."""
        cache = prompt_cache.join(self._states(prompts), decoding.max_new_tokens)
        width = max(len(prompt) for prompt in prompts)
        new_tokens: list[Tokens] = [[] for _ in prompts]
        active_rows = list(range(len(prompts)))
        for steps_done in range(0, decoding.max_new_tokens, STEPS_PER_STAGE):
            tokens_so_far = [prompts[row] + new_tokens[row] for row in active_rows]
            inputs = self._pad(tokens_so_far, "left", width + steps_done)
            steps = min(STEPS_PER_STAGE, decoding.max_new_tokens - steps_done)
            still_required = max(0, decoding.min_new_tokens - steps_done)
            stage_decoding = replace(decoding, max_new_tokens=steps, min_new_tokens=min(steps, still_required))
            active_seeds = [seeds[row] for row in active_rows] if seeds else []
            outputs = self._continue(inputs, width, stage_decoding, active_seeds, **{CACHE_ARGUMENT: cache})

            unfinished = []  # places in `active_rows`, which are also the cache's rows
            for place, (row, tokens) in enumerate(zip(active_rows, outputs, strict=True)):
                new_tokens[row] = tokens
                if self.tokenizer.length(tokens, decoding) is None:
                    unfinished.append(place)
            if not unfinished:
                break
            if len(unfinished) < len(active_rows):
                cache.batch_select_indices(torch.tensor(unfinished, device=self.model.device))
                active_rows = [active_rows[place] for place in unfinished]
        return new_tokens

    def _score_after_states(self, states: States, prompt: Tokens, targets: Sequence[Tokens]) -> list[float]:
        """Return the log-probability of each of one prompt's targets. `states` lacks the prompt's last token."""
        rows = [prompt[-1:] + target[:-1] for target in targets]
        ids = self._pad(rows, "right")["input_ids"]
        with self._inference_context():
            # The cache is not held in a variable, so that it is freed before the logits are scored.
            logits = self.model(input_ids=ids, **{CACHE_ARGUMENT: prompt_cache.repeat(states, len(targets))}).logits
        return self._score_logits(logits, targets)

    def _states(self, prompts: Sequence[Tokens]) -> list[States]:
        """Return the keys and values of each prompt without its last token, and keep only these for the next call."""
        prefixes = [tuple(prompt[:-1]) for prompt in prompts]
        self._kept_states = {prefix: self._kept_states[prefix] for prefix in prefixes if prefix in self._kept_states}
        new_prefixes = [prefix for prefix in prefixes if prefix not in self._kept_states]
        with self._inference_context():
            self._kept_states |= prompt_cache.compute_states(self.model, new_prefixes, self._as_ids)
        return [self._kept_states[prefix] for prefix in prefixes]

    def _as_ids(self, tokens: Sequence[int]) -> Tensor:
        """Return the tokens as a batch of one row, [1, length]."""
        return self._pad([list(tokens)], "right")["input_ids"]

    def _last_logits(self, rows: Sequence[Tokens], count: int) -> Any:
        """Return the logits at the last `count` positions of the rows, which are padded on the right."""
        options = {"logits_to_keep": count} if self.model._supports_logits_to_keep() else {}
        with self._inference_context():
            logits = self.model(**self._pad(rows, "right"), use_cache=False, **options).logits
            return logits[:, -count:]

    def _shares_states(self, prompts: Sequence[Tokens]) -> bool:
        """Return whether these prompts' states can be computed once, for both their outputs and their likelihoods."""
        if self._device_type != "cpu":
            return False
        shortest = min(len(prompt) for prompt in prompts)
        # States leave out a prompt's last token, so a prompt of one token has none.
        return shortest > 1 and self._has_plain_states

    @cached_property
    def _trial_rows(self) -> list[Tokens]:
        """A short row and a long row, on which the model is tried."""
        tokens = self.tokenizer.prompt(TRIAL_TEXT, Decoding(chat=False), limit=64)
        return [tokens[:4], tokens * 2]

    @cached_property
    def _can_pad(self) -> bool:
        """Whether padding on the left leaves a row's logits as they are. In some models it shifts the positions."""
        return self._matches_unpadded(self._trial_step())

    @cached_property
    def _has_plain_states(self) -> bool:
        """Whether the model's cache holds only keys and values, and a copy of that cache gives the same logits."""
        if not self._can_pad:
            return False
        _, long_row = self._trial_rows
        if not prompt_cache.is_plain(self._trial_step().get(CACHE_ARGUMENT), len(long_row)):
            return False
        cache = prompt_cache.join(self._states(self._trial_rows), room=1)
        return self._matches_unpadded(self._trial_step(**{CACHE_ARGUMENT: cache}))

    def _trial_step(self, **arguments: Any) -> Any:
        """Return the result of one step of `generate` on the short trial row, padded beside the long one."""
        settings = {"max_new_tokens": 1, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        with self._inference_context():
            inputs = self._pad(self._trial_rows, "left")
            return self.model.generate(**inputs, **settings, **arguments, use_cache=True)

    def _matches_unpadded(self, step: Any) -> bool:
        """Return whether the short row's logits in a trial step match its unpadded logits, apart from rounding."""
        short_row, _ = self._trial_rows
        unpadded = self._last_logits([short_row], count=1)[0, -1].float()
        padded = step.logits[0][0]  # of the first step and the first row
        difference = (padded - unpadded).abs().max()
        tolerance = ROUNDING_TOLERANCE.get(self.model.dtype, 0.25) * unpadded.std()
        return bool(difference <= tolerance)
