"""The size that Arrow data will have as Python values, found without making them.

Dictionaries, runs and views store a value once for many rows, and nulls take no room, so `nbytes` may be far less.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

VIEW = struct.Struct("=I12x")  # a view of a text starts with its length


@dataclass(frozen=True)
class Size:
    """An amount of data: how many values it has, and how many bytes they take."""

    values: int
    bytes: int

    def exceeds(self, limit: "Size") -> bool:
        return self.values > limit.values or self.bytes > limit.bytes


def expanded(batch: Any, limit: Size) -> Size:
    """Return a batch's size as Python values. Each row counts as a value too. Counting stops past `limit`."""
    total = Size(len(batch), 0)
    for column in batch.columns:
        for size in _sizes(column, 1):
            total = Size(total.values + size.values, total.bytes + size.bytes)
            if total.exceeds(limit):
                return total
    return total


def _sizes(array: Any, times: int) -> Iterator[Size]:
    """Yield the size of an array that occurs `times` times, and then the sizes of the arrays inside it."""
    import pyarrow

    if not len(array):
        return
    if isinstance(array, pyarrow.ExtensionArray):
        array = array.storage
    values = times * len(array)
    if array.type.num_fields or pyarrow.types.is_dictionary(array.type):
        yield Size(values, 0)
        for inner, repeats in _inner_arrays(array):
            yield from _sizes(inner, times * repeats)
    elif str(array.type) in ("string_view", "binary_view"):
        yield Size(values, times * _viewed_bytes(array))
    else:
        yield Size(values, times * array.nbytes)


def _viewed_bytes(array: Any) -> int:
    """Return the total length of the texts that an array of views refers to."""
    start = array.offset * VIEW.size
    end = start + len(array) * VIEW.size
    view_buffer = array.buffers()[1]  # buffer 0 marks the nulls
    views = memoryview(view_buffer)[start:end]
    return sum(length for (length,) in VIEW.iter_unpack(views))


def _inner_arrays(array: Any) -> Iterable[tuple[Any, int]]:
    """Return the arrays that a nested or encoded array refers to, each with the number of references to it."""
    import pyarrow

    if isinstance(array, pyarrow.DictionaryArray):
        return _dictionary_entries(array)
    if isinstance(array, pyarrow.RunEndEncodedArray):
        return _runs(array)
    if isinstance(array, pyarrow.FixedSizeListArray):
        width = array.type.list_size
        return [(array.values.slice(array.offset * width, len(array) * width), 1)]
    if isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray):  # a map is a ListArray too
        start = array.offsets[0].as_py()
        end = array.offsets[-1].as_py()
        return [(array.values.slice(start, end - start), 1)]
    if hasattr(array, "sizes"):  # views of lists
        return _viewed_lists(array)
    if isinstance(array, pyarrow.UnionArray) and array.type.mode == "dense":
        return _alternatives(array)
    return [(array.field(index), 1) for index in range(array.type.num_fields)]


def _dictionary_entries(array: Any) -> Iterator[tuple[Any, int]]:
    """Yield each entry of its dictionary that an array uses, with the number of uses."""
    uses = Counter(array.indices.to_pylist())
    for index, count in uses.items():
        if index is not None:
            yield array.dictionary.slice(index, 1), count


def _viewed_lists(array: Any) -> Iterator[tuple[Any, int]]:
    """Yield each list that an array of list views refers to, with the number of views of it."""
    spans = Counter(zip(array.offsets.to_pylist(), array.sizes.to_pylist(), strict=True))
    for (start, length), count in spans.items():
        if length:
            yield array.values.slice(start, length), count


def _runs(array: Any) -> Iterator[tuple[Any, int]]:
    """Yield the value of each run in a run-end encoded array, with the run's length."""
    first = array.find_physical_offset()
    start = array.offset
    for index in range(first, first + array.find_physical_length()):
        end = min(array.run_ends[index].as_py(), array.offset + len(array))
        yield array.values.slice(index, 1), end - start
        start = end


def _alternatives(union: Any) -> Iterator[tuple[Any, int]]:
    """Yield each entry that a dense union picks, with the number of picks."""
    # The buffers are read directly, as the union's `type_codes` and `offsets` would ignore a slice's start.
    rows = slice(union.offset, union.offset + len(union))
    buffers = union.buffers()
    codes = memoryview(buffers[1]).cast("b")[rows]  # int8
    offset_bytes = memoryview(buffers[2]).cast("B")[: 4 * rows.stop]
    offsets = offset_bytes.cast("i")[rows]  # int32
    picks = Counter(zip(codes, offsets, strict=True))
    for (code, offset), count in picks.items():
        alternative = union.field(union.type.type_codes.index(code))
        yield alternative.slice(offset, 1), count
