"""Cut a TFRecord file, plain or compressed, into blocks of whole records."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.formats import files
from lengthwise.formats.tfrecord import framing

_FAULTS = {
    framing.BAD_LENGTH: "the length's CRC is wrong. The file is damaged, or is no TFRecord.",
    framing.TOO_LONG: f"the record is over the limit of {limits.RECORD_BYTES >> 20} MiB.",
}
_CHUNK_BYTES = 8 << 20
_BLOCK_RECORDS = 16384


class Records(NamedTuple):
    path: str
    offset: int  # of `data` in the file, once unpacked
    data: np.ndarray
    spans: np.ndarray  # (records, 2)

    def where(self, record: int) -> str:
        return f"{self.path}, offset {self.offset + self.spans[record, 0] - framing.HEADER}"


class _Zlib:
    """Reads a ZLIB stream as `gzip.open` reads its own kind."""

    def __init__(self, raw: BinaryIO) -> None:
        self._raw, self._state = raw, zlib.decompressobj()

    def readinto(self, out: memoryview) -> int:
        while not self._state.eof:
            packed = self._state.unconsumed_tail or self._raw.read(1 << 20)
            if data := self._state.decompress(packed, len(out)):
                out[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("it ends too soon")
        if self._state.unused_data or self._raw.read(1):
            raise EOFError("other bytes follow its end")
        return 0


def _unpacker(path: Path) -> files.Unpacker:
    with path.open("rb") as file:
        head = file.read(framing.HEADER)
    # A plain file may start with the magic bytes of either kind, so its CRC is asked first.
    verdict = framing.find_records(np.frombuffer(head, np.uint8), 0, limits.RECORD_BYTES, np.empty((1, 2), np.int64))[2]
    if len(head) < framing.HEADER or verdict == framing.BAD_LENGTH:
        if head.startswith(b"\x1f\x8b\x08"):
            return gzip.open
        if len(head) > 2 and head[0] & 0x8F == 8 and not int.from_bytes(head[:2]) % 31:
            return _Zlib
    return lambda raw: raw


def blocks_of(path: Path, chunk: int | None = None) -> Iterator[Records]:
    """Raises where the framing breaks, since nothing after that can be found."""
    with closing(files.Unpacked(path, _unpacker(path))) as file:
        data, offset, needed = np.empty(0, np.uint8), 0, 0
        while True:
            # A record's stated length is believed only as far as the data has come.
            held = data
            more = max(chunk or _CHUNK_BYTES, min(needed - len(held), 3 * len(held)))
            data = np.empty(len(held) + more, np.uint8)
            data[: len(held)] = held
            if not (count := file.readinto(data[len(held) :].data)):
                break
            data, at, verdict = data[: len(held) + count], 0, framing.FULL
            data.flags.writeable = False
            while verdict == framing.FULL:
                spans = np.empty((_BLOCK_RECORDS, 2), np.int64)
                count, at, verdict, needed = framing.find_records(data, at, limits.RECORD_BYTES, spans)
                if count:
                    yield Records(str(path), offset, data, spans[:count])
            data, offset = data[at:], offset + at
            if verdict != framing.MORE:
                raise ValueError(f"{path}, offset {offset}: {_FAULTS[verdict]}")
    if len(held):
        raise ValueError(f"{path}, offset {offset}: the file ends inside a record. Copy it again.")
