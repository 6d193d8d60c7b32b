"""Pairs of an input and its right output, as text and as tokens, split into training rows and held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import max_steps
from pytest_nash.core.decoding import Decoding
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.checkpoint import Checkpoint

HELD_OUT_SHARE = 1 / 8  # the largest share of a task's rows that is held out


class TextPair(NamedTuple):
    """A training input and its right output, `reference`, as text."""

    input: str
    reference: str
    decoding: Decoding  # the suite's settings, which say where the input and the reference are cut


@dataclass(frozen=True)
class TokenPair:
    """A training input and its right output, `target`, as token ids."""

    input: Tensor
    prefix: Tensor  # the start token, then the target without its last token
    target: Tensor


@dataclass(frozen=True)
class TokenPairs(Sequence[TokenPair]):
    """Training rows that are tokenised on access, so that a large set starts at once and stays off the GPU."""

    checkpoint: Checkpoint
    rows: Sequence[TextPair]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return TokenPairs(self.checkpoint, self.rows[index])
        row = self.rows[index]
        model = self.checkpoint.model
        [input_tokens] = tokenize(self.checkpoint, [row.input], row.decoding.max_input_tokens)
        reference_ids = self.checkpoint.tokenizer(text_target=row.reference, verbose=False)["input_ids"]
        start_id = model.generation_config.decoder_start_token_id
        target_ids = reference_ids[: max_steps(model, row.decoding)]
        output_tokens = upload([start_id, *target_ids], model.device)
        return TokenPair(input_tokens, prefix=output_tokens[:-1], target=output_tokens[1:])


@dataclass(frozen=True)
class TextPairs:
    """The rows that a run trains on, and the held-out rows that it is checked on."""

    training: list[TextPair]
    held_out: list[TextPair]

    @classmethod
    def of(cls, tasks: Sequence[Sequence[TextPair]], held_out: int) -> "TextPairs":
        """Hold out each task's leading rows: up to `held_out` and `HELD_OUT_SHARE` of them, but at least one.

        The other rows are pooled, so a larger task weighs more.
        """
        training_rows: list[TextPair] = []
        held_out_rows: list[TextPair] = []
        for task in tasks:
            max_count = int(HELD_OUT_SHARE * len(task))
            count = max(1, min(held_out, max_count))
            held_out_rows.extend(task[:count])
            training_rows.extend(task[count:])
        return cls(training_rows, held_out_rows)
