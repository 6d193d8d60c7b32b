"""An entailment model: a transformers classifier of a premise and a claim."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from pytest_nash.core.entailment import Chances, Pair
from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import track
from pytest_nash.hardware.arithmetic import large_products
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.modes import repeatable
from pytest_nash.loading import deberta, pretrained

MAX_TOKENS = 512  # of a pair
BATCH_TOKENS = {"cpu": 1536, "cuda": 16_384}  # with padding. A CPU is fastest on what fits its caches
MAX_PADDING = {"cpu": 0.1, "cuda": 1.0}  # the share of a batch's length that a row may lack
DIGITS = 4  # of a probability, so that the other rows of its batch seldom change it


class Classifier:
    """A model whose labels include entailment. It is on the device only while it works, so no timing sees it there."""

    def __init__(self, folder: Path, device: str) -> None:
        self._device = torch.device(device)
        config = pretrained.load_config(folder)
        labels = {str(label).lower(): int(number) for number, label in config.id2label.items()}
        entailed = [number for label, number in labels.items() if label.startswith("entail")]
        if not entailed:
            raise NashError(
                f"the model in {folder} has no label 'entailment', only {', '.join(labels)}. "
                "Name a model that was trained on natural language inference."
            )
        self._entailed = entailed[0]
        # A model of two labels does not tell contradicted from neutral, so all its doubt counts as contradiction.
        contradicted = [number for label, number in labels.items() if label.startswith("contradict")]
        self._contradicted = contradicted or [number for number in labels.values() if number != self._entailed]
        self._tokenizer = pretrained.load_tokenizer(folder)
        options: dict[str, Any] = {"dtype": torch.float32, "use_safetensors": True, "trust_remote_code": False}
        with pretrained.loading(folder, "entailment model"):
            self._model = AutoModelForSequenceClassification.from_pretrained(folder, config=config, **options)
        deberta.keep_only_first_token(self._model)

    @torch.no_grad()
    def __call__(self, pairs: Sequence[Pair]) -> list[Chances]:
        """Return the chances of each pair."""
        premises, claims = zip(*pairs, strict=True)
        max_length = min(MAX_TOKENS, self._tokenizer.model_max_length)
        # A text that spells a special token, such as [SEP], stays text.
        encoded = self._tokenizer(
            list(premises), list(claims), truncation=True, max_length=max_length, split_special_tokens=True
        )

        def classify(rows: Sequence[int]) -> list[Chances]:
            batch = {name: [values[row] for row in rows] for name, values in encoded.items()}
            inputs = self._tokenizer.pad(batch, return_tensors="pt", verbose=False).to(self._device)
            with deberta.distances_within(self._model, inputs["input_ids"].shape[1]):
                chances = self._model(**inputs).logits.softmax(-1)  # [rows, labels]
            entailed = chances[:, self._entailed].tolist()
            contradicted = chances[:, self._contradicted].sum(-1).tolist()
            return [
                Chances(round(yes, DIGITS), round(no, DIGITS)) for yes, no in zip(entailed, contradicted, strict=True)
            ]

        lengths = [len(tokens) for tokens in encoded["input_ids"]]
        kind = "cuda" if self._device.type == "cuda" else "cpu"
        batches = list(_batches(lengths, BATCH_TOKENS[kind], MAX_PADDING[kind]))
        try:
            self._model.to(self._device)
            with repeatable(), large_products():
                return Halving("checking faithfulness").by_row(classify, track(batches, "checking faithfulness"))
        finally:
            self._model.to("cpu")


def _batches(lengths: Sequence[int], max_tokens: int, max_padding: float) -> Iterator[list[int]]:
    """Yield batches of row numbers, with rows of like length together, and the longest first."""
    longest_first = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(longest_first):
        longest = lengths[longest_first[start]]
        rows_that_fit = longest_first[start : start + max(1, max_tokens // longest)]
        batch = [row for row in rows_that_fit if lengths[row] >= (1 - max_padding) * longest]
        yield batch
        start += len(batch)
