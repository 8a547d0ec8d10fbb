"""Which columns of a table are its clock, which are channels, and which are neither."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.read.table.dialect import Dialect, is_number, plain
from lengthwise.read.traces.clock import clock_rank

# Numbers that are no signal; a label among the channels would give the answer away.
_NOT_CHANNELS = re.compile(r"unnamed\d*|index|(label|class|activity|target|subject|user|participant)?(id)?")
_NUMBER_WITH_MARKS = re.compile(
    r"\W?\d+(?:[.,]\d{3})*(?:[.,]\d+)?[^\d,]{0,8}"
)  # to be refused by name, not passed over as text
_DATE_OR_TIME = re.compile(r"\d:\d\d")


class Roles(NamedTuple):
    clock: tuple[int, ...]  # two columns, if a date and a time of day stand apart
    channels: tuple[int, ...]
    types: dict[int, pa.DataType]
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
    unsure = clock is None and not dialect.names and numeric[0] and sum(numeric) > 1
    if clock is None and dialect.names:
        ranked = [at for at, rank in enumerate(ranks) if rank and sample[at]]
        ranked.sort(key=lambda at: (-ranks[at], not numeric[at], plain(names[at])))
        apart = [at for word in ("date", "time") for at in ranked if plain(names[at]) == word and not numeric[at]]
        clock = tuple(apart if len(apart) == 2 and not numeric[ranked[0]] else ranked[:1])
    elif clock is None:
        clock = (0,) if unsure or any(map(_DATE_OR_TIME.search, sample[0])) else ()
    channels, unused = [], []
    for at, name in enumerate(names):
        if at in clock or not (sample[at] or (dialect.names and name)):
            continue
        if wanted and dialect.names:
            channels += [at] * any(name and each.endswith(plain(name)) for each in wanted)
        elif (numeric[at] or not sample[at]) and not ranks[at] and not _NOT_CHANNELS.fullmatch(plain(name)):
            channels.append(at)
        else:
            unused.append(name)
    whole = [all(cell.lstrip("-").isdigit() for cell in cells) for cells in sample]
    types = {at: pa.large_string() if not numeric[at] else pa.int64() if whole[at] else pa.float64() for at in clock}
    return Roles(clock, tuple(channels), types | dict.fromkeys(channels, pa.float32()), tuple(unused), unsure)
