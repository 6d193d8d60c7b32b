"""Attention over rows that are packed end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pytest_nash.hardware.transfer import upload

LONG_ROW, BLOCK = 1024, 500  # keys; and the queries whose scores on so many stay in a processor's cache


@dataclass(frozen=True)
class Packed:
    values: Tensor  # [tokens, width]
    lengths: list[int]

    @classmethod
    def of(cls, rows: Sequence[Tensor]) -> "Packed":
        return cls(torch.cat(list(rows)), [len(row) for row in rows])

    def holding(self, values: Tensor) -> "Packed":
        return Packed(values, self.lengths)

    def rows(self) -> tuple[Tensor, ...]:
        return self.values.split_with_sizes(self.lengths)

    def between(self, first: int, last: int) -> "Packed":
        """Those rows, and the ones between them."""
        return Packed(
            self.values[sum(self.lengths[:first]) : sum(self.lengths[: last + 1])], self.lengths[first : last + 1]
        )


def attention(queries: Packed, keys: Packed, values: Packed, bias: Tensor | None, scale: float) -> Tensor:
    """From three of [tokens, heads, head width]. With more rows of queries than of keys, the keys repeat."""
    if queries.values.device.type != "cpu":  # row by row, a GPU would wait for Python
        return padded(queries, keys, values, bias, scale)
    if not torch.is_autocast_enabled("cpu"):
        return row_by_row(queries, keys, values, bias, scale)
    if bias is None and min(keys.lengths) >= LONG_ROW:
        return in_blocks(queries, keys, values, scale)
    with torch.autocast("cpu", enabled=False):  # short rows attend faster in float32
        queries, keys, values = (rows.holding(rows.values.float()) for rows in (queries, keys, values))
        return row_by_row(queries, keys, values, bias, scale)


def row_by_row(queries: Packed, keys: Packed, values: Packed, bias: Tensor | None, scale: float) -> Tensor:
    def by_row(packed: Packed) -> tuple[Tensor, ...]:  # each [1, heads, length, head width]
        return packed.values.transpose(0, 1)[None].split_with_sizes(packed.lengths, dim=2)

    rows = []
    for q, k, v in zip(by_row(queries), cycle(by_row(keys)), cycle(by_row(values))):
        mask = None if bias is None else bias[..., : q.shape[2], : k.shape[2]]
        rows.append(scaled_dot_product_attention(q, k, v, mask, scale=scale)[0].transpose(0, 1).flatten(1))
    return torch.cat(rows)


def in_blocks(queries: Packed, keys: Packed, values: Packed, scale: float) -> Tensor:
    """By plain products, which on a CPU in bfloat16 take a third of the fused kernel's time."""

    def of_head(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = k.contiguous(), v.contiguous()
        return torch.cat([(block @ k.T).softmax(-1) @ v for block in (q * scale).split(BLOCK)])

    q, k, v = ([row.bfloat16().unbind(1) for row in packed.rows()] for packed in (queries, keys, values))
    return torch.cat([torch.cat(list(map(of_head, *row)), 1) for row in zip(q, cycle(k), cycle(v))]).float()


def padded(queries: Packed, keys: Packed, values: Packed, bias: Tensor | None, scale: float) -> Tensor:
    device, repeats = queries.values.device, len(queries.lengths) // len(keys.lengths)
    query_places, _, real = _layout(tuple(queries.lengths), 1, device)
    key_places, padding, _ = _layout(tuple(keys.lengths), repeats, device)
    q, k, v = (
        rows.values[places].transpose(1, 2)
        for rows, places in ((queries, query_places), (keys, key_places), (values, key_places))
    )
    mask = (padding if bias is None else padding + bias).to(q.dtype)
    return scaled_dot_product_attention(q, k, v, mask, scale=scale).transpose(1, 2).flatten(2).flatten(0, 1)[real]


@lru_cache(maxsize=8)
def _layout(lengths: tuple[int, ...], repeats: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The token at each padded place, a bias that hides the padding, and the places that are not padding.

    Padding points at the next row's tokens. If it all pointed at one, the backward pass would add to that one in turn.
    """
    counts, columns = torch.tensor(lengths)[:, None], torch.arange(max(lengths))
    real = (columns < counts).repeat(repeats, 1)
    places = (counts.cumsum(0) - counts + columns).repeat(repeats, 1) % sum(lengths)
    padding = torch.where(real, 0, -torch.inf)[:, None, None]
    return upload(places, device), upload(padding, device), upload(real.flatten().nonzero()[:, 0], device)
