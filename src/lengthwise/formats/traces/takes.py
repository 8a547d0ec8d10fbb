"""Read the files of some recordings into streams."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats import files
from lengthwise.formats.faults import Faults
from lengthwise.formats.traces import cambridge, series, sheets, uea
from lengthwise.formats.traces.recordings import Recording
from lengthwise.formats.traces.stream import Cuts, Series, Stream, Take
from lengthwise.formats.traces.tables import Parsed, TableReader

_TASK_BYTES = 1 << 20


@dataclass(frozen=True)
class Recordings:
    """A task."""

    tables: TableReader
    in_rows: bool  # Each line of a table is a series.
    are_resampled: bool  # Each series then gets a clock of its own.
    recordings: list[Recording]
    small: list[str]  # Those of their files that may be parsed together.
    notes: Notes

    def takes(self, faults: Faults, only_start: bool = False) -> Iterator[Take]:
        parsed = None if only_start else self.tables.together(self.small)
        for recording in self.recordings:
            try:
                yield from list(islice(self._takes(recording, faults, parsed), 1 if only_start else None))
            except (ValueError, OSError) as error:
                faults.add(error)

    def _takes(self, recording: Recording, faults: Faults, parsed: Parsed | None) -> Iterator[Take]:
        first, fields = recording.parts[0][1], recording.fields | {"file": recording.name}
        if files.suffix(recording.where) == ".ts":
            for values, own, where in uea.series_of(first, self.tables.options.encoding, faults.left_out):
                yield Take([_stream("", values, where)], fields | own, where)
        elif (in_first := series.series_in(first, self.in_rows, self.tables, faults, parsed is None)) is not None:
            others = (
                series.series_in(each, True, self.tables, faults, parsed is None) for _, each in recording.parts[1:]
            )
            yield from self._series(recording, [in_first, *filter(None, others)], fields, faults)
        else:
            streams = []
            for sensor, source in recording.parts:
                is_binary = files.suffix(recording.where) == ".out"
                found = cambridge.from_bytes(source) if is_binary else self.tables(source, faults, parsed)
                streams += [each._replace(names=_prefixed(sensor, each.names)) for each in found]
            yield Take(streams, dict(fields), recording.where)

    def _series(
        self, recording: Recording, each_file: list[Series], fields: dict[str, str], faults: Faults
    ) -> Iterator[Take]:
        """Line n of each file of the recording is a channel of series n."""
        lengths, labels, places = each_file[0].cuts
        if any(len(each.cuts.lengths) != len(lengths) for each in each_file):
            raise ValueError(f"{recording.where}: the files of its sensors differ in their number of series.")
        starts = [arrays.starts_of(each.cuts.lengths) for each in each_file]
        alone = np.arange(len(lengths)) if self.are_resampled else _irregular(each_file, starts)
        for start, stop in pairwise(np.unique(np.concatenate([[0, len(lengths)], alone, alone + 1])).tolist()):
            try:
                streams = []
                for (sensor, _), each, offsets in zip(recording.parts, each_file, starts):
                    values, where = each.values[:, offsets[start] : offsets[stop]], each.cuts.places[start]
                    if where in each.faults:
                        raise each.faults[where]
                    streams.append(_stream(sensor, uea.bridged(values, where, faults.left_out), where))
            except ValueError as error:
                faults.add(error)
            else:
                label = {} if (name := labels[start]) is None else {"label": name}
                cuts = Cuts(lengths[start:stop], labels[start:stop], places[start:stop]) if stop - start > 1 else None
                yield Take(streams, {**fields, **label}, places[start], cuts)


def _irregular(each_file: list[Series], starts: list[np.ndarray]) -> np.ndarray:
    """The series that are empty, lack a value, or differ in length between the files."""
    lengths = each_file[0].cuts.lengths
    irregular = lengths == 0
    for each, offsets in zip(each_file, starts):
        irregular |= (each.cuts.lengths != lengths) | (not len(each.values))
        if not (known := np.isfinite(each.values)).all():
            irregular[offsets.searchsorted(np.flatnonzero(~known.all(axis=0)), "right") - 1] = True
    return np.flatnonzero(irregular)


def _prefixed(sensor: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{sensor}.{name}" for name in names) if sensor else names


def _stream(sensor: str, values: np.ndarray, where: str) -> Stream:
    if sensor and len(values) == 1:
        return Stream(where, (sensor,), values)
    return Stream(where, _prefixed(sensor, tuple(map(str, range(len(values))))), values)


def in_tasks(recordings: list[Recording]) -> list[tuple[list[Recording], list[str]]]:
    """Recordings of about a megabyte at a time, each time with the small tables among their files."""
    tasks: list[tuple[list[Recording], list[str]]] = []
    total = _TASK_BYTES
    for recording in recordings:
        if total >= _TASK_BYTES:
            tasks.append(([], []))
            total = 0
        some, small = tasks[-1]
        some.append(recording)
        for path, size, _ in filter(None, (files.stamp(path) for _, path in recording.parts if isinstance(path, str))):
            total += size
            if size < _TASK_BYTES // 4 and files.suffix(path) not in (".ts", ".out", *sheets.SUFFIXES):
                small.append(path)
    return tasks
