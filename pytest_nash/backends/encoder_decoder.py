"""Any encoder-decoder of transformers: Marian or mT5, say, or a T5 that is quantised or has an adapter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_nash.backends.stock_model import StockModel
from pytest_nash.backends.token_model import Tokens
from pytest_nash.core.model import ModelInfo


class EncoderDecoderModel(StockModel):
    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        super().__init__(model, tokenizer, info)
        around = self.tokenizer.template_tokens if tokenizer.chat_template else 0
        self.info = replace(self.info, max_input_tokens=self._positions and self._positions - around)

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens]) -> list[float]:
        """Given as `labels`, the targets are shifted as the model's family does it."""
        targets = [target[: self._positions] for target in targets]
        labels = self._padded(targets, "right")["input_ids"]
        with self._running():
            logits = self.model(**self._padded(prompts, "right"), labels=labels, use_cache=False).logits
        return self._chances(logits, targets)
