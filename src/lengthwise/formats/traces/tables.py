"""A table of samples, with or without a header, a clock and labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats import files
from lengthwise.formats.faults import Ambiguous
from lengthwise.formats.table.dialect import Dialect, TableOptions, class_name, plain
from lengthwise.formats.table.numbers import Cells, cells_of, cells_of_each, joined
from lengthwise.formats.table.table import NameOrPosition, Table
from lengthwise.formats.traces import cambridge, clock, doubts, sheets
from lengthwise.formats.traces.roles import Roles, Told, roles_of
from lengthwise.formats.traces.sheets import Sheet, Source
from lengthwise.formats.traces.stream import Labels, Stream
from lengthwise.formats.vocabs import Where

Parsed = dict[str, tuple[Table, Roles, Cells]]


@dataclass(frozen=True)
class TableReader:
    time: NameOrPosition | bool | None
    time_unit: str | None
    time_format: str | None
    rate: float | None
    channels: tuple[str, ...]  # It is empty for all.
    label: NameOrPosition | Path | bool | None
    groups: tuple[NameOrPosition, ...]
    may_be_wide: bool  # The user has said that columns are channels.
    options: TableOptions
    threads: int  # For the blocks of one file.

    def open(self, source: Source, block_chars: int = 1 << 20) -> Table | Sheet:
        if isinstance(source, str) and files.suffix(source) not in sheets.SUFFIXES:
            return Table(source, self.options, numeric=True, block_chars=block_chars)
        return Sheet(source)

    def roles(self, table: Table | Sheet) -> Roles:
        if not table.dialect.sample:
            raise ValueError(f"{table.path} has no rows of numbers between separators.")
        if isinstance(self.label, Path):
            raise ValueError("A file of labels has one for each series, so it needs series='rows'.")
        told_clock: tuple[int, ...] | None = None
        if self.time is not None:
            told_clock = () if self.time is False else (table.find(self.time),)
        label = None if self.label is None or self.label is False else table.find(self.label)
        told = Told(told_clock, label, tuple(map(table.find, self.groups)), tuple(map(plain, self.channels)))
        return roles_of(table.dialect, told)

    def blocks(self, table: Table | Sheet, roles: Roles) -> Iterator[Cells]:
        return table.cells(roles.types) if isinstance(table, Sheet) else cells_of(table, roles.types, self.threads)

    def together(self, paths: Iterable[str]) -> Parsed:
        """Parse at once the small files that share a header. Any that is left out is then read alone."""
        known: dict[bytes, Dialect] = {}
        alike, parsed = defaultdict(list), {}
        for path in paths:
            with suppress(ValueError, OSError):
                table = Table(path, self.options, numeric=True, known=known)
                if table.names and (roles := self.roles(table)).channels:
                    alike[table.dialect].append((table, roles))
        for some in alike.values():
            tables, roles = [table for table, _ in some], some[0][1]
            for table, cells in zip(tables, cells_of_each(tables, roles.types) or ()):
                parsed[str(table.path)] = table, roles, cells
        return parsed

    def __call__(self, source: Source, notes: Notes, parsed: Parsed | None) -> list[Stream]:
        """With no `parsed` files, only the start is read, to learn the channels and the rate, and to raise doubts."""
        table: Table | Sheet
        if parsed and isinstance(source, str) and source in parsed:
            table, roles, cells = parsed[source]
        else:
            table = self.open(source, 1 << (18 if parsed is None else 20))
            if isinstance(table, Table) and self.time is None and cambridge.is_text(table):
                return cambridge.from_table(table)
            roles = self.roles(table)
            if not roles.channels and self.channels:
                return []
            cells = joined(table.path, list(islice(self.blocks(table, roles), 1 if parsed is None else None)))
        roles = self.settled(table, roles, cells, notes, is_first=parsed is None)
        doubts.check_unused(table, roles, cells)
        labels = None if roles.label is None else labels_of(cells[roles.label])
        values = np.array([cells[at] for at in roles.channels], np.float32)
        stamps = [cells[at] for at in roles.clock]
        unit = self.unit(table, roles, stamps, notes)
        return [self.stream(str(table.path), channel_names(table, roles), values, stamps, unit, labels, table.where)]

    def settled(self, table: Table | Sheet, roles: Roles, cells: Cells, notes: Notes, is_first: bool) -> Roles:
        """The roles as the values confirm them. Later files must match the first, so it alone is doubted."""
        if is_first and not (self.channels or self.may_be_wide):
            doubts.check_width(table, roles)
        if roles.is_unsure:
            (first,) = roles.clock
            if not doubts.is_clock(table, first, cells[first], self.time_unit, self.rate):
                channels = roles.channels if self.channels else (first, *roles.channels)
                roles = roles._replace(clock=(), channels=channels, is_unsure=False)
        if not roles.channels:
            raise ValueError(f"{table.path} has no column of numbers besides a clock. {table.describe()}")
        if is_first and not self.channels:
            doubts.check_channels(table, roles, cells)
            if self.time is None:
                doubts.check_unnamed_clock(table, roles, cells)
        notes.update(table.notes)
        notes.left_out.update(f"columns {name!r}, which are not signals" for name in roles.unused)
        clock_names = [table.names[at] if table.names else at for at in roles.clock]
        notes.settle(time=clock_names if len(clock_names) > 1 else next(iter(clock_names), False))
        return roles

    def unit(self, table: Table | Sheet, roles: Roles, stamps: list[np.ndarray | pa.Array], notes: Notes) -> str | None:
        """That of a clock of numbers, from one recording's stamps."""
        if not stamps or not isinstance(stamps[0], np.ndarray) or stamps[0].dtype.kind == "m":
            return None
        unit = self.time_unit or clock.unit_in(table.names[roles.clock[0]] if table.names else "")
        if not self.time_unit and unit == "ms" and stamps[0].dtype.kind == "f" and clock.is_epoch(stamps[0][0], "s"):
            raise Ambiguous(
                f"{table.path}: its clock is headed ms but looks like seconds. Pass time_unit (--time-unit)."
            )
        unit = unit or clock.only_unit(stamps[0], self.rate, str(table.path))
        notes.settle(time_unit=unit)
        return unit

    def stream(
        self,
        path: str,
        names: tuple[str, ...],
        values: np.ndarray,
        stamps: list[np.ndarray | pa.Array],
        unit: str | None,
        labels: Labels | None,
        where: Where,
    ) -> Stream:
        whole = bool(np.isfinite(values).all())
        if not whole:
            _check_values(path, where, values, names, bool(stamps))
        if not stamps:
            return Stream(path, names, values, whole=whole, labels=labels)
        if not isinstance(stamps[0], np.ndarray):
            texts = pc.binary_join_element_wise(*map(pc.utf8_trim_whitespace, stamps), arrays.strings([" "])[0])
            times, origin = clock.from_text(texts, self.time_format, where)
        elif stamps[0].dtype.kind == "f" and not (finite := np.isfinite(stamps[0])).all():
            raise ValueError(f"{where(int(finite.argmin()))}: the time is missing. Remove the row.")
        else:
            times, origin = clock.from_numbers(stamps[0] if unit else stamps[0].view(np.int64), unit or "ns")
        return Stream(path, names, values, times, origin, whole, labels)


def channel_names(table: Table | Sheet, roles: Roles) -> tuple[str, ...]:
    return tuple(table.names[at] if table.names else str(at) for at in roles.channels)


def labels_of(coded: pa.Array) -> Labels:
    return Labels(arrays.to_numpy(coded.indices), list(map(class_name, coded.dictionary.to_pylist())))


def _check_values(path: str, where: Where, values: np.ndarray, names: tuple[str, ...], has_clock: bool) -> None:
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        raise ValueError(f"{path}: column {names[empty.argmax()]!r} has no values. Leave it out with `channels`.")
    bad = np.argwhere(np.isinf(values.T) if has_clock else ~np.isfinite(values.T))
    if len(bad):
        row, channel = bad[0].tolist()
        cause = "is not finite" if np.isinf(values[channel, row]) else "is missing, with no clock to bridge it by"
        raise ValueError(f"{where(row)}: the value of {names[channel]!r} {cause}. Fix or remove the row.")
