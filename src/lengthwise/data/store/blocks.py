"""Blocks: the stretches of a shard that can be fetched and checked alone. And the groups that they are dealt into."""

import math

import numpy as np
import pyarrow as pa

from lengthwise.base.shuffle import GOLDEN
from lengthwise.data import arrays
from lengthwise.data.audio.column import ENCODED

# A block is one record batch. With the offset 0, it is a whole shard instead, which the manifest's checksum covers.
BLOCK = np.dtype([("shard", "<i4"), ("rows", "<i8"), ("offset", "<i8"), ("bytes", "<i8"), ("crc", "<u4")])

EXTENT_BYTES = 8 << 20  # The most that is read from one place of a store at a time, unless a row is larger.
GROUP_BYTES = 1 << 30
_GROUP_ROWS = 1 << 17  # This bounds the time and the memory that planning a group takes.
_LEAST_GROUPS = 40  # So that each of a few machines reads little beyond its share.
_EXTENTS_A_GROUP = 32  # So that a group of a sorted store has some of each part of it.
_BLOCK_ROWS = _GROUP_ROWS // _EXTENTS_A_GROUP
_LEAST_BLOCK_BYTES = 32 << 10
_CUTS_A_BLOCK = 16  # The places that are considered for its end.


def block_bytes(store_bytes: int, shard_bytes: int) -> int:
    """The size of a shard's blocks, if the store has so many bytes up to its end. It may end there."""
    least = min(_LEAST_BLOCK_BYTES, max(shard_bytes // 8, 2048))
    return min(max(store_bytes // (_LEAST_GROUPS * _EXTENTS_A_GROUP), least), EXTENT_BYTES)


def block_edges(table: pa.RecordBatch, size: int) -> np.ndarray:
    """The first row of each block of about `size` bytes, and last the number of rows."""
    expected = max(table.nbytes // size, len(table) // _BLOCK_ROWS, 1)
    cuts = np.arange(0, len(table), max(len(table) // (expected * _CUTS_A_BLOCK), 1))
    for column in table.columns:
        if column.type == ENCODED:  # Segments stay with the row that holds their recording.
            has_own = np.diff(arrays.offsets_of(column.field("bytes")) + arrays.offsets_of(column.field("path"))) > 0
            cuts = np.flatnonzero(has_own)
    cuts = np.union1d(cuts, [0, len(table)])
    sizes = sum(np.diff(_bytes_before(column, cuts)) for column in table.columns)
    fills = np.maximum(sizes / size, np.diff(cuts) / _BLOCK_ROWS)
    blocks_before = (np.cumsum(fills) - fills).astype(np.int64)
    return np.append(cuts[np.flatnonzero(np.diff(blocks_before, prepend=-1))], len(table))


def _bytes_before(column: pa.Array, rows: np.ndarray) -> np.ndarray:
    """About how much of a column lies before each of some rows."""
    sized = column.field("bytes") if column.type == ENCODED else column
    offsets = None
    if pa.types.is_large_list(sized.type) or sized.type in (pa.large_string(), pa.large_binary()):
        offsets = arrays.offsets_of(sized)
    if offsets is None or not offsets[-1]:
        return rows * (column.nbytes / max(len(column), 1))
    return rows * 8 + offsets[rows] * ((column.nbytes - 8 * len(column)) / offsets[-1])


def group_count(blocks: np.ndarray) -> int:
    """The usual number of groups. It depends on the data alone, so that an order is the same on any machines."""
    least = min(_LEAST_GROUPS, max(len(blocks) // 4, 16))
    needed = math.ceil(max(blocks["rows"].sum() / _GROUP_ROWS, blocks["bytes"].sum() / GROUP_BYTES))
    return min(max(least, needed), len(blocks))


def dealt(blocks: np.ndarray, groups: int, size: int = EXTENT_BYTES) -> np.ndarray:
    """The group of each block. Neighbours make up extents of up to `size` bytes, which are dealt like cards."""
    size = max(min(size, int(blocks["bytes"].sum()) // (groups * _EXTENTS_A_GROUP)), 1)
    places = arrays.starts_of(blocks["bytes"])[:-1] // size
    extents = np.cumsum(np.diff(places, prepend=places[0]) > 0)
    # Each round starts at another group, or a rhythm in the store could give a group the same kind of rows each time.
    first_groups = (extents // groups * GOLDEN % 1 * groups).astype(np.int64)
    return (extents + first_groups) % groups
