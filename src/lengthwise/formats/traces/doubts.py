"""Refuse a table whose values have two plausible readings, and name the option that picks each."""

import re

import numpy as np
import pyarrow.compute as pc

from lengthwise.base.checks import listed
from lengthwise.formats.faults import Ambiguous
from lengthwise.formats.table.dialect import class_name, plain
from lengthwise.formats.table.numbers import Cells
from lengthwise.formats.table.table import Header
from lengthwise.formats.traces import clock
from lengthwise.formats.traces.roles import Roles

_FEW_VALUES = 32
_MOST_CHANNELS = 32  # A wider table without names or a clock is as likely to hold one series a line.
_AXIS = re.compile(r".*[xyz]|(ch|channel)?\d*")


def _column(table: Header, at: int) -> str | int:
    return table.names[at] if table.names else at


def _ways_out(table: Header, at: int) -> str:
    column = _column(table, at)
    return f"Pass label={column!r} (--label) if it is a class, or group={column!r} (--group) if it says whose samples"


def check_width(table: Header, roles: Roles) -> None:
    are_numbered = len({re.sub(r"\d+", "", table.names[at]) for at in roles.channels}) == 1 if table.names else True
    if len(roles.channels) > _MOST_CHANNELS and are_numbered and (roles.is_unsure or not roles.clock):
        raise Ambiguous(
            f"{table.path} has {table.width} columns and no clock, so a line may be one series, or one sample of so "
            "many channels. Pass series='rows' (--series rows), with label=0 for a class; or series='columns'."
        )


def check_channels(table: Header, roles: Roles, cells: Cells) -> None:
    """Among measurements, a few whole numbers may be a label or a subject, and even steps may be a clock."""
    few = [at for at in roles.channels if _has_few_whole_numbers(table, at, cells[at])]
    if few and len(few) < len(roles.channels):
        values = listed(np.unique(cells[few[0]][np.isfinite(cells[few[0]])]).astype(np.int64).tolist(), 5)
        raise Ambiguous(
            f"{table.path}: column {_column(table, few[0])!r} holds only the whole numbers {values}, so it may be no "
            f"signal. {_ways_out(table, few[0])} these are. Or list the signals in `channels` (--channel)."
        )


def _has_few_whole_numbers(table: Header, at: int, values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    if (values != np.rint(values)).any() or not 0 < len(np.unique(values)) <= min(_FEW_VALUES, len(values) / 2):
        return False
    # Written with decimals, they pass for measurements unless they stay the same for long stretches.
    has_decimals = any(re.search("[.,]", row[at]) for row in table.dialect.sample if at < len(row))
    return not has_decimals or 4 * int(np.count_nonzero(np.diff(values))) <= len(values)


def check_unnamed_clock(table: Header, roles: Roles, cells: Cells) -> None:
    first = roles.channels[0]
    may_be = (
        table.names and not roles.clock and len(roles.channels) > 1 and not _AXIS.fullmatch(plain(table.names[first]))
    )
    if may_be and len(cells[first]) >= 8 and _even_step(cells[first]):
        raise _clock_or_channel(table, first)


def is_clock(table: Header, at: int, values: np.ndarray, unit: str | None, rate: float | None) -> bool:
    """Whether the first column of a table without a header is one."""
    if unit or any(clock.is_epoch(values[0], each) for each in clock.EPOCH_UNITS):
        return True
    steps = np.diff(values)
    if not len(steps) or np.mean(steps >= 0) < 0.95 or np.mean(steps > 0) < 0.5:
        return False
    step = _even_step(values)
    if step and rate and any(abs(step * clock.NANOS[each] * rate / 1e9 - 1) < 0.05 for each in clock.EPOCH_UNITS):
        return True
    raise _clock_or_channel(table, at)


def _even_step(values: np.ndarray) -> float | None:
    steps = np.diff(values[:1000].astype(np.float64))
    step = float(np.median(steps))
    return step if step > 0 and np.mean(np.abs(steps - step) <= step / 3) >= 0.9 else None


def _clock_or_channel(table: Header, at: int) -> Ambiguous:
    column = _column(table, at)
    return Ambiguous(
        f"{table.path}: column {column!r} rises as a clock would. Pass time={column!r} (--time {column}) if it is one, "
        "or time=False (--no-clock) if it is a channel."
    )


def check_unused(table: Header, roles: Roles, cells: Cells) -> None:
    """A column that is left out must not be what tells recordings or classes apart."""
    for at, is_source in roles.watched.items():
        counts = pc.value_counts(cells[at]).to_pylist()
        found = list(dict.fromkeys(filter(None, (class_name(each["values"]) for each in counts))))
        filled = sum(each["counts"] for each in counts if each["values"].strip())
        if len(found) > 1 and (is_source or (2 * len(found) <= filled and 2 * filled > len(cells[at]))):
            other = "list it in `channels` if it is a signal" if is_source else "leave it out by listing the `channels`"
            raise Ambiguous(
                f"{table.path}: column {_column(table, at)!r} has the values {listed(found, 5)}. "
                f"{_ways_out(table, at)} these are. Or {other} (--channel)."
            )
