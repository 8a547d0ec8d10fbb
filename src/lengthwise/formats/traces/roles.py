"""Which columns of a table are its clock, which are channels, and which are neither."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.formats.table.dialect import DATE_OR_TIME, Dialect, is_number, plain
from lengthwise.formats.traces.clock import NANOS, clock_rank, is_epoch

# Numbers that are no signal; a label among the channels would give the answer away.
_NOT_CHANNELS = re.compile(
    r"unnamed\d*|index|frame|sample|timestep|(label|class|activity|target|subject|user|participant)?(id)?"
)
_SOURCES = re.compile(r"(subject|user|participant)(id|name)?|(sensor|device)(id|name|type)?")
_NUMBER_WITH_MARKS = re.compile(r"\W?\d+(?:[.,]\d{3})*(?:[.,]\d+)?[^\d,]{0,8}")  # to be refused, not taken as text


class Roles(NamedTuple):
    clock: tuple[int, ...]  # two columns, if a date and a time of day stand apart
    channels: tuple[int, ...]
    sources: tuple[int, ...]  # these say whose samples they are, and must not change within a file
    types: dict[int, pa.DataType]  # of those three, in turn
    unused: tuple[str, ...]
    unsure: bool  # there is no header, and only the values can tell whether the clock is one


class _Seen(NamedTuple):
    """What the header and the first rows say of a column."""

    at: int
    name: str  # plain; "" without a header
    cells: list[str]  # those that are not empty

    @property
    def is_numeric(self) -> bool:
        return any(is_number(cell) or _NUMBER_WITH_MARKS.fullmatch(cell) for cell in self.cells)

    @property
    def is_whole(self) -> bool:
        return all(cell.lstrip("-").isdigit() for cell in self.cells)

    @property
    def is_counter(self) -> bool:
        """An epoch of training, or the row numbers that pandas writes first: both pass for clocks."""
        if self.name:
            return self.name == "epoch" and all(len(cell) < 9 for cell in self.cells)
        return not self.at and self.cells == list(map(str, range(max(len(self.cells), 8))))

    @property
    def is_source(self) -> bool:
        few = len(set(self.cells)) < 5 and not any("." in cell for cell in self.cells)
        return few and bool(_SOURCES.fullmatch(self.name))

    @property
    def numbers(self) -> list[float]:
        return [float(cell.replace(",", ".").replace("\u2212", "-")) for cell in self.cells if is_number(cell)]

    @property
    def runs_one_way(self) -> bool:
        steps = np.diff(self.numbers)
        return min((steps < 0).sum(), (steps > 0).sum()) <= len(steps) / 8

    @property
    def looks_like_clock(self) -> bool:
        """Whatever its name: dates, rising epoch times, or the index of seconds that pandas writes first."""
        if len(set(self.cells)) < 2 or not self.is_numeric:
            return len(set(self.cells)) > 1 and all(map(DATE_OR_TIME.search, self.cells))
        numbers = self.numbers
        if len(numbers) < len(self.cells) or numbers != sorted(numbers):
            return False
        is_index = not self.at and not self.name and not self.is_whole
        return is_index or any(is_epoch(numbers[0], unit) and is_epoch(numbers[-1], unit) for unit in NANOS)


@lru_cache(maxsize=64)
def roles_of(dialect: Dialect, told: tuple[int, ...] | None, wanted: tuple[str, ...]) -> Roles:
    """`told` is the clock that the user named, if any. `wanted` are the plain names of the channels asked for."""
    rows, names = [row for row in dialect.sample if len(row) == dialect.width], dialect.names or [""] * dialect.width
    columns = [_Seen(at, plain(name), [row[at] for row in rows if row[at]]) for at, name in enumerate(names)]
    # "T" may be a temperature and "contact time" a signal, so such names count only over values that run one way.
    ranks = [rank if rank == 3 or each.runs_one_way else 0 for rank, each in zip(map(clock_rank, names), columns)]
    clock = told
    if clock is None:
        clock = _named_clock(columns, ranks, wanted) if dialect.names else _first_as_clock(columns)
    channels, sources, unused = [], [], []
    for each in columns:
        if each.at in clock or not (each.cells or each.name):
            continue
        if wanted and dialect.names:
            if each.name and any(name.endswith(each.name) for name in wanted):
                channels.append(each.at)
            continue
        other = ranks[each.at] or each.is_source or (each.is_counter and dialect.width > 1)
        if other or (each.cells and not each.is_numeric) or (dialect.names and _NOT_CHANNELS.fullmatch(each.name)):
            unused.append(names[each.at] or str(each.at))
            if each.is_source:
                sources.append(each.at)
        else:
            channels.append(each.at)
    types = {at: _clock_type(columns[at]) for at in clock}
    types |= dict.fromkeys(channels, pa.float32()) | dict.fromkeys(sources, pa.large_string())
    unsure = told is None and not dialect.names and bool(clock) and columns[0].is_numeric
    return Roles(clock, tuple(channels), tuple(sources), types, tuple(unused), unsure)


def _named_clock(columns: list[_Seen], ranks: list[int], wanted: tuple[str, ...]) -> tuple[int, ...]:
    found = [each for each in columns if ranks[each.at] and each.cells and not each.is_counter]
    found.sort(key=lambda each: (-ranks[each.at], not each.is_numeric, each.name))
    free = (each for each in columns if each.name not in wanted and not each.name.endswith("id"))
    found = found or [each for each in free if each.looks_like_clock]
    apart = [each for word in ("date", "time") for each in found if each.name == word and not each.is_numeric]
    return tuple(each.at for each in (apart if len(apart) == 2 and not found[0].is_numeric else found[:1]))


def _first_as_clock(columns: list[_Seen]) -> tuple[int, ...]:
    first, *others = columns
    may_be = first.is_numeric and not first.is_counter and any(each.is_numeric for each in others)
    return (0,) if may_be or any(map(DATE_OR_TIME.search, first.cells)) else ()


def _clock_type(column: _Seen) -> pa.DataType:
    if not column.is_numeric:
        return pa.large_string()
    return pa.int64() if column.is_whole else pa.float64()
