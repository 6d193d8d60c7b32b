"""What the models that work on a transformers tokenizer's tokens share."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain

from pytest_nash.backends.transformers.runtime import batches
from pytest_nash.backends.transformers.tokenizing import ModelTokenizer
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, Output, input_limit, seeds_of

Tokens = list[int]
# Rows and padded tokens in a batch, counting each beam and the outputs.
ROWS_AND_TOKENS = {"cpu": (32, 8192), "cuda": (64, 32768)}
TEXTS_IN_A_PASS = {"cpu": 1, "cuda": 32}  # but never fewer than one prompt has. Padding costs a CPU more than it gains


class TokenModel(Model):
    def __init__(self, tokenizer: ModelTokenizer, info: ModelInfo, device_type: str) -> None:
        self.tokenizer, self.info, self._device_type = tokenizer, info, device_type

    @abstractmethod
    def write(self, prompts: Sequence[Tokens], decoding: Decoding, seeds: Sequence[int] = ()) -> list[Tokens]:
        """Each row's new tokens, sampled if it has a seed. Whatever follows an end token is ignored."""

    @abstractmethod
    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        """Each target's log-probability after its prompt, in one pass."""

    def log_probabilities(
        self, prompts: Sequence[Tokens], targets: Sequence[Sequence[Tokens]], decoding: Decoding
    ) -> list[list[float]]:
        """Of each target of each prompt. Every prompt has as many."""
        count, found = len(targets[0]), list[float]()
        size = count * max(1, TEXTS_IN_A_PASS[self._device_type] // count)
        repeated, flat = [prompt for prompt in prompts for _ in range(count)], list(chain(*targets))
        for start in range(0, len(flat), size):
            found += self.score(repeated[start : start + size], flat[start : start + size], decoding)
        return [found[start : start + count] for start in range(0, len(found), count)]

    def prompts(self, inputs: Sequence[Input], decoding: Decoding) -> list[Tokens]:
        return [self.tokenizer.prompt(entry.text, decoding, input_limit(self, decoding)) for entry in inputs]

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        lengths = [len(prompt) + decoding.max_new_tokens for prompt in self.prompts(inputs, decoding)]
        return batches(lengths, *(limit // decoding.num_beams for limit in ROWS_AND_TOKENS[self._device_type]))

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        rows = self.write(self.prompts(inputs, decoding), decoding, seeds_of(inputs, decoding))
        return [self.tokenizer.output(row, decoding) for row in rows]

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> list[list[Likelihood]]:
        targets = [
            [self.tokenizer.target(entry.text, text, decoding) for text in row]
            for entry, row in zip(inputs, texts, strict=True)
        ]
        found = self.log_probabilities(self.prompts(inputs, decoding), targets, decoding)
        return [
            [Likelihood(value, self.tokenizer.spelled(tokens), len(tokens)) for value, tokens in zip(*row, strict=True)]
            for row in zip(found, targets, strict=True)
        ]

    def corrections(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        return [*self.info.corrections, *self.tokenizer.corrections(decoding)]

    def count_tokens(self, text: str) -> int:
        return self.tokenizer.count(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return self.tokenizer.unknown(text)
