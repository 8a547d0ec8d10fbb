"""A table of samples, with or without a header and a clock."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset import arrays
from lengthwise.read.table.dialect import Dialect
from lengthwise.read.table.table import Table, TableOptions
from lengthwise.read.traces import cambridge, clock
from lengthwise.read.traces.roles import roles_of
from lengthwise.read.traces.stream import Stream

Where = Callable[[int], str]


@dataclass(frozen=True)
class TableReader:
    time: str | int | bool | None
    time_unit: str | None
    time_format: str | None
    rate: float | None
    wanted: tuple[str, ...]  # plain names; empty for all
    options: TableOptions

    def __call__(self, path: str, left_out: Counter[str], known: dict[bytes, Dialect], probe: bool) -> list[Stream]:
        """With `probe`, only the start of the file is read."""
        table = Table(path, (), True, 1 << 18 if probe else 1 << 20, known, **self.options)
        dialect = table.dialect
        if dialect is None or not dialect.sample:
            raise ValueError(
                f"{path} has no rows of numbers." if dialect else f"{path}: traces are not read from JSON."
            )
        if self.time is None and cambridge.is_text(path, dialect):
            return cambridge.from_table(table)
        told = None if self.time is None else () if self.time is False else (table.find(self.time),)
        roles = roles_of(dialect, told, self.wanted)
        if not roles.channels:
            if self.wanted:
                return []
            raise ValueError(f"{path} has no column of numbers besides a clock. {table.describe()}")
        cells, where = table.cells(roles.types, 1 if probe else None)
        stamps, channels = cells[: len(roles.clock)], roles.channels
        if roles.unsure and not self._is_clock(path, [_numbers(each) for each in cells]):
            stamps, channels = [], (0, *channels)
        left_out.update(table.left_out)
        left_out.update(f"columns {name!r}, which are not signals" for name in roles.unused)
        names = tuple(table.names[at] for at in channels) if table.names else tuple(map(str, range(len(channels))))
        values = np.array([_numbers(each) for each in cells[len(stamps) :]], np.float32)
        _check_values(values, names, bool(stamps), where)
        if not stamps:
            return [Stream(path, names, values)]
        return [
            Stream(
                path,
                names,
                values,
                *self._times(path, stamps, table.names and table.names[roles.clock[0]], where),
            )
        ]

    def _is_clock(self, path: str, columns: list[np.ndarray]) -> bool:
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

    def _times(self, path: str, stamps: list[pa.Array], name: str | tuple[()], where: Where) -> tuple[np.ndarray, int]:
        if stamps[0].type == pa.large_string():
            texts = [pc.utf8_trim_whitespace(each) for each in stamps]
            joined = pc.binary_join_element_wise(*texts, arrays.strings([" "])[0])
            return clock.from_text(joined, self.time_format, where)
        numbers = _numbers(stamps[0])
        if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
            raise ValueError(f"{where(int(np.isfinite(numbers).argmin()))}: the time is missing. Remove the row.")
        unit = self.time_unit or (clock.unit_in(name) if name else None)
        if not self.time_unit and unit == "ms" and numbers.dtype.kind == "f" and clock.is_epoch(numbers[0], "s"):
            raise ValueError(f"{path}: its clock is headed ms but looks like seconds. Pass time_unit (--time-unit).")
        return clock.from_numbers(numbers, unit, self.rate, path)


def _numbers(array: pa.Array) -> np.ndarray:
    values = arrays.to_numpy(array)
    return np.where(arrays.to_numpy(array.is_valid()), values, np.nan) if array.null_count else values


def _check_values(values: np.ndarray, names: Sequence[str], has_clock: bool, where: Where) -> None:
    if np.isfinite(values).all():
        return
    for channel in np.flatnonzero(np.isnan(values).all(axis=1)):
        raise ValueError(f"{where(0)}: column {names[channel]!r} has no values. Leave it out with `channels`.")
    for row, channel in np.argwhere(np.isinf(values.T) if has_clock else ~np.isfinite(values.T))[:1]:
        cause = "is not finite" if np.isinf(values[channel, row]) else "is missing, with no clock to bridge it by"
        raise ValueError(f"{where(row)}: the value of {names[channel]!r} {cause}. Fix or remove the row.")
