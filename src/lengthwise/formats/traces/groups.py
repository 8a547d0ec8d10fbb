"""Long tables, in which a column says whose sample each line is. A group may span files."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats.faults import Faults
from lengthwise.formats.table.dialect import class_name, plain
from lengthwise.formats.table.numbers import Cells, as_cells
from lengthwise.formats.table.table import Table
from lengthwise.formats.traces.recordings import Recording
from lengthwise.formats.traces.roles import Roles
from lengthwise.formats.traces.sheets import Sheet
from lengthwise.formats.traces.spill import Sorter, by_group
from lengthwise.formats.traces.stream import Labels, Take
from lengthwise.formats.traces.tables import TableReader, channel_names

_BLOCK_CHARS = 4 << 20
_APART = "\0"  # It stands between the values of several group columns, since no text file holds it.


@dataclass(frozen=True)
class Groups:
    """A task: the lines of some groups. Its columns are the group's number, the clock, the channels and the label."""

    tables: TableReader
    lines: pa.Table
    channels: tuple[str, ...]
    unit: str | None
    label_names: list[str] | None
    described: list[Take]  # One for each group, with no streams yet.
    notes: Notes

    def takes(self, faults: Faults, only_start: bool = False) -> Iterator[Take]:
        groups, *columns = (as_cells(arrays.whole_array(column)) for column in by_group(self.lines).columns)
        codes = None if self.label_names is None else columns.pop()
        clock, values = columns[: -len(self.channels)], np.array(columns[-len(self.channels) :])
        edges = groups.searchsorted(groups[0] + np.arange(len(self.described) + 1)).tolist()
        for take, (start, stop) in zip(self.described, pairwise(edges)):
            labels = None if codes is None else Labels(codes[start:stop], self.label_names or [])
            stamps = [each[start:stop] for each in clock]

            def where(row: int, group: str = take.where) -> str:
                return f"{group}, sample {row + 1}"

            try:
                stream = self.tables.stream(
                    take.where, self.channels, values[:, start:stop], stamps, self.unit, labels, where
                )
            except ValueError as error:
                faults.add(error)
            else:
                yield take._replace(streams=[stream])


class _Numbers(dict[object, int]):
    """Each new key gets the next number."""

    def __missing__(self, key: object) -> int:
        self[key] = len(self)
        return len(self) - 1


class _Known:
    """The groups that have come so far. One may be written in several ways, such as "3" and "3.0"."""

    def __init__(self) -> None:
        self.by_key: dict[tuple[str, ...], int] = {}
        self._spellings = arrays.strings([])
        self._numbers = np.empty(0, np.int32)

    def add(self, spellings: pa.Array, numbers: np.ndarray) -> None:
        self._spellings = pa.concat_arrays([self._spellings, spellings])
        self._numbers = np.concatenate([self._numbers, numbers])

    def numbers_of(self, spellings: pa.Array) -> np.ndarray:
        """With -1 for those that are new. The block's own are hashed, since they are few however long the file is."""
        places = pc.index_in(self._spellings, spellings)
        are_here = arrays.to_numpy(places.is_valid())
        numbers = np.full(len(spellings), -1, np.int32)
        numbers[arrays.to_numpy(places)[are_here]] = self._numbers[are_here]
        return numbers


class Grouper:
    def __init__(self, tables: TableReader, folder: Path | None, notes: Notes) -> None:
        self._tables, self._notes, self._sorter = tables, notes, Sorter(folder)
        self._groups: dict[object, _Known] = {}  # Files whose paths give other fields share no group.
        self._described: list[tuple[Recording, tuple[str, ...]]] = []
        self._label_codes = _Numbers()
        self._first: tuple[Table | Sheet, Roles] | None = None

    def tasks(self, recordings: list[Recording]) -> Iterator[Groups]:
        for recording in recordings:
            if len(recording.parts) > 1:
                paths = listed(path for _, path in recording.parts)
                raise ValueError(f"`group` does not join the files of several sensors, such as {paths}. Give one's.")
            self._add(recording)
        assert self._first is not None
        table, roles = self._first
        described, unit, notes = self._takes(table), None, self._notes
        for lines in self._sorter.ranges():
            groups = arrays.to_numpy(arrays.whole_array(lines.column(0)))
            if notes is self._notes and roles.clock and self._has_numeric_clock:
                stamps = as_cells(arrays.whole_array(lines.column(1)))[groups == np.bincount(groups).argmax()]
                unit = self._tables.unit(table, roles, [stamps], notes)
            names = None if roles.label is None else list(map(str, self._label_codes))
            some = described[groups.min() : groups.max() + 1]
            yield Groups(self._tables, lines, channel_names(table, roles), unit, names, some, notes)
            notes = Notes()

    def _add(self, recording: Recording) -> None:
        table = self._tables.open(recording.parts[0][1], _BLOCK_CHARS)
        roles = self._tables.roles(table)
        blocks = (cells for cells in self._tables.blocks(table, roles) if len(cells[roles.groups[0]]))
        first = next(blocks, None)
        if first is None:
            raise ValueError(f"{table.path} has a header but no rows.")
        # Only within one group can a clock be seen to rise.
        codes = arrays.to_numpy(first[roles.groups[0]].indices)  # type: ignore[union-attr]
        own = np.flatnonzero(codes == np.bincount(codes).argmax())
        sample = {at: column[own] if at in roles.clock and roles.is_unsure else column for at, column in first.items()}
        roles = self._tables.settled(table, roles, sample, self._notes, is_first=self._first is None)
        if self._first is None:
            self._first = table, roles
            self._has_numeric_clock = any(
                isinstance(first[at], np.ndarray) and first[at].dtype.kind != "m" for at in roles.clock
            )
        order = self._order(table, roles)
        done = 0
        for cells in chain([first], blocks):
            columns = [self._numbered(recording, table, cells, roles, done), *(cells[at] for at in roles.clock)]
            columns += [np.asarray(cells[at], np.float32) for at in order]
            if roles.label is not None:
                coded: pa.Array = cells[roles.label]
                numbers = [self._label_codes[class_name(name)] for name in coded.dictionary.to_pylist()]
                columns.append(np.array(numbers, np.int32)[arrays.to_numpy(coded.indices)])
            self._sorter.add(pa.table(list(map(_as_arrow, columns)), list(map(str, range(len(columns))))))
            done += len(columns[0])

    def _order(self, table: Table | Sheet, roles: Roles) -> list[int]:
        """The channels of a table, in the order that the first one has them."""
        assert self._first is not None
        ours, expected = (list(map(plain, channel_names(*each))) for each in ((table, roles), self._first))
        if sorted(ours) != sorted(expected) or len(roles.clock) != len(self._first[1].clock):
            raise ValueError(
                f"{table.path} differs from {self._first[0].path} in its clock or its channels, which are "
                f"{listed(channel_names(table, roles))}. Choose those that all have with `channels` (--channel)."
            )
        return list(roles.channels) if ours == expected else [roles.channels[ours.index(name)] for name in expected]

    def _numbered(
        self, recording: Recording, table: Table | Sheet, cells: Cells, roles: Roles, done: int
    ) -> np.ndarray:
        """The number of each line's group. They count up in the order in which groups first come."""
        spellings, codes = _spellings([cells[at] for at in roles.groups])
        known = self._groups.setdefault(tuple(recording.fields.items()), _Known())
        numbers = known.numbers_of(spellings)
        new_lines = np.flatnonzero((numbers < 0)[codes]) if (numbers < 0).any() else codes[:0]
        first_lines = np.sort(new_lines[np.unique(codes[new_lines], return_index=True)[1]])
        new = codes[first_lines]
        new_spellings = spellings.take(arrays.from_numpy(new))
        for line, code, spelt in zip(first_lines.tolist(), new.tolist(), new_spellings.to_pylist()):
            key = tuple(map(class_name, spelt.split(_APART)))
            if not all(key):
                raise ValueError(f"{table.where(done + line)}: its group is missing. Fix or remove the row.")
            numbers[code] = known.by_key.setdefault(key, len(self._described))
            if numbers[code] == len(self._described):
                self._described.append((recording, key))
        known.add(new_spellings, numbers[new])
        return numbers.take(codes)

    def _takes(self, table: Table | Sheet) -> list[Take]:
        """Each group column stays, under its name, and holds numbers if all its values are whole ones."""
        asked = self._tables.groups
        names = [table.names[table.find(each)] if table.names else f"group_{each}" for each in asked]
        names = ["group"] if len(asked) == 1 and not table.names else names
        columns = []
        for values in zip(*(key for _, key in self._described)):
            are_whole = all(
                value.isascii() and value.isdigit() and len(value) < 19 and value == str(int(value)) for value in values
            )
            columns.append(list(map(int, values)) if are_whole else values)
        return [
            Take(
                [],
                {**recording.fields, "file": recording.name, **dict(zip(names, key))},
                f"{recording.where}, group {', '.join(map(repr, key))}",
            )
            for (recording, _), key in zip(self._described, zip(*columns))
        ]


def _spellings(columns: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The groups in a block as they are written, and which of those each line has."""
    codes = arrays.to_numpy(columns[0].indices)
    if len(columns) == 1:
        return columns[0].dictionary.cast(pa.large_string()), codes
    for column in columns[1:]:
        combined = codes.astype(np.int64) * len(column.dictionary) + arrays.to_numpy(column.indices)
        codes = arrays.to_numpy(arrays.from_numpy(combined).dictionary_encode().indices)
    firsts = arrays.from_numpy(np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)))
    parts = [column.take(firsts).cast(pa.large_string()) for column in columns]
    return pc.binary_join_element_wise(*parts, arrays.strings([_APART])[0]), codes


def _as_arrow(column: np.ndarray | pa.Array) -> pa.Array:
    if not isinstance(column, np.ndarray):
        return column
    return arrays.from_numpy(column.view(np.int64) if column.dtype.kind == "m" else column)
