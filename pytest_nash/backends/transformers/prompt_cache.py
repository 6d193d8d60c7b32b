"""The keys and values of a decoder-only model's prompts: read once, and then shared."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.generation.utils import GenerateDecoderOnlyOutput

States = list[tuple[Tensor, Tensor]]  # each layer's keys and values, [1, heads, length, width]
Prompt = tuple[int, ...]
# What a cache is called, by transformers' version.
ARGUMENT = "cache" if "cache" in GenerateDecoderOnlyOutput.__annotations__ else "past_key_values"


def is_plain(cache: Any, length: int) -> bool:
    """Whether it holds the keys and values of so many tokens, and no more, as a learned prompt or an RNN would."""
    return (
        type(cache) is DynamicCache
        and all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)
        and cache.get_seq_length() == length  # last, as an RNN's cache may have no length
    )


def read(model: Any, prompts: Sequence[Prompt], as_ids: Callable[[Prompt], Tensor]) -> dict[Prompt, States]:
    """What all of them start with, such as a system message or shots, is read once."""

    def after(states: States, tokens: Prompt) -> States:
        if not tokens:
            return states
        cache, ids = repeated(states, 1), as_ids(tokens)
        model(input_ids=ids, **{ARGUMENT: cache}, use_cache=True, logits_to_keep=ids[0, :0])  # which is none
        return [(layer.keys, layer.values) for layer in cache.layers]

    start = tuple(tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, zip(*prompts, strict=False)))
    shared = after([], start)
    return {prompt: after(shared, prompt[len(start) :]) for prompt in dict.fromkeys(prompts)}


def repeated(states: States, rows: int) -> Any:
    """A cache that leaves the states as they are, as it grows by copying."""
    return _cache([_Layer(*(part.expand(rows, -1, -1, -1) for part in pair)) for pair in states])


def joined(rows: Sequence[States], room: int) -> Any:
    """One cache, padded on the left, with room for so many more tokens."""
    length = max(states[0][0].shape[2] for states in rows)

    def stacked(parts: Sequence[Tensor]) -> Tensor:
        whole = parts[0].new_zeros(len(parts), parts[0].shape[1], length + room, parts[0].shape[3])
        for row, part in zip(whole, parts, strict=True):
            row[:, length - part.shape[2] : length] = part[0]
        return whole

    layers = (map(stacked, zip(*pairs, strict=True)) for pairs in zip(*rows, strict=True))
    return _cache([_LayerWithRoom(keys, values, length) for keys, values in layers])


def _cache(layers: list[Any]) -> Any:
    cache = DynamicCache()
    cache.layers = layers
    return cache


class _Layer(DynamicLayer):
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lazy_initialization(keys, values)
        self.keys, self.values = keys, values


class _LayerWithRoom(_Layer):
    """It grows in place, where transformers' own copies all of it at every step."""

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        super().__init__(keys[:, :, :length], values[:, :, :length])
        self._whole = keys, values

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
        start, end = self.get_seq_length(), self.get_seq_length() + key_states.shape[2]
        self._whole[0][:, :, start:end], self._whole[1][:, :, start:end] = key_states, value_states
        return self._show(end)

    def batch_select_indices(self, indices: Tensor) -> None:
        self._whole = self._whole[0][indices], self._whole[1][indices]
        self._show(self.get_seq_length())

    def _show(self, length: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = self._whole[0][:, :, :length], self._whole[1][:, :, :length]
        return self.keys, self.values
