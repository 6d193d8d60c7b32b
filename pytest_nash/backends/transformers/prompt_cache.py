"""The keys and values of a decoder-only model's prompts, which are computed once and then shared."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.generation.utils import GenerateDecoderOnlyOutput

States = list[tuple[Tensor, Tensor]]  # each layer's keys and values, [1, heads, length, width]
Prompt = tuple[int, ...]
# The name of a model's argument for its cache, which depends on transformers' version.
CACHE_ARGUMENT = "cache" if "cache" in GenerateDecoderOnlyOutput.__annotations__ else "past_key_values"


def is_plain(cache: Any, length: int) -> bool:
    """Return whether a cache holds just the keys and values of `length` tokens. A learned prompt or RNN holds more."""
    return (
        type(cache) is DynamicCache
        and all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)
        and cache.get_seq_length() == length  # checked last, as an RNN's cache may have no length
    )


def compute_states(model: Any, prompts: Sequence[Prompt], as_ids: Callable[[Prompt], Tensor]) -> dict[Prompt, States]:
    """Run the model on each prompt, and return its keys and values.

    A prefix that all prompts share, such as a system message or shots, is run only once.
    `as_ids` turns tokens into a batch of one row for the model.
    """

    def extend(states: States, tokens: Prompt) -> States:
        if not tokens:
            return states
        cache = repeat(states, rows=1)
        ids = as_ids(tokens)
        no_positions = ids[0, :0]  # an empty index, so that no logits are computed
        # The call fills the cache, and its result is not needed.
        model(input_ids=ids, **{CACHE_ARGUMENT: cache}, use_cache=True, logits_to_keep=no_positions)
        return [(layer.keys, layer.values) for layer in cache.layers]

    prefix = _common_prefix(prompts)
    prefix_states = extend([], prefix)
    return {prompt: extend(prefix_states, prompt[len(prefix) :]) for prompt in dict.fromkeys(prompts)}


def repeat(states: States, rows: int) -> Any:
    """Return a cache with one prompt's states in each row. Adding tokens to it leaves `states` unchanged."""
    layers = [_Layer(keys.expand(rows, -1, -1, -1), values.expand(rows, -1, -1, -1)) for keys, values in states]
    return _cache(layers)


def join(rows: Sequence[States], room: int) -> Any:
    """Return one cache for several prompts' states, padded on the left, with room for `room` more tokens."""
    length = max(_length(states) for states in rows)
    layers = []
    for layer_of_each_row in zip(*rows, strict=True):
        row_keys, row_values = zip(*layer_of_each_row, strict=True)
        keys = _stack_left_padded(row_keys, length, room)
        values = _stack_left_padded(row_values, length, room)
        layers.append(_LayerWithRoom(keys, values, length))
    return _cache(layers)


def _common_prefix(prompts: Sequence[Prompt]) -> Prompt:
    prefix = []
    for column in zip(*prompts, strict=False):
        if len(set(column)) > 1:
            break
        prefix.append(column[0])
    return tuple(prefix)


def _length(states: States) -> int:
    """Return the number of tokens that the states hold."""
    keys, _ = states[0]
    return keys.shape[2]


def _stack_left_padded(parts: Sequence[Tensor], length: int, room: int) -> Tensor:
    """Stack the rows' keys or values as [rows, heads, length + room, width], so that each row ends at `length`."""
    _, heads, _, width = parts[0].shape
    stacked = parts[0].new_zeros(len(parts), heads, length + room, width)
    for row, part in zip(stacked, parts, strict=True):
        start = length - part.shape[2]
        row[:, start:length] = part[0]
    return stacked


def _cache(layers: list[Any]) -> Any:
    cache = DynamicCache()
    cache.layers = layers
    return cache


class _Layer(DynamicLayer):
    """A layer of a cache that starts with the given keys and values."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lazy_initialization(keys, values)
        self.keys = keys
        self.values = values


class _LayerWithRoom(_Layer):
    """A layer of a cache that grows in place. transformers' own layer copies all its content at every step."""

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        super().__init__(keys[:, :, :length], values[:, :, :length])
        self._key_buffer = keys
        self._value_buffer = values

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        self._key_buffer[:, :, start:end] = key_states
        self._value_buffer[:, :, start:end] = value_states
        return self._expose(end)

    def batch_select_indices(self, indices: Tensor) -> None:
        self._key_buffer = self._key_buffer[indices]
        self._value_buffer = self._value_buffer[indices]
        self._expose(self.get_seq_length())

    def _expose(self, length: int) -> tuple[Tensor, Tensor]:
        """Make `keys` and `values` views of the buffers' first `length` tokens, and return them."""
        self.keys = self._key_buffer[:, :, :length]
        self.values = self._value_buffer[:, :, :length]
        return self.keys, self.values
