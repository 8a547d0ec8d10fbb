"""Which columns of a table are its clock, channels, labels and groups, and which are none of these."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.formats.table.dialect import DATE_OR_TIME, Dialect, is_number, plain
from lengthwise.formats.table.numbers import CODED, Types
from lengthwise.formats.traces.clock import EPOCH_UNITS, clock_rank, is_epoch

_COUNTERS = re.compile(r"unnamed\d*|index|frame|sample|timestep|")
# Columns of these names are no signals, whatever they hold. A label among the channels would give the answer away.
_LABELS = re.compile(r"(label|class|activity|target)(id)?|id")
_SOURCES = re.compile(r"(subject|user|participant)(id|name)?|(sensor|device)(id|name|type)?")
_NUMBER_WITH_MARKS = re.compile(r"\W?\d+(?:[.,]\d{3})*(?:[.,]\d+)?[^\d,]{0,8}")  # It is refused, not taken as text.


class Told(NamedTuple):
    """The positions of the columns that the user has named, and the plain names of the channels."""

    clock: tuple[int, ...] | None
    label: int | None
    groups: tuple[int, ...]
    channels: tuple[str, ...]


class Roles(NamedTuple):
    clock: tuple[int, ...]  # Two columns, if a date and a time of day stand apart.
    channels: tuple[int, ...]
    label: int | None
    groups: tuple[int, ...]
    watched: dict[int, bool]  # Unused columns that may be labels or groups, and whether they are named like a source.
    types: Types  # Of all those.
    unused: tuple[str, ...]
    is_unsure: bool  # There is no header, and only the values can tell whether the clock is one.


class _Seen(NamedTuple):
    """What the header and the first rows say of a column."""

    at: int
    name: str  # It is plain, and "" without a header.
    cells: list[str]  # Those that are not empty.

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
        return bool(_SOURCES.fullmatch(self.name)) and (self.is_whole or not self.is_numeric)

    @property
    def is_dated(self) -> bool:
        return bool(self.cells) and all(map(DATE_OR_TIME.search, self.cells))

    @property
    def numbers(self) -> list[float]:
        plainly = (
            re.sub(r"[^\d.e+-]", "", cell.lower().replace(",", ".").replace("\u2212", "-"))
            for cell in self.cells
            if is_number(cell)
        )
        return [float(cell) for cell in plainly if cell.strip("+-")]

    @property
    def runs_one_way(self) -> bool:
        steps = np.diff(self.numbers)
        return bool(min((steps < 0).sum(), (steps > 0).sum()) <= len(steps) / 8)

    @property
    def looks_like_clock(self) -> bool:
        """Whatever its name: dates, rising epoch times, or the index of seconds that pandas writes first."""
        if len(set(self.cells)) < 2 or not self.is_numeric:
            return len(set(self.cells)) > 1 and self.is_dated
        numbers = self.numbers
        if len(numbers) < len(self.cells) or numbers != sorted(numbers):
            return False
        is_index = not self.at and not self.name and not self.is_whole
        return is_index or any(is_epoch(numbers[0], unit) and is_epoch(numbers[-1], unit) for unit in EPOCH_UNITS)


@lru_cache(maxsize=64)
def roles_of(dialect: Dialect, told: Told) -> Roles:
    rows, names = [row for row in dialect.sample if len(row) == dialect.width], dialect.names or [""] * dialect.width
    seen = [_Seen(at, plain(name), [row[at] for row in rows if row[at]]) for at, name in enumerate(names)]
    coded = [*told.groups, *([] if told.label is None else [told.label])]
    free = [each for each in seen if each.at not in coded and (each.cells or each.name)]
    # "T" may be a temperature and "contact time" a signal, so such names count only over values that run one way.
    ranks = {each.at: clock_rank(names[each.at]) for each in free}
    ranks = {at: rank for at, rank in ranks.items() if rank == 3 or (rank and (told.groups or seen[at].runs_one_way))}
    clock = told.clock
    if clock is None:
        unclaimed = [each for each in free if not _is_wanted(each, dialect, told.channels)]
        clock = _named_clock(unclaimed, ranks) if dialect.names else _first_as_clock(unclaimed, len(free))
    channels, watched, unused = [], {}, []
    for each in (each for each in free if each.at not in clock):
        is_bookkeeping = each.at in ranks or each.is_dated or (each.is_counter and dialect.width > 1)
        is_bookkeeping = is_bookkeeping or bool(dialect.names and _COUNTERS.fullmatch(each.name))
        is_descriptive = each.is_source or bool(_LABELS.fullmatch(each.name) or (each.cells and not each.is_numeric))
        if _is_wanted(each, dialect, told.channels) or not (told.channels or is_bookkeeping or is_descriptive):
            channels.append(each.at)
            continue
        if not told.channels:
            unused.append(names[each.at] or str(each.at))
        if not told.groups and not is_bookkeeping and (each.is_source or (is_descriptive and not told.channels)):
            watched[each.at] = each.is_source
    types = {at: _clock_type(seen[at]) for at in clock}
    types |= dict.fromkeys(channels, pa.float32()) | dict.fromkeys([*coded, *watched], CODED)
    is_unsure = told.clock is None and not dialect.names and bool(clock) and seen[clock[0]].is_numeric
    return Roles(clock, tuple(channels), told.label, told.groups, watched, types, tuple(unused), is_unsure)


def _is_wanted(column: _Seen, dialect: Dialect, wanted: tuple[str, ...]) -> bool:
    """A name may have that of its sensor before it. Without a header, a column's name is its position."""
    name = column.name if dialect.names else str(column.at)
    return bool(name) and any(each.endswith(name) and not each.removesuffix(name)[-1:].isdigit() for each in wanted)


def _named_clock(columns: list[_Seen], ranks: dict[int, int]) -> tuple[int, ...]:
    found = [each for each in columns if each.at in ranks and each.cells and not each.is_counter]
    found.sort(key=lambda each: (-ranks[each.at], not each.is_numeric, each.name))
    found = found or [each for each in columns if not each.name.endswith("id") and each.looks_like_clock]
    apart = [each for word in ("date", "time") for each in found if each.name == word and not each.is_numeric]
    return tuple(each.at for each in (apart if len(apart) == 2 and not found[0].is_numeric else found[:1]))


def _first_as_clock(columns: list[_Seen], width: int) -> tuple[int, ...]:
    """Without a header, dates anywhere; or else the first column, for its values to confirm."""
    for each in columns:
        if each.is_dated:
            return (each.at,)
    first = columns[0] if columns else None
    if first is None or not first.is_numeric or first.is_counter or width < 2:
        return ()
    return (first.at,)


def _clock_type(column: _Seen) -> pa.DataType:
    if not column.is_numeric:
        return pa.large_string()
    return pa.int64() if column.is_whole else pa.float64()
