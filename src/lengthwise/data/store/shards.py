"""A shard's bytes: made from columns, and read back without trusting them."""

import hashlib
import zlib
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.data.store.blocks import BLOCK, block_edges
from lengthwise.data.store.manifest import File

MAGIC_BYTES = 8  # These come before the schema.
_MOST_OVERHEAD = 128  # Bytes that the format adds to a buffer.
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def encoded(table: pa.RecordBatch, number: int, block_bytes: int | None) -> tuple[pa.Buffer, list[tuple[int, ...]]]:
    """The content of a shard, and the first four fields of each of its blocks. With no `block_bytes`, it is one."""
    # A record batch cannot be read without the dictionaries that come before it.
    has_dictionary = any("dictionary<" in str(type) for type in table.schema.types)
    is_whole = block_bytes is None or has_dictionary or not len(table)
    edges = [0, len(table)] if block_bytes is None or is_whole else block_edges(table, block_bytes).tolist()
    head = MAGIC_BYTES + table.schema.serialize().size
    # Each block adds its own head, and pads each of its buffers.
    buffers = sum(len(column.buffers()) for column in table.columns)
    data = pa.allocate_buffer(table.get_total_buffer_size() + 2 * head + len(edges) * (buffers + 4) * _MOST_OVERHEAD)
    sink, offsets = pa.FixedSizeBufferWriter(data), [head]
    with pa.ipc.new_file(sink, table.schema) as writer:
        for start, stop in pairwise(edges):
            writer.write_batch(table.slice(start, stop - start))
            offsets.append(sink.tell())
    if is_whole:
        return data.slice(0, sink.tell()), [(number, len(table), 0, sink.tell())]
    spans = zip(pairwise(edges), pairwise(offsets))
    return data.slice(0, sink.tell()), [(number, stop - start, at, end - at) for (start, stop), (at, end) in spans]


def with_crcs(data: pa.Buffer, blocks: list[tuple[int, ...]]) -> np.ndarray:
    view = memoryview(data)
    crcs = (zlib.crc32(view[offset : offset + size]) if offset else 0 for _, _, offset, size in blocks)
    return np.array([(*block, crc) for block, crc in zip(blocks, crcs)], BLOCK)


def sha256_of(parts: Iterable[pa.Buffer | bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


class Span(NamedTuple):
    """Bytes of a store that are fetched in one request: a whole file, or some blocks in a row."""

    file: File
    blocks: np.ndarray | None = None

    @property
    def offset(self) -> int:
        return 0 if self.blocks is None else int(self.blocks["offset"][0])

    @property
    def size(self) -> int:
        return self.file.bytes if self.blocks is None else int(self.blocks["bytes"].sum())

    def _each_block(self, data: pa.Buffer) -> list[pa.Buffer]:
        assert self.blocks is not None
        starts = (self.blocks["offset"] - self.offset).tolist()
        return [data.slice(start, size) for start, size in zip(starts, self.blocks["bytes"].tolist())]

    def matches(self, data: pa.Buffer) -> bool:
        """Whether these bytes have the checksums that they were stored with."""
        if len(data) != self.size:
            return False
        if self.blocks is None:
            return sha256_of([data]) == self.file.sha256
        return list(map(zlib.crc32, self._each_block(data))) == self.blocks["crc"].tolist()

    def table(self, data: pa.Buffer, schema: pa.Schema | None, where: object) -> pa.Table:
        """The rows in these bytes of a shard. This reads and checks all offsets, since kernels trust them."""
        try:
            if self.blocks is None:
                table = pa.ipc.open_file(data, options=_ON_THIS_THREAD).read_all()
            else:
                table = pa.Table.from_batches(
                    [pa.ipc.read_record_batch(each, schema) for each in self._each_block(data)]
                )
            table.validate()
            for column in table.columns:
                if column.type != pa.large_string():
                    column.validate(full=True)
                    continue
                for chunk in column.chunks:  # As bytes, strings have their offsets checked and their contents unread.
                    chunk.view(pa.large_binary()).validate(full=True)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise damaged(f"{where}/{self.file.file}", error) from None
        return table


def damaged(path: object, cause: object) -> ValueError:
    return ValueError(f"{path} is damaged: {cause}. Copy the store again, or prepare it again.")
