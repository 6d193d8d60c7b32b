"""Training inputs with their references, and the rows that are held out of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import max_steps
from pytest_nash.core.decoding import Decoding
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.checkpoint import Checkpoint

HELD_OUT_SHARE = 1 / 8  # at most


class TextPair(NamedTuple):
    input: str
    reference: str
    decoding: Decoding  # its suite's, which says where both are cut


@dataclass(frozen=True)
class TokenPair:
    input: Tensor
    prefix: Tensor  # the start token, then the target without its last token
    target: Tensor


@dataclass(frozen=True)
class TokenPairs(Sequence[TokenPair]):
    """Tokenised when asked for, so that a large set starts at once and stays off the GPU."""

    checkpoint: Checkpoint
    rows: Sequence[TextPair]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return TokenPairs(self.checkpoint, self.rows[index])
        row, model = self.rows[index], self.checkpoint.model
        [tokens] = tokenize(self.checkpoint, [row.input], row.decoding.max_input_tokens)
        ids = self.checkpoint.tokenizer(text_target=row.reference, verbose=False)["input_ids"]
        ids = [model.generation_config.decoder_start_token_id, *ids[: max_steps(model, row.decoding)]]
        text = upload(ids, model.device)
        return TokenPair(tokens, text[:-1], text[1:])


@dataclass(frozen=True)
class TextPairs:
    training: list[TextPair]
    held_out: list[TextPair]

    @classmethod
    def of(cls, tasks: Sequence[Sequence[TextPair]], held_out: int) -> "TextPairs":
        """Each task gives some held-out rows. The rest are pooled, so a larger task weighs more."""
        counts = [max(1, min(held_out, int(HELD_OUT_SHARE * len(task)))) for task in tasks]
        parts = [(task[count:], task[:count]) for task, count in zip(tasks, counts, strict=True)]
        return cls(*([row for part in side for row in part] for side in zip(*parts, strict=True)))
