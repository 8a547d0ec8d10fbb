"""Encode many protocol buffer messages at once, as bytes laid end to end with their offsets."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.jit import copy_bytes, inline, kernel
from lengthwise.data import arrays

Messages = tuple[np.ndarray, np.ndarray]


def tag(field: int) -> bytes:
    return bytes([field << 3 | 2])


def field(number: int, value: bytes) -> bytes:
    return nested((np.frombuffer(value, np.uint8), np.array([0, len(value)])), [tag(number)])[0].tobytes()


def varints(values: np.ndarray, offsets: np.ndarray) -> Messages:
    """The int64 values of each row, packed."""
    out, ends = np.empty(10 * len(values), np.uint8), np.zeros(len(offsets), np.int64)
    _varints(values.view(np.uint64), offsets, out, ends)
    return out, ends


def nested(messages: Messages, heads: list[bytes], skip_empty: bool = False) -> Messages:
    """Wrap each message once per head, the outermost first. A head is followed by the length of what it wraps.

    With `skip_empty`, an empty message goes without the innermost head.
    """
    data, offsets = messages
    joined = np.frombuffer(b"".join(heads), np.uint8)
    out = np.empty(offsets[-1] - offsets[0] + (len(offsets) - 1) * (len(joined) + 10 * len(heads)), np.uint8)
    ends = np.zeros(len(offsets), np.int64)
    _nest(np.int64(data.ctypes.data), offsets, joined, arrays.starts_of(list(map(len, heads))), skip_empty, out, ends)
    return out[: ends[-1]], ends


def side_by_side(parts: list[Messages]) -> Messages:
    """Message i of each part, joined."""
    if len(parts) == 1:
        return parts[0]
    columns = [arrays.binaries(data, offsets, pa.large_binary()) for data, offsets in parts]
    return arrays.bytes_of(pc.binary_join_element_wise(*columns, arrays.strings([""]).cast(pa.large_binary())[0]))


@inline
def _put(out: np.ndarray, at: int, value: np.uint64) -> int:
    while value > 127:
        out[np.uint64(at)] = value & np.uint64(127) | np.uint64(128)
        value >>= np.uint64(7)
        at += 1
    out[np.uint64(at)] = value
    return at + 1


@kernel
def _varints(values: np.ndarray, offsets: np.ndarray, out: np.ndarray, ends: np.ndarray) -> None:
    at = 0
    for row in range(len(offsets) - 1):
        for value in values[offsets[row] : offsets[row + 1]]:
            if value < 1 << 21:  # token ids take one to three bytes at random, so those go without a branch
                small, place = np.int64(value), np.uint64(at)
                second, third = small >= 1 << 7, small >= 1 << 14
                out[place] = small & 127 | second << 7
                out[place + np.uint64(1)] = small >> 7 & 127 | third << 7
                out[place + np.uint64(2)] = small >> 14
                at += 1 + int(second) + int(third)
            else:
                at = _put(out, at, value)
        ends[row + 1] = at


@kernel
def _nest(
    address: int,
    offsets: np.ndarray,
    heads: np.ndarray,
    edges: np.ndarray,
    skip_empty: bool,
    out: np.ndarray,
    ends: np.ndarray,
) -> None:
    at, sizes = 0, np.empty(len(edges), np.int64)
    for row in range(len(offsets) - 1):
        size = total = offsets[row + 1] - offsets[row]
        depth = len(edges) - 1 - (skip_empty and not size)
        for level in range(depth - 1, -1, -1):
            sizes[level] = rest = total
            total += edges[level + 1] - edges[level] + 1
            while rest > 127:
                total, rest = total + 1, rest >> 7
        for level in range(depth):
            for place in range(edges[level], edges[level + 1]):
                out[np.uint64(at)], at = heads[np.uint64(place)], at + 1
            at = _put(out, at, np.uint64(sizes[level]))
        copy_bytes(np.int64(out.ctypes.data) + at, address + offsets[row], size)
        ends[row + 1] = at = at + size
