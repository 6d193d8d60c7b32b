"""What the models that work on a transformers tokenizer's tokens share."""

from abc import abstractmethod
from collections.abc import Sequence

from pytest_nash.backends.tokenizing import ModelTokenizer
from pytest_nash.backends.transformers_runtime import batches
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Likelihood, Model, ModelInfo, Output, input_limit

Tokens = list[int]
# Rows and padded tokens in a batch, counting each beam.
BATCH_LIMITS = {"cpu": (32, 8192), "cuda": (64, 32768)}


class TokenModel(Model):
    def __init__(self, tokenizer: ModelTokenizer, info: ModelInfo, device_type: str) -> None:
        self.tokenizer, self.info, self._limits = tokenizer, info, BATCH_LIMITS[device_type]

    @abstractmethod
    def write(self, prompts: Sequence[Tokens], decoding: Decoding) -> list[Tokens]:
        """Each row's new tokens. Whatever follows an end token is ignored."""

    @abstractmethod
    def log_probabilities(self, prompts: Sequence[Tokens], targets: Sequence[Sequence[Tokens]]) -> list[list[float]]:
        """Of each target of each prompt."""

    def prompts(self, inputs: Sequence[Input], decoding: Decoding) -> list[Tokens]:
        return [self.tokenizer.prompt(entry.text, decoding, input_limit(self, decoding)) for entry in inputs]

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        lengths = [len(prompt) + decoding.max_new_tokens for prompt in self.prompts(inputs, decoding)]
        return batches(lengths, *(limit // decoding.num_beams for limit in self._limits))

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[Output]:
        return [self.tokenizer.output(row, decoding) for row in self.write(self.prompts(inputs, decoding), decoding)]

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> list[list[Likelihood]]:
        targets = [
            [self.tokenizer.target(entry.text, text, decoding) for text in row]
            for entry, row in zip(inputs, texts, strict=True)
        ]
        found = self.log_probabilities(self.prompts(inputs, decoding), targets)
        return [
            [Likelihood(value, self.tokenizer.spelled(tokens), len(tokens)) for value, tokens in zip(*row, strict=True)]
            for row in zip(found, targets, strict=True)
        ]

    def count_tokens(self, text: str) -> int:
        return self.tokenizer.count(text)

    def unknown_tokens(self, text: str) -> list[str] | None:
        return self.tokenizer.unknown(text)
