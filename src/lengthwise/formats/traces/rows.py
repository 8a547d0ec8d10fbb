"""Turn some recordings into rows of aligned channels, with their labels."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.field import Field
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import Vocab
from lengthwise.formats import files
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.table.dialect import plain
from lengthwise.formats.traces import align, cambridge, uea
from lengthwise.formats.traces.recordings import Recording
from lengthwise.formats.traces.stream import Stream
from lengthwise.formats.traces.tables import Parsed, TableReader
from lengthwise.formats.vocabs import label_ids


class RecordingsTask(NamedTuple):
    recordings: list[Recording]
    small: list[str]  # those of their files that may be parsed together
    left_out: Counter[str]
    skipped: list[str]


class _Row(NamedTuple):
    values: np.ndarray
    fields: dict[str, Json]
    where: str


def _with_time(values: np.ndarray, times: np.ndarray | None, rate: float) -> np.ndarray:
    return np.column_stack([values, np.arange(len(values)) / rate if times is None else times - times[0]])


def _by_number(name: str) -> list[str | int]:
    """A sort key by which "ch2" comes before "ch10"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", plain(name))]


@dataclass(frozen=True)
class ReadRecordings:
    tables: TableReader
    channels: tuple[str, ...]
    chosen: bool  # by the user, so that other channels are no fault
    rate: float | None
    source_rate: float | None
    max_gap: float | None
    keep_time: bool
    classes: Vocab | None
    one_hot: bool
    on_error: OnError

    def settled(self, recordings: list[Recording]) -> "ReadRecordings":
        """With the channels and rate of the first good recording, of those that have the usual number of files."""
        usual = Counter(len(each.parts) for each in recordings).most_common(1)
        for recording in (each for each in recordings if len(each.parts) == usual[0][0]):
            try:
                streams = next(self._takes(recording, Counter(), None))[0]
                clocked = self.rate is None and streams and all(stream.times is not None for stream in streams)
                rate = align.own_rate(align.tracks_of(streams, None, Counter())) if clocked else None
            except (ValueError, OSError, StopIteration):
                continue  # the task that holds it will say why
            names = sorted((name for stream in streams for name in stream.names), key=_by_number)
            return replace(self, channels=self.channels or tuple(names), rate=self.rate or rate or self.source_rate)
        return self

    def _takes(
        self, recording: Recording, left_out: Counter[str], parsed: Parsed | None
    ) -> Iterator[tuple[list[Stream], dict[str, Json], str]]:
        """The streams, fields and place of a recording or, in a `.ts` file, of each line."""
        first = recording.parts[0][1]
        if files.suffix(first) == ".ts":
            for values, fields, where in uea.series_of(first, self.tables.options.encoding, left_out):
                yield [Stream(where, tuple(map(str, range(len(values)))), values)], fields, where
            return
        streams = []
        for sensor, path in recording.parts:
            binary = files.suffix(path) == ".out"
            found = cambridge.from_bytes(path) if binary else self.tables(path, left_out, parsed)
            prefix = f"{sensor}." if sensor else ""
            streams += [each._replace(names=tuple(prefix + name for name in each.names)) for each in found]
        yield streams, {}, first

    def _order(self, streams: list[Stream], where: str) -> list[int]:
        """The place of each of our channels among those of `streams`."""
        names = [name for stream in streams for name in stream.names]
        if tuple(names) == self.channels and len(set(names)) == len(names):
            return list(range(len(names)))
        exact = len(set(map(plain, names))) < len(names)  # such as "x" and "X"
        places = {name if exact else plain(name): at for at, name in enumerate(names)}
        order = [places.get(name if exact else plain(name), -1) for name in self.channels]
        if len(places) < len(names):
            raise ValueError(f"{where}: two channels have one name among {listed(names)}. Add {{sensor}} to `pattern`.")
        if -1 in order or (len(names) > len(order) and not self.chosen):
            raise ValueError(
                f"{where}: the recording has the channels {listed(names)}, where {listed(self.channels)} were "
                "expected. Choose those that all have with `channels` (--channel)."
            )
        return order

    def _aligned(
        self, streams: list[Stream], where: str, left_out: Counter[str]
    ) -> list[tuple[np.ndarray, np.ndarray | None]]:
        if self.source_rate:
            streams = [
                s._replace(times=np.arange(s.values.shape[1]) / self.source_rate) if s.times is None else s
                for s in streams
            ]
        if any(stream.times is None for stream in streams):
            if self.keep_time or len({(stream.values.shape[1], stream.times is None) for stream in streams}) > 1:
                raise ValueError(f"{where}: this needs a clock, and a file has none. Pass `time` or `source_rate`.")
            return [(np.concatenate([stream.values for stream in streams]).T, None)]
        tracks = align.tracks_of(streams, self.max_gap, left_out)
        if self.tables.rate is None:
            own = align.own_rate(tracks)
            if own and not (self.rate and align.is_near(own, self.rate)):
                raise ValueError(f"{where} is at {own:g} Hz, and the first recording at {self.rate}. Pass `rate`.")
            if all(stream.whole for stream in streams) and (rows := align.as_recorded(tracks)):
                return list(rows)
        return [(values, None) for values in align.resampled(where, tracks, self.rate or 1, left_out)]

    def _rows(self, recording: Recording, left_out: Counter[str], parsed: Parsed) -> Iterator[_Row]:
        for streams, fields, where in self._takes(recording, left_out, parsed):
            order = self._order(streams, where)
            for values, times in self._aligned(streams, where, left_out):
                values = values if order == list(range(values.shape[1])) else values[:, order]
                values = _with_time(values, times, self.rate or 1) if self.keep_time else values
                yield _Row(values, recording.fields | fields | {"file": recording.name}, where)

    def __call__(self, task: RecordingsTask) -> Rows:
        recordings, small, left_out, skipped = task
        faults, rows, parsed = Faults(self.on_error, "recordings"), [], self.tables.together(small)
        for recording in recordings:
            try:
                rows += list(self._rows(recording, faults.left_out, parsed))
            except (ValueError, OSError) as error:
                faults.add(error)
        return Rows(self._columns(rows) if rows else {}, left_out + faults.left_out, skipped + faults.skipped)

    def _columns(self, rows: list[_Row]) -> dict[str, ArrowColumn]:
        values = np.concatenate([row.values for row in rows]) if len(rows) > 1 else rows[0].values
        signal = arrays.sequences(
            np.ascontiguousarray(values, np.float32), arrays.starts_of([len(row.values) for row in rows])
        )
        channels = [*self.channels, "time"] if self.keep_time else list(self.channels)
        columns = {"signal": ArrowColumn(signal, Field("signal", rate=self.rate, settings={"channels": channels}))}
        if self.classes is not None:
            ids, _ = label_ids([row.fields.get("label") for row in rows], self.classes, lambda at: rows[at].where)
            labels = (ids[:, None] == np.arange(len(self.classes))).astype(np.float32) if self.one_hot else ids
            columns["label"] = ArrowColumn(arrays.from_numpy(labels), Field("class", vocab=self.classes))
        for name in dict.fromkeys(["file", *rows[0].fields]):
            found = [row.fields.get(name, "") for row in rows]
            if name not in columns:
                is_text = isinstance(found[0], str)
                columns[name] = ArrowColumn(
                    arrays.strings(found) if is_text else arrays.from_numpy(np.array(found, np.float32))
                )
        return columns
