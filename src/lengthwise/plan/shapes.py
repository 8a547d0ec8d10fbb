"""Choose the few batch shapes that pad least."""

import numpy as np

from lengthwise.plan.cuts import caps
from lengthwise.plan.spec import Budget

_CANDIDATES = 1024


def best_widths(lengths: np.ndarray, budget: Budget, grouped: bool) -> np.ndarray:
    """At most `max_shapes` rising widths, the last one the longest length, to round `lengths` up to.

    If `grouped`, the rows of each width make up batches, and the filler rows of the last one count too.
    """
    widths, counts = np.unique(lengths, return_counts=True)
    below = np.cumsum(counts)
    if len(widths) > _CANDIDATES:  # half by share of the rows, and half by size, for a long tail
        by_rows = np.searchsorted(below, np.linspace(0, below[-1], _CANDIDATES // 2))
        by_size = np.searchsorted(widths, np.linspace(0, widths[-1], _CANDIDATES // 2))
        kept = np.union1d(by_rows, by_size)
        widths, below = widths[kept], below[kept]
    count = below[None, :] - np.append(0, below[:-1])[:, None]  # [i, j]: the rows of widths i to j
    rows = np.maximum(count, 1)
    if grouped:
        cap = caps(widths, widths[:0], budget.limits)
        rows = -(-rows // cap) * shape_rows(rows, cap, budget)
    cost = np.where(count > 0, rows * widths.astype(np.float64), np.inf)
    least, firsts = cost[0], []
    for _ in range(min(budget.max_shapes or 1, len(widths)) - 1):
        total = np.append(0, least[:-1])[:, None] + cost
        firsts.append(total.argmin(axis=0))
        least = total.min(axis=0)
    chosen = [len(widths) - 1]
    for first in reversed(firsts):
        if not first[chosen[-1]]:
            break
        chosen.append(first[chosen[-1]] - 1)
    return widths[chosen[::-1]]


def shape_rows(count: np.ndarray, cap: np.ndarray, budget: Budget) -> np.ndarray:
    """The rows in each batch of a bucket: `batch_size` as asked, or else as few as leave the least filler."""
    return -(-count // -(-count // cap)) if budget.by_length else np.broadcast_to(cap, np.shape(count))
