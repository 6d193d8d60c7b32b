"""Any encoder-decoder of transformers: LongT5 or Blenderbot, say, or a T5 that is quantised or has an adapter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.backends.transformers.token_model import Tokens
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import ModelInfo
from pytest_nash.loading import special_tokens


class EncoderDecoderModel(StockModel):
    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        super().__init__(model, tokenizer, info)
        around = self.tokenizer.template_tokens if tokenizer.chat_template else 0
        self.info = replace(self.info, max_input_tokens=self._positions and self._positions - around)

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        """Given as `labels`, the targets are shifted as the model's family does it, which knows no languages."""
        targets = [target[: self._positions] for target in targets]
        given = {"labels": self._padded(targets, "right")["input_ids"]}
        if special_tokens.has_languages(special := self.tokenizer.special):
            start = special_tokens.opening(special, decoding).start
            given = {"decoder_input_ids": self._padded([[start, *each[:-1]] for each in targets], "right")["input_ids"]}
        with self._running():
            logits = self.model(**self._padded(prompts, "right"), **given, use_cache=False).logits
        return self._chances(logits, targets)
