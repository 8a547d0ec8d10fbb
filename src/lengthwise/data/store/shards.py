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

Parts = list[pa.Buffer | bytes]  # The content of a file.
MAGIC_BYTES = 8  # These come before the schema.
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class _Sink(Parts):
    """A file that only notes the buffers that are written to it."""

    closed = False
    write = list.append


def encoded(table: pa.RecordBatch, number: int, block_bytes: int | None) -> tuple[Parts, np.ndarray]:
    """The content of a shard, and its blocks. With no `block_bytes`, it is one block."""
    # A record batch cannot be read without the dictionaries that come before it.
    has_dictionary = any("dictionary<" in str(type) for type in table.schema.types)
    parts, blocks = _Sink(), []
    if block_bytes is None or has_dictionary or not len(table):
        with pa.ipc.new_file(parts, table.schema) as writer:
            writer.write_batch(table)
        return parts, np.array([(number, len(table), 0, sum(map(len, parts)), 0)], BLOCK)
    with pa.ipc.new_file(parts, table.schema) as writer:
        offset = MAGIC_BYTES + table.schema.serialize().size
        for start, stop in pairwise(block_edges(table, block_bytes).tolist()):
            written = len(parts)
            writer.write_batch(table.slice(start, stop - start))
            skipped = 0 if start else offset  # The head of the file is written with the first batch.
            size, crc = _size_and_crc(parts[written:], skipped)
            blocks.append((number, stop - start, offset, size, crc))
            offset += size
    return parts, np.array(blocks, BLOCK)


def _size_and_crc(parts: Parts, skipped: int) -> tuple[int, int]:
    size = crc = 0
    for part in parts:
        if skipped > 0:
            skipped -= len(part)
        else:
            size += len(part)
            crc = zlib.crc32(part, crc)
    return size, crc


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
