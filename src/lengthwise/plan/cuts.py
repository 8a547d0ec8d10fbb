"""Cut a line of items into buckets or batches that keep the budget.

`t` is the length of each item, and `u` that of its second column (empty if it has none).
"""

import numpy as np

from lengthwise.base.jit import inline, kernel

Limits = tuple[int, ...]
_ALONE = 3  # a pool of one batch gives that same batch in every epoch, so its repeats cost this much more


@inline
def _cap(t: int, u: int, limits: Limits) -> int:
    t, u = max(t, 1), max(u, 1)
    # Each item fits on its own, even where one's `t` with another's `u` would not.
    return max(min(limits[0], limits[1] // t, limits[2] // t // t, limits[3] // t // u), 1)


@kernel
def caps(t: np.ndarray, u: np.ndarray, limits: Limits) -> np.ndarray:
    """The most rows that a batch can have, if its longest are these."""
    out = np.empty(len(t), np.int64)
    for at in range(len(t)):
        out[at] = _cap(t[at], u[at] if len(u) else 0, limits)
    return out


@kernel
def cut_batches(t: np.ndarray, u: np.ndarray, limits: Limits) -> np.ndarray:
    """The edges of the batches that come of filling each in turn."""
    edges = [0]
    top_t, top_u, cap = -1, 0, 0
    for at in range(len(t)):
        second = u[at] if len(u) else 0
        if t[at] > top_t or second > top_u:
            top_t, top_u = max(top_t, t[at]), max(top_u, second)
            cap = _cap(top_t, top_u, limits)
        if at - edges[-1] >= cap:
            edges.append(at)
            top_t, top_u = t[at], second
            cap = _cap(top_t, top_u, limits)
    edges.append(len(t))
    return np.array(edges)


@kernel
def cut_buckets(
    t: np.ndarray, u: np.ndarray, lattice: bool, limits: Limits, per_mate: float, per_pair: float, unit: int
) -> np.ndarray:
    """Buckets of a multiple of `unit` whole batches, as rows of (end, rows a batch, longest t, longest u, pool).

    A wide bucket pads more; a narrow one brings the same rows together again. Each ends where the sum of
    its padding and the price of its repeats is least per item. With one column, `t` falls, and equal lengths
    trade places across buckets, so the pool that a bucket draws from is larger than itself.
    """
    buckets = []
    start = first = 0
    while start < len(t):
        top_t, top_u, cap, goal, real, last = -1, 0, 1, 0, 0, start
        best, least = (start, 0, 0, 0, 0), np.inf
        first = start if len(u) else first if t[first] == t[start] else _end_of_run(t, first, t[start] + 1)
        for at in range(start, len(t)):
            count, second = at + 1 - start, u[at] if len(u) else 0
            if t[at] > top_t or second > top_u:
                top_t, top_u = max(top_t, t[at]), max(top_u, second)
                cap = _cap(top_t, top_u, limits)
                goal = -(-count // (cap * unit)) * cap * unit
            real += t[at] * second if lattice else t[at] + second
            if count == goal or at + 1 == len(t):
                goal += cap * unit
                last = last if at < last else at + 1 if len(u) else _end_of_run(t, at, t[at])
                mates, pool = min(cap, count) - 1.0, last - first
                padding = count * (top_t * top_u if lattice else top_t + top_u) - real
                cost = padding / count + _repeats(mates, pool, per_mate, per_pair)
                if cost <= least:
                    best, least = (at + 1, cap, top_t, top_u, pool), cost
                elif count > 2 * (best[0] - start):
                    break
        buckets.append(best)
        start = best[0]
    # The last bucket is whatever was left over, and its short rows make the most pairs: it may do better merged.
    if len(buckets) > 1 and not len(u):
        (middle, cap, top, _, pool), (end, last_cap, last_top, _, last_pool) = buckets[-2], buckets[-1]
        before = buckets[-3][0] if len(buckets) > 2 else 0
        apart = (middle - before) * _repeats(cap - 1.0, pool, per_mate, per_pair)
        apart += (end - middle) * _repeats(min(last_cap, end - middle) - 1.0, last_pool, per_mate, per_pair)
        pool = max(pool, end - before)
        if (end - middle) * (top - last_top) + (end - before) * _repeats(cap - 1.0, pool, per_mate, per_pair) < apart:
            buckets.pop()
            buckets[-1] = end, cap, top, 0, pool
    out = np.empty((len(buckets), 5), np.int64)
    for at, bucket in enumerate(buckets):
        out[at, 0], out[at, 1], out[at, 2], out[at, 3], out[at, 4] = bucket
    return out


@inline
def _repeats(mates: float, pool: int, per_mate: float, per_pair: float) -> float:
    """The price, for one item, of meeting its batch mates again."""
    return mates * (per_mate + mates * per_pair) * (_ALONE if pool < 2 * (mates + 1) else 1) / pool


@inline
def _end_of_run(t: np.ndarray, low: int, length: int) -> int:
    """The first place from `low` on at which the falling `t` is below `length`."""
    high = len(t)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if t[middle] >= length else (low, middle)
    return low


def even_parts(starts: np.ndarray, stops: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut each span into so many parts of nearly equal size: the span, start and stop of each part."""
    span = np.repeat(np.arange(len(parts)), parts)
    number = np.arange(len(span)) - (np.cumsum(parts) - parts)[span]
    size, extra = (each[span] for each in np.divmod(stops - starts, parts))
    first = starts[span] + number * size + np.minimum(number, extra)
    return span, first, first + size + (number < extra)
