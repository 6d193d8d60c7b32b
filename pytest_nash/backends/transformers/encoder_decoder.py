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
    """An encoder-decoder that runs through transformers' own `generate` and forward pass."""

    def __init__(self, model: Any, tokenizer: Any, info: ModelInfo) -> None:
        super().__init__(model, tokenizer, info)
        template_tokens = self.tokenizer.template_tokens if tokenizer.chat_template else 0
        limit = self._positions
        if limit:
            limit -= template_tokens
        self.info = replace(self.info, max_input_tokens=limit)

    def score(self, prompts: Sequence[Tokens], targets: Sequence[Tokens], decoding: Decoding) -> list[float]:
        targets = [target[: self._positions] for target in targets]
        # The model shifts `labels` into the decoder's inputs in the way of its family.
        decoder_arguments = {"labels": self._pad(targets, "right")["input_ids"]}
        special = self.tokenizer.special
        if special_tokens.has_languages(special):
            # The model's own shift would not start with the language token, so shift here.
            start = special_tokens.opening(special, decoding).start
            shifted = [[start, *target[:-1]] for target in targets]
            decoder_arguments = {"decoder_input_ids": self._pad(shifted, "right")["input_ids"]}
        with self._inference_context():
            logits = self.model(**self._pad(prompts, "right"), **decoder_arguments, use_cache=False).logits
        return self._score_logits(logits, targets)
