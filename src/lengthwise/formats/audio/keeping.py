"""Turn clips into a column: of their own bytes, of their paths, of samples or of features."""

import os
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio import pieces
from lengthwise.data.audio.column import ENCODED, encoded_rows, with_recordings
from lengthwise.data.audio.pieces import PIECE
from lengthwise.data.field import Field
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows
from lengthwise.formats.audio.clip import Clip
from lengthwise.formats.audio.recording import Decoded, decode
from lengthwise.formats.faults import Faults, OnError
from lengthwise.signal.logmel import LogMel

Store = Literal["encoded", "paths", "samples"]
_FLOAT32 = np.dtype(np.float32)


class Task(NamedTuple):
    clips: list[Clip]
    stamps: list[object]
    others: Rows


@dataclass(frozen=True)
class Keep:
    store: Store
    rate: int
    resample: bool
    features: LogMel | None = None
    channel: int | None = None
    dtype: np.dtype = _FLOAT32
    on_error: OnError = "raise"
    seconds: tuple[float, float] = 0, np.inf  # The shortest and the longest clip to keep.

    def __call__(self, task: Task) -> Rows:
        faults = Faults(self.on_error, "clips")
        column, kept = self.column(task.clips, faults)
        columns = {"audio": column}
        for name, other in task.others.by_name.items():
            data = other.take(np.array(kept, np.int64)) if len(kept) < len(task.clips) else other.arrow()
            columns[name] = ArrowColumn(data, other.stated)
        return Rows(columns, Notes().update(task.others.notes, faults))

    def column(self, clips: list[Clip], faults: Faults) -> tuple[ArrowColumn, list[int]]:
        """It also gives the places of the clips that it has."""
        kept, found = [], []
        results = decode(clips, self.channel, self.rate if self.resample else None)
        for number, (clip, decoded) in enumerate(zip(clips, results)):
            if isinstance(decoded, Exception):
                faults.add(decoded)
                continue
            if self.features and not self.features.frames(int(decoded.piece["length"])):
                faults.add(f"{clip.where}: it is too short to give one frame.")
                continue
            rate = int(decoded.piece["rate"])
            if not self.resample and rate != self.rate:
                raise ValueError(
                    f"{clip.path} is at {rate} Hz, and the first file at {self.rate} Hz. Pass sample_rate "
                    "(--sample-rate) to bring all to one rate."
                )
            seconds = len(decoded.samples) / rate
            if not self.seconds[0] <= seconds <= self.seconds[1]:
                faults.left_out[
                    "clips below min_seconds" if seconds < self.seconds[0] else "clips above max_seconds"
                ] += 1
                continue
            kept.append(number)
            found.append(self._values(decoded) if self.store == "samples" else self._stored(clip, decoded))
        data = self._sequences(found, clips) if self.store == "samples" else _encoded(found)
        settings = {"features": asdict(self.features)} if self.features else {}
        return ArrowColumn(data, Field("audio", rate=self.rate or None, settings=settings)), kept

    def _values(self, decoded: Decoded) -> np.ndarray:
        sound = pieces.resampled(decoded.samples, int(decoded.piece["rate"]), self.rate, int(decoded.piece["length"]))
        return self.features(sound) if self.features else sound

    def _sequences(self, sounds: list, clips: list[Clip]) -> pa.Array:
        values = np.concatenate(sounds or [np.empty((0, self.features.n_mels) if self.features else (0,))])
        if self.dtype == np.float16 and np.abs(values).max(initial=0) > 65504:
            raise ValueError(f"{clips[0].where} or a clip after it has values beyond float16. Use float32.")
        return arrays.sequences(values.astype(self.dtype, copy=False), arrays.starts_of(list(map(len, sounds))))

    def _stored(self, clip: Clip, decoded: Decoded) -> tuple[np.ndarray, np.ndarray | bytes, bytes]:
        """A shared recording is named by its path for now, since no task knows which row will be its first."""
        if self.store == "encoded" and not clip.is_shared:
            return decoded.piece, decoded.recording, b""
        if clip.data is not None:
            raise ValueError(
                f"{clip.where} is in a table or a compressed archive, so store='paths' cannot find it again."
            )
        path = os.path.abspath(clip.path)
        decoded.piece["recording"] = pieces.mark_of(decoded.recording, path)
        return decoded.piece, b"", os.fsencode(path)


def _encoded(found: list) -> pa.Array:
    return encoded_rows(np.array([each[0] for each in found], PIECE), *([each[at] for each in found] for at in (1, 2)))


def with_shared_recordings(held: set[int], rows: Rows) -> Rows:
    """Give each shared recording to the first row that is cut from it. Pieces must come in order."""
    column = rows.by_name.get("audio")
    if column is not None and column.type == ENCODED:
        rows.by_name["audio"] = ArrowColumn(with_recordings(column, held), column.stated)
    return rows


def first_rate(clips: list[Clip]) -> int:
    for clip in clips:
        (found,) = decode([clip._replace(start=0, end=100, in_samples=True, channel=None)], None, None)
        if not isinstance(found, Exception):
            return int(found.piece["rate"])
    return 0  # Every clip is bad, and the first task will say why.
