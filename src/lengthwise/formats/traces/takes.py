"""Read the files of some recordings into streams."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np

from lengthwise.data.notes import Notes
from lengthwise.formats import files
from lengthwise.formats.faults import Faults
from lengthwise.formats.traces import cambridge, series, sheets, uea
from lengthwise.formats.traces.recordings import Recording
from lengthwise.formats.traces.stream import Stream, Take
from lengthwise.formats.traces.tables import Parsed, TableReader

_TASK_BYTES = 1 << 20


@dataclass(frozen=True)
class Recordings:
    """A task."""

    tables: TableReader
    in_rows: bool  # Each line of a table is a series.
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
            others = (source for _, source in recording.parts[1:])
            in_others = [series.series_in(each, True, self.tables, faults, parsed is None) or [] for each in others]
            yield from self._series(recording, [in_first, *in_others], fields, faults)
        else:
            streams = []
            for sensor, source in recording.parts:
                is_binary = files.suffix(recording.where) == ".out"
                found = cambridge.from_bytes(source) if is_binary else self.tables(source, faults, parsed)
                streams += [each._replace(names=_prefixed(sensor, each.names)) for each in found]
            yield Take(streams, dict(fields), recording.where)

    def _series(
        self, recording: Recording, each_file: list[list[series.Series]], fields: dict[str, str], faults: Faults
    ) -> Iterator[Take]:
        """Line n of each file of the recording is a channel of series n."""
        if len(set(map(len, each_file))) > 1:
            raise ValueError(f"{recording.where}: the files of its sensors differ in their number of series.")
        for parts in zip(*each_file):
            try:
                streams = [
                    _stream(sensor, uea.bridged(part.numbers(), part.where, faults.left_out), part.where)
                    for (sensor, _), part in zip(recording.parts, parts)
                ]
            except ValueError as error:
                faults.add(error)
            else:
                label = {} if parts[0].label is None else {"label": parts[0].label}
                yield Take(streams, {**fields, **label}, parts[0].where)


def _prefixed(sensor: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{sensor}.{name}" for name in names) if sensor else names


def _stream(sensor: str, values: np.ndarray, where: str) -> Stream:
    return Stream(where, _numbered_names(sensor, len(values)), values)


@lru_cache(maxsize=64)
def _numbered_names(sensor: str, count: int) -> tuple[str, ...]:
    return (sensor,) if sensor and count == 1 else _prefixed(sensor, tuple(map(str, range(count))))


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
