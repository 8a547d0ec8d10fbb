"""Which columns of a table are its clock, which are channels, and which are neither."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.read.table.dialect import Dialect, is_number, plain
from lengthwise.read.traces.clock import clock_rank

# Numbers that are no signal; a label among the channels would give the answer away.
_NOT_CHANNELS = re.compile(
    r"unnamed\d*|index|frame|sample|timestep|(label|class|activity|target|subject|user|participant)?(id)?"
)
_SOURCES = re.compile(r"(subject|user|participant)(id|name)?|(sensor|device)(id|name|type)?")
_NUMBER_WITH_MARKS = re.compile(r"\W?\d+(?:[.,]\d{3})*(?:[.,]\d+)?[^\d,]{0,8}")  # to be refused, not taken as text
_DATE_OR_TIME = re.compile(r"\d:\d\d")


class Roles(NamedTuple):
    clock: tuple[int, ...]  # two columns, if a date and a time of day stand apart
    channels: tuple[int, ...]
    sources: tuple[int, ...]  # these say whose samples they are, and must not change within a file
    types: dict[int, pa.DataType]  # of those three, in turn
    unused: tuple[str, ...]
    unsure: bool  # there is no header, and only the values can tell whether the clock is one


def _runs_one_way(cells: list[str]) -> bool:
    steps = np.diff([float(cell.replace(",", ".")) for cell in cells if is_number(cell)])
    return min((steps < 0).sum(), (steps > 0).sum()) <= len(steps) / 8


@lru_cache(maxsize=64)
def roles_of(dialect: Dialect, clock: tuple[int, ...] | None, wanted: tuple[str, ...]) -> Roles:
    """`clock` is None unless the user named it. `wanted` are the plain names of the channels asked for, if any."""
    rows = [row for row in dialect.sample if len(row) == dialect.width]
    sample = [[row[at] for row in rows if row[at]] for at in range(dialect.width)]
    numeric = [any(is_number(cell) or _NUMBER_WITH_MARKS.fullmatch(cell) for cell in cells) for cells in sample]
    names = dialect.names or tuple(map(str, range(dialect.width)))
    # "T" may be a temperature and "contact time" a signal, so such names count only over values that run one way.
    ranks = [rank if rank == 3 or _runs_one_way(cells) else 0 for rank, cells in zip(map(clock_rank, names), sample)]
    # Counters that pass for clocks: an epoch of training, and the row numbers that pandas writes first.
    counters = [
        at for at, name in enumerate(names) if plain(name) == "epoch" and all(len(cell) < 9 for cell in sample[at])
    ]
    if not dialect.names and dialect.width > 1 and sample[0] == list(map(str, range(max(len(rows), 8)))):
        counters.append(0)
    unsure = clock is None and not dialect.names and numeric[0] and sum(numeric) > 1 and not counters
    if clock is None and dialect.names:
        ranked = [at for at, rank in enumerate(ranks) if rank and sample[at] and at not in counters]
        ranked.sort(key=lambda at: (-ranks[at], not numeric[at], plain(names[at])))
        apart = [at for word in ("date", "time") for at in ranked if plain(names[at]) == word and not numeric[at]]
        clock = tuple(apart if len(apart) == 2 and not numeric[ranked[0]] else ranked[:1])
    elif clock is None:
        clock = (0,) if unsure or any(map(_DATE_OR_TIME.search, sample[0])) else ()
    channels, unused = [], []
    sources = [
        at
        for at, name in enumerate(names)
        if _SOURCES.fullmatch(plain(name))
        and not wanted
        and len(set(sample[at])) < 5
        and not any("." in cell for cell in sample[at])
    ]
    for at, name in enumerate(names):
        if at in clock or not (sample[at] or (dialect.names and name)):
            continue
        if wanted and dialect.names:
            channels += [at] * any(name and each.endswith(plain(name)) for each in wanted)
        elif (numeric[at] or not sample[at]) and not (
            ranks[at] or at in counters + sources or _NOT_CHANNELS.fullmatch(plain(name))
        ):
            channels.append(at)
        else:
            unused.append(name)
    whole = [all(cell.lstrip("-").isdigit() for cell in cells) for cells in sample]
    types = {at: pa.large_string() if not numeric[at] else pa.int64() if whole[at] else pa.float64() for at in clock}
    types |= dict.fromkeys(channels, pa.float32()) | dict.fromkeys(sources, pa.large_string())
    return Roles(clock, tuple(channels), tuple(sources), types, tuple(unused), unsure)
