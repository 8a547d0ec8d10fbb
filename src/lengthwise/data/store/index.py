"""A store's index: where its blocks lie, and a histogram of the lengths in each group of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.store.blocks import BLOCK, dealt, group_count
from lengthwise.data.store.manifest import Shard
from lengthwise.data.store.outline import COMPRESSED, Outline

_ROWS_AT_ONCE = 1 << 15
_BINS = 1024  # 32 for each doubling of the length, so the rows in a bin are within 3% of each other.


@dataclass(frozen=True)
class Histogram:
    """Each entry is a bin of one group. Rows are binned by the sum of their lengths in all columns."""

    groups: np.ndarray
    rows: np.ndarray
    longest: dict[str, np.ndarray]  # For each column of sequences, and so is the next.
    steps: dict[str, np.ndarray]  # Of all the rows together.


class Index:
    """The file is an Arrow table of one row, whose columns are arrays of different sizes."""

    def __init__(self, data: pa.Buffer) -> None:
        self._data = data
        self._names = pa.ipc.open_file(data).schema.names
        self.groups = self._array("block group")
        self.blocks = np.empty(len(self.groups), BLOCK)
        for name in BLOCK.names or ():
            self.blocks[name] = self._array(f"block {name}")

    def _array(self, name: str) -> np.ndarray:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[self._names.index(name)])
        return arrays.to_numpy(pa.ipc.open_file(self._data, options=options).get_batch(0).column(0).values)

    def histogram(self) -> Histogram:
        columns = [name.removeprefix("bin longest ") for name in self._names if name.startswith("bin longest ")]
        longest, steps = (
            {name: self._array(f"bin {what} {name}") for name in columns} for what in ("longest", "steps")
        )
        return Histogram(self._array("bin group"), self._array("bin rows"), longest, steps)


def whole_shards(shards: list[Shard]) -> np.ndarray:
    """The blocks of a store that has no index."""
    return np.array([(number, shard.rows, 0, shard.bytes, 0) for number, shard in enumerate(shards)], BLOCK)


def index_of(outlines: Callable[[], Iterable[Outline]], sequences: list[str]) -> pa.Buffer:
    """`outlines` gives those of all shards. They are gone through twice, so that only a few are held at a time."""
    by_shard = [outline.blocks for outline in outlines()]
    blocks = np.concatenate(by_shard)
    count = group_count(blocks)
    groups = dealt(blocks, count)
    rows = np.zeros(count * _BINS, np.int64)
    longest, steps = ({name: np.zeros(count * _BINS, np.int64) for name in sequences} for _ in range(2))
    firsts = arrays.starts_of(list(map(len, by_shard)))
    for outline, own, first in zip(outlines(), by_shard, firsts):
        lengths = [outline.lengths(name) for name in sequences]
        edges = arrays.starts_of(own["rows"])
        # A few blocks at a time, so that their arrays stay in the processor's cache.
        for some in arrays.spans_of(own["rows"], len(own), _ROWS_AT_ONCE):
            places = np.repeat(groups[first:][some] * _BINS, own["rows"][some])
            parts = [each[edges[some.start] : edges[some.stop]].astype(np.int64) for each in lengths]
            places += _bin_of(sum(parts[1:], parts[0])) if parts else 0
            np.add.at(rows, places, 1)
            for name, each in zip(sequences, parts):
                np.maximum.at(longest[name], places, each)
                np.add.at(steps[name], places, each)
    used = np.flatnonzero(rows)
    content = {f"block {name}": blocks[name] for name in BLOCK.names or ()} | {"block group": groups}
    content |= {"bin group": (used // _BINS).astype(np.int32), "bin rows": rows[used]}
    for name in sequences:
        content |= {f"bin longest {name}": longest[name][used], f"bin steps {name}": steps[name][used]}
    table = pa.table({name: arrays.sequences(each, np.array([0, len(each)])) for name, each in content.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=COMPRESSED) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _bin_of(lengths: np.ndarray) -> np.ndarray:
    """It is the exponent and the first five bits of a float."""
    bits = (lengths + 1).astype(np.float32).view(np.int32)
    return np.minimum((bits >> 18) - (127 << 5), _BINS - 1)
