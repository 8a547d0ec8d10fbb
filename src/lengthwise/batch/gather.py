"""Copy rows of a column into a padded array, writing each byte once."""

import math
from typing import Any

import numba
import numpy as np

from lengthwise.base.jit import copy_bytes, copy_lines, from_half, has_feature, kernel, pointer, prefetch, to_half
from lengthwise.batch.base import Batch, Frame, special_id
from lengthwise.data import arrays
from lengthwise.data.column import Column

_INT64, _HALF = np.dtype(np.int64), np.dtype(np.float16)
_CACHED_BYTES = 6 << 20  # a few larger batches do not fit in the cache, so they are written past it


class Gather:
    """One column on its way into batches. Ids become int64; floats become `floats`, if that is given."""

    def __init__(self, name: str, column: Column, floats: np.dtype | None = None, ints: Any = None) -> None:
        self.name, self.column = name, column
        if column.is_numeric and (row := column.first_missing()) is not None:
            raise ValueError(f"Column {name!r}, row {row}: the value is missing. Leave out the row or the column.")
        kind = column.dtype.kind
        wanted = floats if kind == "f" else ints or (None if column.vocab is None else _INT64)
        self.dtype = column.dtype if wanted is None else np.dtype(wanted)
        self.fill = special_id(column, "pad", None) if column.is_sequence and ints is None else 0
        self._shape, self._width = column.shape, math.prod(column.shape)
        self._like = np.empty(0, column.dtype)

    def pick(self, rows: np.ndarray, frame: Frame, dtype: Any = _INT64) -> tuple[np.ndarray, np.ndarray, int]:
        """The addresses and lengths of some rows, with filler, and the longest length."""
        count = frame.rows or len(rows)
        addresses, lengths = np.empty(count, _INT64), frame.empty((count,), dtype)
        return addresses, lengths, pick(self.column.addresses, self.column.lengths, rows, 0, addresses, lengths)

    def copy(self, addresses: np.ndarray, lengths: np.ndarray, steps: int, frame: Frame) -> np.ndarray:
        """(B, steps, ...), padded."""
        out = frame.empty((len(addresses), steps, *self._shape), self.dtype)
        self._write(addresses, lengths, out.reshape(len(addresses), steps * self._width))
        return out

    def _write(self, addresses: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None:
        source = self._like.dtype
        if source == out.dtype and not self.fill:
            _copy_rows(addresses, lengths, self.column.step_bytes, out.view(np.uint8))
        elif _HALF not in (source, out.dtype):
            _cast_rows(addresses, lengths, self._width, self._like, self.fill, out)
        elif self._convert_halves(addresses, lengths, out):
            raise ValueError(f"Column {self.name!r} has values beyond 65504, the most that float16 holds.")

    def _convert_halves(self, addresses: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> bool:
        """Returns whether a finite value became infinite."""
        if not has_feature("f16c"):  # NumPy converts one value at a time
            self._write(addresses, lengths, stored := np.empty(out.shape, self._like.dtype))
            with np.errstate(over="ignore"):
                out[...] = stored
            return bool((np.isinf(out) & np.isfinite(stored)).any())
        if out.dtype == _HALF:
            return _round_to_halves(addresses, lengths, self._width, self._like, out.view(np.uint16))
        _widen_halves(addresses, lengths, self._width, out)
        return False

    def into(self, batch: Batch, rows: np.ndarray, frame: Frame) -> None:
        """Add this column's keys to a batch."""
        column, name = self.column, self.name
        if not column.is_numeric:
            found = arrays.take(column.data, rows if column.rows is None else column.rows[rows]).to_pylist()
            batch[name] = found + [""] * (frame.rows - len(rows))
            return
        addresses, lengths, longest = self.pick(rows, frame)
        if column.is_sequence:
            batch[name] = self.copy(addresses, lengths, frame.width(name, longest), frame)
            batch[f"{name}_lengths"] = lengths
        else:
            batch[name] = self.copy(addresses, lengths, 1, frame).reshape(len(lengths), *self._shape)


@kernel
def pick(
    addresses: np.ndarray, lengths: np.ndarray, rows: np.ndarray, extra: int, starts: np.ndarray, sizes: np.ndarray
) -> int:
    """Look up `rows`, add `extra` to their lengths, and give the rest length 0. Returns the longest."""
    longest = 0
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        size = lengths[row] + extra
        starts[at], sizes[at], longest = addresses[row], size, max(longest, size)
        prefetch(addresses[row])  # these misses overlap here, and would not in the loop that copies
    for at in range(len(rows), len(sizes)):
        starts[at], sizes[at] = 0, 0
    return longest


@kernel
def _copy_rows(addresses: np.ndarray, lengths: np.ndarray, step_bytes: int, out: np.ndarray) -> None:  # (B, bytes)
    for b in range(len(out)):
        target, source, size = np.int64(out.ctypes.data) + b * out.shape[1], addresses[b], lengths[b] * step_bytes
        if size >= 256:  # for rows of some kilobytes this beats memcpy, whose string moves start slowly
            head, following = -target & 63, addresses[min(b + 1, len(out) - 1)]
            later = min(b + 6, len(out) - 1)  # finding a row's pages takes longer than copying a few rows
            prefetch(addresses[later])
            prefetch(addresses[later] + lengths[later] * step_bytes - 1)
            copy_lines(target, source, 1, False)
            if out.size < _CACHED_BYTES:
                for at in range(head, size - 63, 64):
                    prefetch(following + at)
                    copy_lines(target + at, source + at, 1, False)
            else:
                copy_lines(target + head, source + head, (size - head) >> 6, True)
            copy_lines(target + size - 64, source + size - 64, 1, False)
        else:
            copy_bytes(target, source, size)
        rest = out[b, size:]
        for at in range(len(rest)):
            rest[at] = 0


@kernel
def _cast_rows(
    addresses: np.ndarray, lengths: np.ndarray, width: int, like: np.ndarray, fill: int, out: np.ndarray
) -> None:  # (B, steps x width)
    for b in range(len(out)):
        values, row = numba.carray(pointer(addresses[b]), lengths[b] * width, like.dtype), out[b]
        for at in range(len(values)):
            row[at] = values[at]
        rest = row[len(values) :]
        for at in range(len(rest)):
            rest[at] = fill


# Numba has no float16, so these two move its bits.


@kernel
def _widen_halves(addresses: np.ndarray, lengths: np.ndarray, width: int, out: np.ndarray) -> None:
    for b in range(len(out)):
        halves, row = numba.carray(pointer(addresses[b]), lengths[b] * width, np.uint16), out[b]
        for at in range(len(halves)):
            row[at] = from_half(halves[at])
        row[len(halves) :] = 0


@kernel
def _round_to_halves(addresses: np.ndarray, lengths: np.ndarray, width: int, like: np.ndarray, out: np.ndarray) -> bool:
    overflows = False
    for b in range(len(out)):
        values, row = numba.carray(pointer(addresses[b]), lengths[b] * width, like.dtype), out[b]
        for at in range(len(values)):
            row[at], size = to_half(np.float32(values[at])), abs(values[at])
            overflows |= (np.float32(size) >= np.float32(65520)) & (size < np.float32(np.inf))
        row[len(values) :] = 0
    return overflows
