"""A shard's outline: what planning needs of its rows, in a small file beside it."""

import base64
import zlib

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import ENCODED, shared_marks
from lengthwise.data.field import Field
from lengthwise.data.names import translated
from lengthwise.data.store.blocks import BLOCK
from lengthwise.data.vocab import IGNORE

# A column of an outline is named by one of these, and then by the shard's column.
LENGTHS = "lengths:"
VALUES = "values:"
TARGETS = "targets:"  # Labels, with 0 for each that is not -100.
MARKS = "marks:"  # Those of the shared recordings, in the rows that hold them.

COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_BATCH_BYTES = 64 << 10  # Reading any row unpacks so much.
_SMALL_SHARE = 0.03  # Of a shard, for the columns that are repeated only because that costs little.


def outline_of(table: pa.RecordBatch, fields: dict[str, Field], blocks: np.ndarray) -> pa.Buffer:
    columns = translated({name: ArrowColumn(table[name], field) for name, field in fields.items()})
    labels = {name for column in columns.values() for name in column.field.targets}
    room = _SMALL_SHARE * table.nbytes
    kept = {}
    for name in sorted(columns, key=lambda name: table[name].nbytes):
        column, data = columns[name], table[name]
        room -= data.nbytes
        if data.type == ENCODED:
            kept[LENGTHS + name] = data.field("length")
            kept[MARKS + name] = arrays.from_numpy(shared_marks(data))
            continue
        if column.is_sequence:
            lengths = column.lengths
            kept[LENGTHS + name] = arrays.from_numpy(lengths.astype(np.min_scalar_type(lengths.max(initial=0))))
        if room < 0 and name in labels and column.field.kind == "tags" and column.holds_ids:
            steps, offsets = arrays.steps_of(data)
            kept[TARGETS + name] = arrays.sequences((arrays.to_numpy(steps) == IGNORE) * np.int8(IGNORE), offsets)
        elif room >= 0 or column.field.kind in ("class", "mask", "tags"):
            kept[VALUES + name] = data
    size = sum(each.nbytes for each in kept.values())
    batch_rows = max(len(table) * _BATCH_BYTES // max(size, 1), 1)
    outline = pa.table(
        kept, metadata={"blocks": base64.b64encode(zlib.compress(blocks.tobytes(), 1)), "batch_rows": str(batch_rows)}
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, outline.schema, options=COMPRESSED) as writer:
        writer.write_table(outline, batch_rows)
    return sink.getvalue()


class Outline:
    """Any thread may read from it."""

    def __init__(self, data: pa.Buffer, rows: int) -> None:
        self._data = data
        self._schema = pa.ipc.open_file(data).schema
        self._firsts = np.append(np.arange(0, rows, int(self._schema.metadata[b"batch_rows"])), rows)

    @property
    def blocks(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(base64.b64decode(self._schema.metadata[b"blocks"])), BLOCK)

    def _reader(self, key: str) -> pa.ipc.RecordBatchFileReader:
        place = self._schema.get_field_index(key)
        if place < 0:
            raise KeyError(key)
        return pa.ipc.open_file(self._data, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=[place]))

    def lengths(self, column: str) -> np.ndarray:
        """Those of all rows."""
        return arrays.to_numpy(arrays.whole_array(self._reader(LENGTHS + column).read_all().column(0)))

    def take(self, key: str, rows: np.ndarray) -> pa.Array:
        """One or more rows of a column. It raises KeyError if this outline lacks that."""
        reader = self._reader(key)

        def take_from(batch: int, some: np.ndarray) -> pa.Array:
            found = reader.get_batch(batch).column(0)
            found.validate(full=True)  # Kernels trust offsets.
            return found.take(arrays.from_numpy(some))

        return arrays.take(self._firsts, rows, take_from)
