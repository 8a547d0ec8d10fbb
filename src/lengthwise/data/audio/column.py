"""The column whose rows are pieces of recordings, held as bytes or left in their files."""

import os
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from lengthwise.base.cached import cached_property
from lengthwise.base.checks import brief
from lengthwise.base.jit import copy_bytes, kernel
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio import mp3
from lengthwise.data.audio import pieces as decoding
from lengthwise.data.audio.pieces import PIECE
from lengthwise.data.column import EXCERPT_BYTES, Column, Computed, Origin, ReadStored

# `bytes` is empty if the recording is at `path`, or if another row with the same `recording` holds it.
ENCODED = pa.struct(
    [("bytes", pa.large_binary()), ("path", pa.large_binary())]
    + [(name, pa.from_numpy_dtype(PIECE[name])) for name in PIECE.names or ()]
)
_SIZES = np.array([PIECE[name].itemsize for name in PIECE.names or ()])
SAMPLES = pa.large_list(pa.float32())


def encoded_rows(pieces: np.ndarray, recordings: list[np.ndarray | bytes], paths: list[bytes]) -> pa.Array:
    def binaries(values: list[np.ndarray | bytes] | list[bytes]) -> pa.Array:
        return arrays.binaries(b"".join(values), arrays.starts_of(list(map(len, values))), pa.large_binary())

    numbers = [arrays.from_numpy(pieces[name]) for name in PIECE.names or ()]
    return pa.StructArray.from_arrays([binaries(recordings), binaries(paths), *numbers], fields=list(ENCODED))


def shared_marks(stored: pa.Array) -> np.ndarray:
    """For each row, the mark of the recording that it holds for other rows too, or 0."""
    holds_bytes = np.diff(arrays.offsets_of(stored.field("bytes"))) > 0
    return np.where(holds_bytes, arrays.to_numpy(stored.field("recording")), 0)


def decodable(column: Column) -> Column:
    """A column as users see it, from the form in which it is stored."""
    return EncodedAudio(column) if column.type == ENCODED else column


class EncodedAudio(Computed):
    """`elsewhere` gives the recording with some mark, where these are only some rows of a store."""

    is_encoded = True

    def __init__(self, stored: Column, elsewhere: Callable[[int], np.ndarray] | None = None) -> None:
        super().__init__(SAMPLES, stored.stated)
        assert isinstance(stored, ArrowColumn)
        self._stored, self._elsewhere = stored, elsewhere
        self._rate = stored.stated.rate or 0

    def __len__(self) -> int:
        return len(self._stored)

    def origin(self) -> Origin | None:
        return self._stored.origin()

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        if self.origin() is None:
            return super().within(rows, read)
        return read(self._stored, rows).with_field(self.stated)

    @cached_property
    def _chunks(self) -> list[_Chunk]:
        return [_Chunk(chunk) for chunk in self._stored.data.chunks]

    @cached_property
    def _firsts(self) -> np.ndarray:
        return arrays.starts_of([len(chunk.offsets) - 1 for chunk in self._chunks])

    @cached_property
    def _addresses(self) -> np.ndarray:
        return np.array([[each.ctypes.data for each in chunk.numbers.values()] for chunk in self._chunks])

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        lengths = np.concatenate([np.empty(0, np.int32), *(chunk.numbers["length"] for chunk in self._chunks)])
        if lengths.min(initial=0) < 0 or any(chunk.numbers["frames"].min(initial=0) < 0 for chunk in self._chunks):
            raise ValueError("The stored audio is damaged: a length is negative. Check the store with `verify`.")
        return lengths

    @cached_property
    def _holders(self) -> tuple[np.ndarray, np.ndarray]:
        """The marks of the shared recordings, sorted, and the row that holds each."""
        rows = [
            np.flatnonzero((chunk.numbers["recording"] != 0) & (np.diff(chunk.offsets) > 0)) for chunk in self._chunks
        ]
        marks = np.concatenate([chunk.numbers["recording"][some] for chunk, some in zip(self._chunks, rows)])
        order = np.argsort(marks)
        return marks[order], np.concatenate([some + first for some, first in zip(rows, self._firsts)])[order]

    def _places(self, rows: np.ndarray) -> list[tuple[_Chunk, int]]:
        numbers = self._firsts.searchsorted(rows, "right") - 1
        return [
            (self._chunks[number], at) for number, at in zip(numbers.tolist(), (rows - self._firsts[numbers]).tolist())
        ]

    def _pieces(self, rows: np.ndarray) -> np.ndarray:
        pieces = np.empty(len(rows), PIECE)
        numbers = self._firsts.searchsorted(rows, "right") - 1
        _gather_records(self._addresses, _SIZES, numbers, rows - self._firsts[numbers], pieces.ctypes.data)
        return pieces

    def _held(self, chunk: _Chunk, at: int) -> np.ndarray:
        """The bytes of a row's recording, which are none if it is left in its file."""
        data = chunk.recording(at)
        if len(data) or chunk.path(at):
            return data
        marks, holders = self._holders
        place = marks.searchsorted(chunk.numbers["recording"][at])
        if place == len(marks) or marks[place] != chunk.numbers["recording"][at]:
            if self._elsewhere is not None:
                return self._elsewhere(int(chunk.numbers["recording"][at]))
            raise ValueError("No row holds the recording of this segment. Open the whole store, with `load`.")
        ((chunk, at),) = self._places(holders[place : place + 1])
        return chunk.recording(at)

    def _recording(self, chunk: _Chunk, at: int) -> np.ndarray:
        data = self._held(chunk, at)
        if len(data):
            return data
        path = os.fsdecode(chunk.path(at))
        offset, size, mark = (int(chunk.numbers[name][at]) for name in ("offset", "size", "recording"))
        way_out = "Restore it, or read the corpus again. With store='encoded', a store does not depend on its files."
        if not os.path.isfile(path):
            raise FileNotFoundError(f"The audio file {brief(path, 400)} is gone. {way_out}")
        data = decoding.bytes_in(path, offset, size if offset else None)
        if decoding.mark_of(data, path) != mark:
            raise ValueError(f"The audio file {brief(path, 400)} has changed since it was read. {way_out}")
        return data

    def arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        return self._samples(rows, self._pieces(rows), [self._recording(*place) for place in self._places(rows)])

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        pieces = self._pieces(rows)
        if ((pieces["rate"] != self._rate) | (pieces["codec"] == decoding.FFMPEG)).any():
            return super().stretches(rows, starts, counts)
        recordings = [self._recording(*place) for place in self._places(rows)]
        for piece, data, start in zip(pieces, recordings, starts.tolist()):
            is_from_start = (
                piece["codec"] in (decoding.MP3, decoding.MP3_WITHOUT_LENGTH) and piece["anchor"] <= piece["head"]
            )
            decoding.move_start(piece, start, mp3.frames_of(data) if is_from_start else None)
        pieces["frames"] = pieces["length"] = counts
        return self._samples(rows, pieces, recordings)

    def _samples(self, rows: np.ndarray, pieces: np.ndarray, recordings: list[np.ndarray]) -> list[np.ndarray]:
        sounds, answers = decoding.decoded(pieces, recordings)
        if (short := answers["decoded"] != pieces["frames"]).any():
            raise ValueError(f"The audio of row {rows[short.argmax()]} is damaged. Check the store with `verify`.")
        forms = zip(sounds, pieces["rate"].tolist(), pieces["length"].tolist())
        return [decoding.resampled(sound, rate, self._rate, length) for sound, rate, length in forms]

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        """Files begin alike, so these are from the middle. Segments of one file differ in where they start."""
        recordings = [self._recording(*place) for place in self._places(rows)]
        middles = [data[len(data) // 2 :][:EXCERPT_BYTES].tobytes() for data in recordings]
        starts = self._pieces(rows)[["anchor", "skip", "channel"]].tolist()
        return [str(start).encode() + middle for start, middle in zip(starts, middles)]

    def encoded(self, rows: np.ndarray, held: set[int]) -> pa.Array:
        pieces, places = self._pieces(rows), self._places(rows)
        recordings: list[np.ndarray | bytes] = []
        for mark, place in zip(pieces["recording"].tolist(), places):
            recordings.append(b"" if mark in held else self._held(*place))
            if mark and len(recordings[-1]):
                held.add(mark)
        return encoded_rows(pieces, recordings, [chunk.path(at) for chunk, at in places])


def with_recordings(stored: Column, held: set[int]) -> pa.Array:
    """The same rows without paths: each recording that is not in `held` yet is read into its first row."""
    column = EncodedAudio(stored)
    rows = np.arange(len(column))
    pieces = column._pieces(rows)
    if not pieces["recording"].any():
        return arrays.whole_array(stored.arrow())
    recordings: list[np.ndarray | bytes] = []
    for mark, place in zip(pieces["recording"].tolist(), column._places(rows)):
        recordings.append(b"" if mark in held else column._recording(*place))
        held.update([mark] if mark else [])
    return encoded_rows(pieces, recordings, [b""] * len(rows))


class _Chunk:
    def __init__(self, rows: pa.StructArray) -> None:
        self._data, self.offsets = arrays.bytes_of(rows.field("bytes"))
        self._paths, self._path_offsets = arrays.bytes_of(rows.field("path"))
        self.numbers = {name: arrays.to_numpy(rows.field(name)) for name in PIECE.names or ()}

    def recording(self, at: int) -> np.ndarray:
        return self._data[self.offsets[at] : self.offsets[at + 1]]

    def path(self, at: int) -> bytes:
        return self._paths[self._path_offsets[at] : self._path_offsets[at + 1]].tobytes()


@kernel
def _gather_records(addresses: np.ndarray, sizes: np.ndarray, chunks: np.ndarray, rows: np.ndarray, out: int) -> None:
    """From the mapped columns at `addresses` (chunks, fields), one packed record for each row."""
    for at in range(len(rows)):
        for field in range(len(sizes)):
            copy_bytes(out, addresses[chunks[at], field] + rows[at] * sizes[field], sizes[field])
            out += sizes[field]
