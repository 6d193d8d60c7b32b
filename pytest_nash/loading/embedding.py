"""Sentence embeddings: the mean of a transformers encoder's last states.

sentence-transformers would import whichever classes a model's folder names, and a suite may name any folder.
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

BATCH, MOST_TOKENS = 32, 128


class Embedder:
    """Its weights are loaded when they are first needed."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device, self._config = folder, device, pretrained.load_config(folder)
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
        """[texts, width], each of length 1."""
        order, found = sorted(range(len(texts)), key=lambda row: len(texts[row])), []
        for start in range(0, len(order), BATCH):
            some = [texts[row] for row in order[start : start + BATCH]]
            inputs = self._tokenizer(some, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
            with large_products():
                states = self._model(**inputs.to(self._device)).last_hidden_state
            found.append((states * inputs["attention_mask"][..., None]).sum(1))
        vectors: NDArray[np.float32] = torch.nn.functional.normalize(torch.cat(found)).cpu().numpy()
        return vectors[np.argsort(order)]
