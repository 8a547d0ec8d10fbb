"""Copy fetched rows into a batch. The kernels check no bounds."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.jit import carray, convert, copy_bytes, copy_lines, has_feature, inline, kernel, pointer, prefetch
from lengthwise.data.column import Column

_Maybe = np.ndarray | None
# It takes the `addresses`, `lengths`, `starts`, `spans` and `out` that `convert_rows` describes.
Copy = Callable[[np.ndarray, np.ndarray, _Maybe, _Maybe, np.ndarray], object]
_LEAST_INFINITE = {"float16": 65520.0, "float32": (2 - 2.0**-24) * 2.0**127}  # From here on, values round to infinity.
_CACHED_BYTES = 6 << 20  # A few larger batches do not fit in the cache, so they are written past it.
_SHORT = 256  # values
_PAGE_BITS = 12  # No system has smaller pages.
_ROWS_AHEAD = 6  # Finding a row's pages takes longer than copying a few rows.


def copier(
    name: str,
    column: Column,
    dtype: np.dtype,
    before: Sequence[float],
    after: Sequence[float],
    pad: float,
    shift: int,
    may_lead: bool,
) -> Copy:
    """The quickest way to copy a column. If it `may_lead`, items can start before their rows."""
    stored, step, step_bytes = column.dtype, math.prod(column.shape), column.step_bytes
    ends = np.append(np.repeat([*before, *after], step), pad).astype(dtype)
    if dtype.kind != "f" and ends[-1] != pad:
        raise ValueError(f"{name!r} holds {dtype}, which cannot be padded with {pad!r}.")
    is_plain = stored == dtype and not (before or after or pad or shift < 0 or may_lead)
    narrows = stored.kind == "f" and dtype.itemsize < stored.itemsize
    limit = stored.type(_LEAST_INFINITE[dtype.name]) if narrows else None
    source, ends, first, leading = _bits(np.empty(0, stored)), _bits(ends), shift - len(before), len(before) * step
    convert_all = partial(convert_rows, first, step, source, ends, leading, limit)

    def copy(addresses: np.ndarray, lengths: np.ndarray, starts: _Maybe, spans: _Maybe, out: np.ndarray) -> None:
        if is_plain and spans is None:
            copy_rows(addresses, lengths, starts, shift, step_bytes, out.reshape(len(out), -1).view(np.uint8))
        elif convert_all(addresses, lengths, starts, spans, _bits(out)):
            raise _overflow(name, dtype)

    if dtype.kind != "f" and not is_plain:  # Nothing can overflow.
        return convert_all
    if np.float16 not in (stored, dtype) or stored == dtype or has_feature("f16c"):
        return copy
    unchanged = copier(name, column, stored, before, after, pad, shift, may_lead)

    def through_numpy(
        addresses: np.ndarray, lengths: np.ndarray, starts: _Maybe, spans: _Maybe, out: np.ndarray
    ) -> None:
        unchanged(addresses, lengths, starts, spans, values := np.empty(out.shape, stored))
        out[...] = narrowed(name, values, dtype)

    return through_numpy


def _bits(array: np.ndarray) -> np.ndarray:
    """Kernels know no float16, so they get its bits."""
    return array.view(np.uint16) if array.dtype == np.float16 else array


def narrowed(name: str, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Floats in another type, which must be able to hold them."""
    with np.errstate(over="ignore"):
        result = values.astype(dtype)
    if (np.isinf(result) & np.isfinite(values)).any():
        raise _overflow(name, result.dtype)
    return result


def _overflow(name: str, dtype: np.dtype) -> ValueError:
    return ValueError(f"{name!r} has values beyond {np.finfo(dtype).max.item():g}, the most that {dtype} holds.")


@kernel
def convert_rows(
    shift: int,
    step: int,  # The values in each step.
    source: np.ndarray,  # Only its type is used.
    ends: np.ndarray,  # The values before each row, those after it, and last the padding.
    before: int,
    limit: float | None,
    addresses: np.ndarray,  # (items,)
    lengths: np.ndarray,  # (items,)
    starts: np.ndarray | None,  # (items,): with `shift`, the step that comes first. It may lie outside the row.
    spans: np.ndarray | None,  # (items, 2): where each item lies in the flattened `out`. By default it has a row.
    out: np.ndarray,
) -> bool:
    """Convert rows to the type of `out`. Returns whether a finite value had at least the size `limit`."""
    cells = carray(pointer(np.int64(out.ctypes.data)), out.size, out.dtype)
    pad = ends[-1]
    width = out.size // len(out)
    overflowed = False
    for item in range(len(addresses)):
        place, size, first = _geometry(item, width, shift, step, starts, spans)
        count = lengths[item] * step
        target = carray(pointer(np.int64(out.ctypes.data) + place * out.itemsize), size, out.dtype)
        start = addresses[item] + first * source.itemsize
        values = carray(pointer(start), size, source.dtype)  # Only those inside the row mean anything.
        if (
            limit is None
            and size <= _SHORT
            and _may_read(start, values.nbytes, addresses[item], count * source.itemsize)
        ):
            # Reading a value that is then not used is cheaper than a branch that cannot be predicted.
            for at in range(size):
                value = convert(values[at], out)
                target[at] = value if np.uint64(first + at) < np.uint64(count) else pad
            continue
        low, high = min(max(-first, 0), size), min(max(count - first, 0), size)
        own, places, rest = values[low:high], target[low:high], target[high:]
        for at in range(low):
            target[at] = pad
        for at in range(len(own)):
            places[at] = convert(own[at], out)
            if limit is not None:
                overflowed |= (abs(own[at]) >= limit) & (abs(own[at]) < np.float32(np.inf))
        for at in range(len(rest)):
            rest[at] = pad
    for end in range(len(ends) - 1):
        for item in range(len(addresses)):
            place, size, first = _geometry(item, width, shift, step, starts, spans)
            at = end - before - first + (0 if end < before else lengths[item] * step)
            if 0 <= at < size:
                cells[np.uint64(place + at)] = ends[end]
    if spans is None:  # The rows that are left are filler.
        filler = cells[len(addresses) * width :]
        for at in range(len(filler)):
            filler[at] = pad
    return overflowed


@inline
def _first_step(item: int, shift: int, starts: _Maybe) -> int:
    return shift if starts is None else shift + starts[item]


@inline
def _geometry(item: int, width: int, shift: int, step: int, starts: _Maybe, spans: _Maybe) -> tuple[int, int, int]:
    """Where an item goes in the batch, its size there, and which value of its row comes first."""
    first = _first_step(item, shift, starts) * step
    if spans is None:
        return item * width, width, first
    return spans[item, 0], spans[item, 1] - spans[item, 0], first


@inline
def _may_read(start: int, size: int, row_start: int, row_size: int) -> bool:
    """Whether some bytes lie in the same pages of memory as a row does."""
    starts_inside = start >> _PAGE_BITS >= row_start >> _PAGE_BITS
    ends_inside = (start + size - 1) >> _PAGE_BITS <= (row_start + row_size - 1) >> _PAGE_BITS
    return (row_size > 0) & starts_inside & ends_inside


@kernel
def copy_rows(
    addresses: np.ndarray, lengths: np.ndarray, starts: np.ndarray | None, shift: int, step_bytes: int, out: np.ndarray
) -> None:
    """The same at the speed of memory, for rows that keep their type and are padded with 0. `out` is (B, bytes)."""
    last = len(addresses) - 1
    for item in range(len(addresses)):
        following, later = min(item + 1, last), min(item + _ROWS_AHEAD, last)
        skipped = _first_step(item, shift, starts) * step_bytes
        source = addresses[item] + skipped
        target = np.int64(out.ctypes.data) + item * out.shape[1]
        size = min(max(lengths[item] * step_bytes - skipped, 0), out.shape[1])
        if size < 256:
            copy_bytes(target, source, size)
        else:  # For rows of some kilobytes this beats memcpy, whose string moves start slowly.
            following_source = addresses[following] + _first_step(following, shift, starts) * step_bytes
            later_source = addresses[later] + _first_step(later, shift, starts) * step_bytes
            prefetch(later_source)
            prefetch(later_source + size - 1)
            unaligned = -target & 63
            copy_lines(target, source, 1, False)
            if out.size < _CACHED_BYTES:
                for at in range(unaligned, size - 63, 64):
                    prefetch(following_source + at)
                    copy_lines(target + at, source + at, 1, False)
            else:
                copy_lines(target + unaligned, source + unaligned, (size - unaligned) >> 6, True)
            copy_lines(target + size - 64, source + size - 64, 1, False)
        rest = out[item, size:]
        for at in range(len(rest)):
            rest[at] = 0
    out[len(addresses) :] = 0
