"""The base class of the text models that use a transformers tokenizer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.backends.transformers import chat_template
from pytest_nash.backends.transformers.runtime import batches
from pytest_nash.backends.transformers.tokenizing import MIN_INPUT_TOKENS, ModelTokenizer
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, Output, input_limit, seeds_of

Tokens = list[int]
# The maximum (rows, padded tokens) of a batch. Each beam counts as a row, and the tokens include the outputs.
BATCH_LIMITS = {"cpu": (32, 8192), "cuda": (64, 32768)}
# How many texts are scored in one forward pass. The texts of one prompt always stay together.
# On a CPU, padding costs more than batching gains.
TEXTS_PER_PASS = {"cpu": 1, "cuda": 32}


class TokenModel(Model):
    """A base class that tokenizes and batches. A subclass works on tokens alone, in `write` and `score`."""

    def __init__(self, tokenizer: ModelTokenizer, info: ModelInfo, device_type: str) -> None:
        self.tokenizer = tokenizer
        has_template = bool(tokenizer.tokenizer.chat_template)
        self.info = replace(info, request_fields=chat_template.REQUEST_FIELDS if has_template else ())
        self._device_type = device_type

    @abstractmethod
    def write(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = ()) -> list[Tokens]:
        """Return each row's new tokens, sampled if it has a seed. Whatever follows an end token is ignored."""

    @abstractmethod
    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        """Return each target's log-probability after its prompt, from one pass."""

    def log_probabilities(
        self, prompts: Sequence[Tokens], targets: Sequence[Sequence[Tokens]], decoding: Decoding
    ) -> list[list[float]]:
        """Return the log-probability of each target of each prompt. Every prompt has the same number of targets."""
        targets_per_prompt = len(targets[0])
        prompts_per_pass = max(1, TEXTS_PER_PASS[self._device_type] // targets_per_prompt)
        pass_size = targets_per_prompt * prompts_per_pass
        flat_prompts = [prompt for prompt in prompts for _ in range(targets_per_prompt)]
        flat_targets = [target for row in targets for target in row]
        scores: list[float] = []
        for start in range(0, len(flat_targets), pass_size):
            end = start + pass_size
            scores += self.score(flat_prompts[start:end], flat_targets[start:end], decoding)
        return [scores[start : start + targets_per_prompt] for start in range(0, len(scores), targets_per_prompt)]

    def prompts(self, inputs: Sequence[Input], decoding: Decoding) -> list[Tokens]:
        """Return the tokens that the model reads for each input."""
        limit = input_limit(self, decoding)
        return [self._prompt(asked, decoding, limit) for asked in inputs]

    def _prompt(self, asked: Input, decoding: Decoding, limit: int) -> Tokens:
        has_request = any(value is not None for value in asked.request.values())
        if has_request and not decoding.chat:
            raise NashError("a local model takes `request` through its chat template. Remove `chat: false`.")
        if (asked.messages or has_request) and self.tokenizer.chats(decoding) and limit >= MIN_INPUT_TOKENS:
            return self.tokenizer.chat_prompt(asked, limit, self._room(decoding))
        return self.tokenizer.prompt(asked.text, decoding, limit)

    def _room(self, decoding: Decoding) -> int | None:
        """Return the most tokens that a whole prompt can have, template and all, or None if there is no limit."""
        if self.info.max_total_tokens is None:
            return self.info.max_input_tokens
        return self.info.max_total_tokens + self.tokenizer.template_tokens - decoding.max_new_tokens

    def replies(
        self, inputs: Sequence[Input], prompts: Sequence[Tokens], rows: Sequence[Tokens], decoding: Decoding
    ) -> list[Output]:
        """Return the output for each input, given its prompt and the tokens that the model wrote."""
        return [self.tokenizer.reply(*each, decoding) for each in zip(inputs, prompts, rows, strict=True)]

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        lengths = [len(prompt) + decoding.max_new_tokens for prompt in self.prompts(inputs, decoding)]
        max_rows, max_tokens = BATCH_LIMITS[self._device_type]
        return batches(lengths, max_rows // decoding.num_beams, max_tokens // decoding.num_beams)

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        prompts = self.prompts(inputs, decoding)
        rows = self.write(prompts, decoding, seeds_of(inputs, decoding))
        return self.replies(inputs, prompts, rows, decoding)

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> list[list[Likelihood]]:
        targets = []
        for entry, row_texts in zip(inputs, texts, strict=True):
            targets.append([self.tokenizer.target(entry.text, text, decoding) for text in row_texts])
        scores = self.log_probabilities(self.prompts(inputs, decoding), targets, decoding)

        likelihoods = []
        for row_scores, row_targets in zip(scores, targets, strict=True):
            pairs = zip(row_scores, row_targets, strict=True)
            row = [Likelihood(score, self.tokenizer.spelled(target), len(target)) for score, target in pairs]
            likelihoods.append(row)
        return likelihoods

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        return [*self.info.corrections, *self.tokenizer.corrections(decoding)]

    def count_tokens(self, text: str) -> int:
        return self.tokenizer.count(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return self.tokenizer.unknown(text)
