"""Sentence embeddings: the mean of a transformers encoder's last states.

sentence-transformers is not used, because it imports whichever classes a model's folder names, and a suite may name
any folder.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel

from pytest_nash.core.errors import NashError
from pytest_nash.hardware.arithmetic import large_products
from pytest_nash.loading import folders, pretrained

BATCH_SIZE = 32
MAX_TOKENS = 128


class Embedder:
    """A model that turns texts into vectors. Its weights are loaded when they are first needed."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder = folder
        self._device = device
        self._config = pretrained.load_config(folder)
        if self._config.is_encoder_decoder:
            raise NashError(f"the embedder in {folder} is an encoder-decoder. Name a model for sentence embeddings.")
        self._tokenizer = pretrained.load_tokenizer(folder)
        if self._tokenizer.pad_token is None:
            raise NashError(f"the embedder in {folder} has no padding token. Name a model for sentence embeddings.")
        self.fingerprint = folders.fingerprint([folder], folder)

    @cached_property
    def _model(self) -> Any:
        options: dict[str, Any] = {"dtype": torch.float32, "use_safetensors": True, "trust_remote_code": False}
        with pretrained.loading(self._folder, "embedder"):
            return AutoModel.from_pretrained(self._folder, config=self._config, **options).to(self._device)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit vector for each text, as [texts, width]. Only a text's first `MAX_TOKENS` tokens are read."""
        shortest_first = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        sums = []
        for start in range(0, len(texts), BATCH_SIZE):
            batch = [texts[row] for row in shortest_first[start : start + BATCH_SIZE]]
            inputs = self._tokenizer(batch, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
            with large_products():
                states = self._model(**inputs.to(self._device)).last_hidden_state
            mask = inputs["attention_mask"][..., None]  # [texts, length, 1]
            sums.append((states * mask).sum(1))
        # Once they are normalised, the sums are the same as the means.
        normalised = torch.nn.functional.normalize(torch.cat(sums))
        vectors: NDArray[np.float32] = normalised.cpu().numpy()
        original_order = np.argsort(shortest_first)
        return vectors[original_order]
