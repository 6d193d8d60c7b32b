"""Attention over rows that are packed end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pytest_nash.hardware.transfer import upload

LONG_ROW = 1024  # a row with at least this many keys is long
BLOCK = 500  # queries per block, so that their scores on a long row stay in a processor's cache


@dataclass(frozen=True)
class Packed:
    """Rows of different lengths, joined end to end without padding."""

    values: Tensor  # [tokens, width]
    lengths: list[int]

    @classmethod
    def of(cls, rows: Sequence[Tensor]) -> "Packed":
        """Join rows end to end."""
        lengths = [len(row) for row in rows]
        return cls(torch.cat(list(rows)), lengths)

    def holding(self, values: Tensor) -> "Packed":
        """Return a new `Packed` with the given values, split into rows of the same lengths."""
        return Packed(values, self.lengths)

    def rows(self) -> tuple[Tensor, ...]:
        """Return a view of each row."""
        return self.values.split_with_sizes(self.lengths)

    def between(self, first: int, last: int) -> "Packed":
        """Return the rows numbered `first` to `last`, both included."""
        start = sum(self.lengths[:first])
        stop = sum(self.lengths[: last + 1])
        return Packed(self.values[start:stop], self.lengths[first : last + 1])


def attention(queries: Packed, keys: Packed, values: Packed, bias: Tensor | None, scale: float) -> Tensor:
    """Attend within each row, by the method that is fastest on the device. Return [tokens, heads * head width].

    Queries, keys and values are each [tokens, heads, head width]. If there are more rows of queries than of keys, the
    rows of keys and values are reused in a cycle. `bias` is added to the scores, and is sized for the longest row.
    """
    if queries.values.device.type != "cpu":  # row by row, a GPU would wait for Python
        return padded(queries, keys, values, bias, scale)
    if not torch.is_autocast_enabled("cpu"):
        return row_by_row(queries, keys, values, bias, scale)
    if bias is None and min(keys.lengths) >= LONG_ROW:
        return in_blocks(queries, keys, values, scale)
    with torch.autocast("cpu", enabled=False):  # short rows attend faster in float32
        queries = queries.holding(queries.values.float())
        keys = keys.holding(keys.values.float())
        values = values.holding(values.values.float())
        return row_by_row(queries, keys, values, bias, scale)


def row_by_row(queries: Packed, keys: Packed, values: Packed, bias: Tensor | None, scale: float) -> Tensor:
    """Attend with one call of the fused kernel for each row."""

    def by_row(packed: Packed) -> tuple[Tensor, ...]:  # each [1, heads, length, head width]
        heads_first = packed.values.transpose(0, 1)[None]
        return heads_first.split_with_sizes(packed.lengths, dim=2)

    def attend_row(q: Tensor, k: Tensor, v: Tensor) -> Tensor:  # -> [length, heads * head width]
        mask = None if bias is None else bias[..., : q.shape[2], : k.shape[2]]
        mixed = scaled_dot_product_attention(q, k, v, mask, scale=scale)
        return mixed[0].transpose(0, 1).flatten(1)

    rows = zip(by_row(queries), cycle(by_row(keys)), cycle(by_row(values)))
    return torch.cat([attend_row(q, k, v) for q, k, v in rows])


def in_blocks(queries: Packed, keys: Packed, values: Packed, scale: float) -> Tensor:
    """Attend by plain matrix products, one block of queries at a time.

    On a CPU in bfloat16, these products take a third of the fused kernel's time.
    """

    def by_row_and_head(packed: Packed) -> list[tuple[Tensor, ...]]:  # each [length, head width]
        return [row.bfloat16().unbind(1) for row in packed.rows()]

    def attend_head(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k = k.contiguous()
        v = v.contiguous()
        blocks = [(block @ k.T).softmax(-1) @ v for block in (q * scale).split(BLOCK)]
        return torch.cat(blocks)

    def attend_row(q: Sequence[Tensor], k: Sequence[Tensor], v: Sequence[Tensor]) -> Tensor:
        heads = [attend_head(q[head], k[head], v[head]) for head in range(len(q))]
        return torch.cat(heads, 1)

    rows = zip(by_row_and_head(queries), cycle(by_row_and_head(keys)), cycle(by_row_and_head(values)))
    return torch.cat([attend_row(q, k, v) for q, k, v in rows]).float()


def padded(queries: Packed, keys: Packed, values: Packed, bias: Tensor | None, scale: float) -> Tensor:
    """Attend with one call of the fused kernel for all rows, padded to the longest."""
    device = queries.values.device
    repeats = len(queries.lengths) // len(keys.lengths)
    query_places, _, real_places = _layout(tuple(queries.lengths), 1, device)
    key_places, padding, _ = _layout(tuple(keys.lengths), repeats, device)
    # Each is [rows, heads, longest, head width].
    q = queries.values[query_places].transpose(1, 2)
    k = keys.values[key_places].transpose(1, 2)
    v = values.values[key_places].transpose(1, 2)
    mask = padding if bias is None else padding + bias
    mask = mask.to(q.dtype)
    mixed = scaled_dot_product_attention(q, k, v, mask, scale=scale)
    mixed = mixed.transpose(1, 2).flatten(2).flatten(0, 1)  # [rows * longest, heads * head width]
    return mixed[real_places]


@lru_cache(maxsize=8)
def _layout(lengths: tuple[int, ...], repeats: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Lay packed rows out as a padded batch, in which the rows occur `repeats` times.

    Return the index of the packed token at each place, a bias that hides the padding, and the real tokens' places.
    Padding is filled with the next row's tokens. If it all came from one token, the backward pass would have to add
    to that token's gradient one place at a time.
    """
    row_lengths = torch.tensor(lengths)[:, None]
    columns = torch.arange(max(lengths))
    is_real = (columns < row_lengths).repeat(repeats, 1)  # [rows, longest]
    row_starts = row_lengths.cumsum(0) - row_lengths
    places = (row_starts + columns).repeat(repeats, 1) % sum(lengths)  # [rows, longest]
    padding = torch.where(is_real, 0, -torch.inf)[:, None, None]  # [rows, 1, 1, longest]
    real_places = is_real.flatten().nonzero()[:, 0]  # [tokens]
    return upload(places, device), upload(padding, device), upload(real_places, device)
