"""A table of samples, with or without a header and a clock."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.formats.table.dialect import Dialect
from lengthwise.formats.table.numbers import Cells, cells_of, cells_of_each
from lengthwise.formats.table.table import Table, TableOptions
from lengthwise.formats.traces import cambridge, clock
from lengthwise.formats.traces.roles import Roles, roles_of
from lengthwise.formats.traces.stream import Stream

Parsed = dict[str, tuple[Table, Roles, Cells]]


@dataclass(frozen=True)
class TableReader:
    time: str | int | bool | None
    time_unit: str | None
    time_format: str | None
    rate: float | None
    wanted: tuple[str, ...]  # plain names; empty for all
    options: TableOptions
    threads: int  # for the blocks of one file

    def _roles(self, table: Table) -> Roles:
        if table.dialect is None or not table.dialect.sample:
            raise ValueError(f"{table.path} has no rows of numbers between separators.")
        if self.time is None:
            return roles_of(table.dialect, None, self.wanted)
        return roles_of(table.dialect, () if self.time is False else (table.find(self.time),), self.wanted)

    def together(self, paths: Iterable[str]) -> Parsed:
        """Parse at once the small files that share a header. Any that is left out is then read alone."""
        known: dict[bytes, Dialect] = {}
        groups, parsed = defaultdict(list), {}
        for path in paths:
            with suppress(ValueError, OSError):
                table = Table(path, numeric=True, known=known, options=self.options)
                if table.names and (roles := self._roles(table)).channels:
                    groups[table.dialect].append((table, roles))
        for group in groups.values():
            tables, roles = [table for table, _ in group], group[0][1]
            for table, cells in zip(tables, cells_of_each(tables, roles.types) or ()):
                parsed[str(table.path)] = table, roles, cells
        return parsed

    def __call__(self, path: str, left_out: Counter[str], parsed: Parsed | None) -> list[Stream]:
        """With no `parsed` files, only the start is read, to learn the channels and the rate."""
        if parsed and path in parsed:
            return [self._stream(*parsed[path], left_out)]
        table = Table(path, numeric=True, block_bytes=1 << (18 if parsed is None else 20), options=self.options)
        roles = self._roles(table)
        if self.time is None and cambridge.is_text(table):
            return cambridge.from_table(table)
        if not roles.channels:
            if self.wanted:
                return []
            raise ValueError(f"{path} has no column of numbers besides a clock. {table.describe()}")
        cells = cells_of(table, roles.types, 1 if parsed is None else None, self.threads)
        return [self._stream(table, roles, cells, left_out)]

    def _stream(self, table: Table, roles: Roles, cells: Cells, left_out: Counter[str]) -> Stream:
        cells, sources = cells[: len(cells) - len(roles.sources)], cells[len(cells) - len(roles.sources) :]
        for at, values in zip(roles.sources, sources):
            if len(found := pc.unique(values)) > 1:
                raise ValueError(
                    f"{table.path}: column {table.names[at]!r} has the values {listed(found.to_pylist(), 5)}, so this "
                    "is several recordings. Write one file for each or, if it is a signal, list it in `channels`."
                )
        path, stamps = str(table.path), cells[: len(roles.clock)]
        if roles.unsure and not self._is_clock(path, cells):
            stamps = []
        if roles.unused or table.left_out:
            left_out.update(table.left_out)
            left_out.update(f"columns {name!r}, which are not signals" for name in roles.unused)
        values = np.array(cells[len(stamps) :], np.float32)
        names = tuple(table.names[at] for at in roles.channels) if table.names else tuple(map(str, range(len(values))))
        whole = bool(np.isfinite(values).all())
        if not whole:
            _check_values(table, values, names, bool(stamps))
        if not stamps:
            return Stream(path, names, values, whole=whole)
        times, origin = self._times(table, stamps, table.names[roles.clock[0]] if table.names else "")
        return Stream(path, names, values, times, origin, whole)

    def _is_clock(self, path: str, columns: Cells) -> bool:
        """Whether the first column of a table without a header is one."""
        steps = np.diff(columns[0])
        if self.time_unit or any(clock.is_epoch(columns[0][0], unit) for unit in clock.NANOS):
            return True
        if not len(steps) or np.mean(steps >= 0) < 0.95 or np.mean(steps > 0) < 0.5:
            return False
        if len(steps) >= 8 and not all((np.diff(each) > 0).all() for each in columns[1:]):
            return True
        raise ValueError(
            f"{path} has no header, and its first column rises as a clock would. Pass time=0 (--time 0) if it is "
            "one, or time=False (--no-clock) if it is a channel."
        )

    def _times(self, table: Table, stamps: Cells, name: str) -> tuple[np.ndarray, int]:
        numbers = stamps[0]
        if not isinstance(numbers, np.ndarray):
            texts = map(pc.utf8_trim_whitespace, stamps)
            joined = pc.binary_join_element_wise(*texts, arrays.strings([" "])[0])
            return clock.from_text(joined, self.time_format, table.where)
        unit = self.time_unit or clock.unit_in(name)
        if numbers.dtype.kind == "f":
            if not (finite := np.isfinite(numbers)).all():
                raise ValueError(f"{table.where(int(finite.argmin()))}: the time is missing. Remove the row.")
            if not self.time_unit and unit == "ms" and clock.is_epoch(numbers[0], "s"):
                raise ValueError(f"{table.path}: its clock is headed ms but looks like seconds. Pass time_unit.")
        return clock.from_numbers(numbers, unit, self.rate, str(table.path))


def _check_values(table: Table, values: np.ndarray, names: tuple[str, ...], has_clock: bool) -> None:
    empty = np.isnan(values).all(axis=1)
    if empty.any():
        raise ValueError(f"{table.path}: column {names[empty.argmax()]!r} has no values. Leave it out with `channels`.")
    bad = np.argwhere(np.isinf(values.T) if has_clock else ~np.isfinite(values.T))
    if len(bad):
        row, channel = bad[0].tolist()
        cause = "is not finite" if np.isinf(values[channel, row]) else "is missing, with no clock to bridge it by"
        raise ValueError(f"{table.where(row)}: the value of {names[channel]!r} {cause}. Fix or remove the row.")
