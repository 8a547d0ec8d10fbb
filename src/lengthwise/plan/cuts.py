"""Cut a line of items into buckets or batches that keep the budget.

`t` is the length of each item, and `u` that of its second column (empty if it has none).
"""

import numpy as np

from lengthwise.base.jit import inline, kernel

Limits = tuple[int, ...]
_ALONE = 3  # a bucket of one batch is that same batch in every epoch, so its repeats cost this much more


@inline
def _cap(t: int, u: int, limits: Limits) -> int:
    t, u = max(t, 1), max(u, 1)
    return min(limits[0], limits[1] // t, limits[2] // t // t, limits[3] // t // u)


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
    t: np.ndarray, u: np.ndarray, lattice: bool, limits: Limits, per_mate: float, per_pair: float
) -> np.ndarray:
    """Buckets of whole batches, as rows of (end, rows a batch, longest t, longest u).

    A wide bucket pads more; a narrow one brings the same rows together again. Each ends where the sum of
    its padding and the price of its repeats is least per item.
    """
    buckets = []
    start = 0
    while start < len(t):
        top_t, top_u, cap, goal, real = -1, 0, 1, 0, 0
        best, least = (start, 0, 0, 0), np.inf
        for at in range(start, len(t)):
            count, second = at + 1 - start, u[at] if len(u) else 0
            if t[at] > top_t or second > top_u:
                top_t, top_u = max(top_t, t[at]), max(top_u, second)
                cap = _cap(top_t, top_u, limits)
                goal = (count + cap - 1) // cap * cap
            real += t[at] * second if lattice else t[at] + second
            if count == goal or at + 1 == len(t):
                goal += cap
                mates = min(cap, count) - 1.0
                padding = count * (top_t * top_u if lattice else top_t + top_u) - real
                repeats = mates * (per_mate + mates * per_pair)
                cost = (padding + repeats * (_ALONE if count <= cap else 1)) / count
                if cost <= least:
                    best, least = (at + 1, cap, top_t, top_u), cost
                elif count > 2 * (best[0] - start):
                    break
        buckets.append(best)
        start = best[0]
    out = np.empty((len(buckets), 4), np.int64)
    for at, bucket in enumerate(buckets):
        out[at, 0], out[at, 1], out[at, 2], out[at, 3] = bucket
    return out


def even_parts(starts: np.ndarray, stops: np.ndarray, parts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut each span into so many parts of nearly equal size: the span, start and stop of each part."""
    span = np.repeat(np.arange(len(parts)), parts)
    number = np.arange(len(span)) - (np.cumsum(parts) - parts)[span]
    size, extra = (each[span] for each in np.divmod(stops - starts, parts))
    first = starts[span] + number * size + np.minimum(number, extra)
    return span, first, first + size + (number < extra)
