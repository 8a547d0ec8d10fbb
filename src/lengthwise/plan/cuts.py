"""Cut a line of items into buckets or batches that keep the budget.

`seconds` are the lengths of the items' second column. The array is empty if they have none.
"""

from typing import NamedTuple

import numpy as np

from lengthwise.base.jit import inline, kernel

Limits = tuple[int, ...]
_ALONE = 3  # A pool of one batch gives that same batch in every epoch, so its repeats cost this much more.


class Buckets(NamedTuple):
    stops: np.ndarray
    rows: np.ndarray  # The most in one batch.
    widths: np.ndarray
    second_widths: np.ndarray
    pools: np.ndarray  # The items that each draws from. Equal lengths trade places, so these exceed its own.


@inline
def _cap(length: int, second: int, limits: Limits) -> int:
    rows, tokens, attention, lattice = limits
    length = max(length, 1)
    # Each item fits on its own, even where one's length with another's second length would not.
    return max(min(rows, tokens // length, attention // length // length, lattice // length // max(second, 1)), 1)


@kernel
def caps(lengths: np.ndarray, seconds: np.ndarray, limits: Limits) -> np.ndarray:
    """The most rows that a batch can have, if its longest are these."""
    out = np.empty(len(lengths), np.int64)
    for at in range(len(lengths)):
        out[at] = _cap(lengths[at], seconds[at] if len(seconds) else 0, limits)
    return out


@kernel
def cut_batches(lengths: np.ndarray, seconds: np.ndarray, limits: Limits) -> np.ndarray:
    """The edges of the batches that come of filling each in turn."""
    edges = [0]
    width, second_width, cap = -1, 0, 0
    for at in range(len(lengths)):
        second = seconds[at] if len(seconds) else 0
        if lengths[at] > width or second > second_width:
            width, second_width = max(width, lengths[at]), max(second_width, second)
            cap = _cap(width, second_width, limits)
        if at - edges[-1] >= cap:
            edges.append(at)
            width, second_width = lengths[at], second
            cap = _cap(width, second_width, limits)
    edges.append(len(lengths))
    return np.array(edges)


@kernel
def count_sorted(groups: np.ndarray, lengths: np.ndarray, counts: np.ndarray, limits: Limits) -> np.ndarray:
    """The batches that each group fills, longest items first, if it has so many items of each length.

    The entries come group after group, and the lengths of each group fall.
    """
    batches = np.zeros(groups[-1] + 1, np.int64)
    room = 0  # In the last batch.
    for at in range(len(groups)):
        if at and groups[at] != groups[at - 1]:
            room = 0
        room -= counts[at]
        if room < 0:
            cap = _cap(lengths[at], 0, limits)
            more = (cap - 1 - room) // cap
            batches[groups[at]] += more
            room += more * cap
    return batches


@kernel
def cut_buckets(
    lengths: np.ndarray,  # With one column, they fall.
    seconds: np.ndarray,
    least_unit: int,  # A bucket has a multiple of so many whole batches,
    units: np.ndarray | None,  # or of more, where one of its items asks for that.
    lattice: bool,
    limits: Limits,
    prices: tuple[float, float],
) -> np.ndarray:
    """One row for each bucket, with the fields of `Buckets`.

    A wide bucket pads more; a narrow one brings the same rows together again. Each ends where the sum of
    its padding and the price of its repeats is least per item.
    """
    buckets = []
    start = pool_start = 0
    while start < len(lengths):
        if len(seconds):
            pool_start = start
        elif lengths[pool_start] != lengths[start]:
            pool_start = _end_of_run(lengths, pool_start, lengths[start] + 1)
        width, second_width, cap, unit = -1, 0, 1, least_unit
        next_whole = real = 0
        pool_stop = start
        best, least = (start, 0, 0, 0, 0), np.inf
        for at in range(start, len(lengths)):
            count = at + 1 - start
            second = seconds[at] if len(seconds) else 0
            asked = unit if units is None else units[at]
            if lengths[at] > width or second > second_width or asked > unit:
                width, second_width, unit = max(width, lengths[at]), max(second_width, second), max(unit, asked)
                cap = _cap(width, second_width, limits)
                next_whole = -(-count // (cap * unit)) * cap * unit
            real += lengths[at] * second if lattice else lengths[at] + second
            if count < next_whole and at + 1 < len(lengths):
                continue
            next_whole += cap * unit
            if at >= pool_stop:
                pool_stop = at + 1 if len(seconds) else _end_of_run(lengths, at, lengths[at])
            padding = count * (width * second_width if lattice else width + second_width) - real
            cost = padding / count + _repeats(min(cap, count), pool_stop - pool_start, prices)
            if cost <= least:
                best, least = (at + 1, cap, width, second_width, pool_stop - pool_start), cost
            elif count > 2 * (best[0] - start):
                break
        buckets.append(best)
        start = best[0]
    # The last bucket is whatever was left over, and its short rows make the most pairs: it may do better merged.
    if len(buckets) > 1 and not len(seconds):
        middle, cap, width, _, pool = buckets[-2]
        end, last_cap, last_width, _, last_pool = buckets[-1]
        before = buckets[-3][0] if len(buckets) > 2 else 0
        apart = (middle - before) * _repeats(cap, pool, prices)
        apart += (end - middle) * _repeats(min(last_cap, end - middle), last_pool, prices)
        pool = max(pool, end - before)
        if (end - middle) * (width - last_width) + (end - before) * _repeats(cap, pool, prices) < apart:
            buckets.pop()
            buckets[-1] = end, cap, width, 0, pool
    out = np.empty((len(buckets), 5), np.int64)
    for at, bucket in enumerate(buckets):
        out[at, 0], out[at, 1], out[at, 2], out[at, 3], out[at, 4] = bucket
    return out


@inline
def _repeats(rows: int, pool: int, prices: tuple[float, float]) -> float:
    """The price, for one item, of meeting its batch mates again."""
    per_mate, per_pair = prices
    mates = rows - 1.0
    return mates * (per_mate + mates * per_pair) * (_ALONE if pool < 2 * rows else 1) / pool


@inline
def _end_of_run(lengths: np.ndarray, low: int, length: int) -> int:
    """The first place from `low` on at which the falling `lengths` are below `length`."""
    high = len(lengths)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if lengths[middle] >= length else (low, middle)
    return low


def even_parts(starts: np.ndarray, stops: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut each span into so many parts of nearly equal size: the span, start and stop of each part."""
    span = np.repeat(np.arange(len(parts)), parts)
    number = np.arange(len(span)) - (np.cumsum(parts) - parts)[span]
    size, extra = (each[span] for each in np.divmod(stops - starts, parts))
    first = starts[span] + number * size + np.minimum(number, extra)
    return span, first, first + size + (number < extra)
