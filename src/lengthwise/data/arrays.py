"""Move between NumPy and the few Arrow types that columns have.

These work on buffers: `pyarrow.array` and `to_numpy` import pandas if it is there, which costs more than
the rest of start-up.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TakeFrom = Callable[[int, np.ndarray], pa.Array]
Mapper = Callable[[Callable[[int], pa.Array], list[int]], Iterable[pa.Array]]
INT64 = np.dtype(np.int64)
UNTYPED = pa.large_list(
    pa.null()
)  # Sequences that are all empty have this type. They join any other, and count as ids.


class Description(NamedTuple):
    is_list: bool
    shape: tuple[int, ...]  # Of one step of a list, or else of one row.
    dtype: np.dtype | None  # None if the values are not numbers.


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


@cache
def describe(kind: pa.DataType) -> Description:
    if kind == UNTYPED:
        return Description(True, (), INT64)
    is_list = pa.types.is_large_list(kind)
    step = kind.value_type if is_list else kind
    shape = []
    while pa.types.is_fixed_size_list(step):
        shape.append(step.list_size)
        step = step.value_type
    return Description(is_list, tuple(shape), _dtype(step) if is_number(step) else None)


@cache
def _dtype(kind: pa.DataType) -> np.dtype:
    if pa.types.is_null(kind):
        return INT64
    return np.dtype({"halffloat": "float16", "float": "float32"}.get(str(kind), str(kind)))


def from_numpy(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """One value, or one fixed-shape array, per row. Shares the memory of `values`."""
    if values.ndim > 1:
        inner = from_numpy(values.reshape(len(values) * values.shape[1], *values.shape[2:]))
        kind = pa.list_(inner.type, values.shape[1])
        return pa.Array.from_buffers(kind, len(values), [_bits(present)], children=[inner])
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = _bits(values) if values.dtype == bool else pa.py_buffer(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_bits(present), data])


def _bits(flags: np.ndarray | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def starts_of(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Offsets: where each row starts, and last where all end."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def row_at(offsets: np.ndarray, step: int | np.integer) -> int:
    """The row that holds a step."""
    return int(offsets.searchsorted(step, "right")) - 1


def spans_of(sizes: np.ndarray | int, count: int, most: int) -> Iterator[slice]:
    """Ranges of rows whose sizes add up to about `most`; one, even if there are no rows."""
    offsets = starts_of(np.broadcast_to(sizes, count))
    start = 0
    while True:
        stop = min(max(row_at(offsets, offsets[start] + most), start + 1), count)
        yield slice(start, stop)
        if stop == count:
            return
        start = stop


def sequences(values: np.ndarray | pa.Array, offsets: np.ndarray) -> pa.Array:
    """Rows of different lengths, from their steps laid end to end."""
    steps = from_numpy(values) if isinstance(values, np.ndarray) else values
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64))]
    return pa.Array.from_buffers(pa.large_list(steps.type), len(offsets) - 1, buffers, children=[steps])


def binaries(data: np.ndarray | bytes, offsets: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Large strings or large binaries, from their bytes laid end to end."""
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def strings(texts: list[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return binaries(b"".join(encoded), starts_of([len(text) for text in encoded]), pa.large_string())


def offsets_of(array: pa.Array) -> np.ndarray:
    """The offsets of a large list or large string."""
    if not len(array):
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)


def bytes_of(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of large strings or binaries, and offsets into them that start at 0."""
    offsets = offsets_of(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return data[offsets[0] : offsets[-1]], offsets - offsets[0]


def to_numpy(array: pa.Array) -> np.ndarray:
    """Numbers or fixed-shape arrays, without a copy (but for booleans). Missing values are arbitrary."""
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        inner = to_numpy(array.values.slice(array.offset * size, len(array) * size))
        return inner.reshape(len(array), size, *inner.shape[1:])
    dtype = _dtype(array.type)
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        return to_numpy(array.cast(pa.uint8())).view(bool)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    values.flags.writeable = False
    return values


def steps_of(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The steps of a sequence array, and offsets into them that start at 0."""
    offsets = offsets_of(array)
    return array.values.slice(offsets[0], offsets[-1] - offsets[0]), offsets - offsets[0]


def as_steps(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The same for any array: a value counts as a sequence of one step, and a missing one as an empty sequence."""
    if pa.types.is_large_list(array.type):
        return steps_of(array)
    return array.drop_null(), starts_of(to_numpy(array.is_valid()))


def copied(data: pa.ChunkedArray) -> pa.Array:
    """In one array that refers to no other memory."""
    return pa.concat_arrays(data.chunks or [pa.nulls(0, data.type)])


def whole_array(data: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(data, pa.Array):
        return data
    return data.chunk(0) if data.num_chunks == 1 else copied(data)


def first_true(flags: pa.Array | pa.ChunkedArray) -> int:
    return pc.indices_nonzero(flags)[0].as_py()


def take(firsts: np.ndarray, rows: np.ndarray, take_from: TakeFrom, mapper: Mapper = map) -> pa.Array:
    """Copy one or more rows of chunks that start at `firsts`. Arrow's own `take` would first join all the chunks.

    `take_from` gets the number of a chunk and rising rows within it. `mapper` may run it on threads.
    """
    order = np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else None
    rising = rows if order is None else rows[order]
    cuts = np.searchsorted(rising, firsts)
    used = np.flatnonzero(np.diff(cuts)).tolist()
    parts = list(mapper(lambda at: take_from(at, rising[cuts[at] : cuts[at + 1]] - firsts[at]), used))
    found = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
    if order is None:
        return found
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return found.take(from_numpy(places))


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The numbers of some ranges, end to end."""
    offsets = starts_of(stops - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)


def empty_rows(count: int) -> pa.Array:
    """Sequences that have no steps, and so no type yet."""
    return sequences(pa.nulls(0), np.zeros(count + 1, np.int64))


def width_fault(found: object, expected: object) -> str:
    return f"its feature width is {found}, but earlier rows have {expected}. Only the first axis may vary."


def common_dtype(dtypes: set[np.dtype], name: str) -> np.dtype:
    """The narrowest type that holds all the values of `dtypes`."""
    dtype = np.result_type(*dtypes)
    if dtype.kind == "f" and not any(each.kind == "f" for each in dtypes):
        raise ValueError(f"Column {name!r} mixes uint64 with signed integers. Give all rows one type.")
    return dtype
