"""Cut a TFRecord file, plain or compressed, into blocks of whole records."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.formats import files, kinds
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


def _codec_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(framing.HEADER)
    # A plain file may start with the magic bytes of either kind, so its CRC is asked first.
    verdict = framing.find_records(np.frombuffer(head, np.uint8), 0, limits.RECORD_BYTES, np.empty((1, 2), np.int64))[2]
    is_zlib = len(head) > 2 and head[0] & 0x8F == 8 and not int.from_bytes(head[:2]) % 31
    is_plain = len(head) == framing.HEADER and verdict != framing.BAD_LENGTH
    return "gzip" if not is_plain and (is_zlib or head.startswith(b"\x1f\x8b\x08")) else ""  # pyarrow's takes both.


def blocks_of(path: Path, chunk: int | None = None) -> Iterator[Records]:
    """Raises where the framing breaks, since nothing after that can be found."""
    with files.unpacked(path, _codec_of(path)) as file:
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
                is_foreign = not offset and "tfrecord" not in files.suffix(path)
                raise ValueError((is_foreign and kinds.foreign(path)) or f"{path}, offset {offset}: {_FAULTS[verdict]}")
    if len(held):
        raise ValueError(f"{path}, offset {offset}: the file ends inside a record. Copy it again.")
