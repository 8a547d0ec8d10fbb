"""The default order under a budget: buckets fitted to the lengths."""

import numpy as np

from lengthwise.plan.cuts import caps, cut_buckets, even_parts
from lengthwise.plan.orders import START, Arrangement, Batches, T, Task, U, table_of
from lengthwise.plan.shapes import best_widths, shape_rows
from lengthwise.plan.shuffle import index_type, key_of, longest_first, shuffle_spans

# Meeting 1% more batch mates again is taken to be as bad as this many percent of padding.
_REPEAT_PRICE = 0.16
# The price goes up while the repeats are over the first share of a pair, and the padding is under the second.
_GOALS = (0.07, 0.03), (0.25, 0.045)


class ByLength(Arrangement):
    """The batch sizes are fixed, and the items of each bucket are shuffled."""

    by_length = True

    def __init__(self, task: Task) -> None:
        self._task = task
        # Every window gets whole batches of each bucket. One of rows from many windows would need all their blocks.
        self._windows = task.turns.windows if task.turns else 1
        self._order: np.ndarray | None = None  # kept only where it is costly to make again
        order = longest_first(task.t)
        t = task.draws.bounds(order, task.t[order])
        if task.budget.max_shapes:
            buckets = self._shape_buckets(t)
        elif task.items.second is None:
            buckets = self._buckets(t, t[:0])
            if (widen := _room_to_widen(buckets, t)) > 1.05:
                buckets = self._buckets(t, t[:0], widen**2)
        else:
            self._order, buckets = self._grid(order, task.items.second)
        self._edges = np.append(0, buckets[:, 0])
        # Equal lengths on both sides of an edge trade places too.
        tied = np.unique(t[self._edges[1:-1]]) if self._order is None else t[:0]
        self._ties = [len(t) - np.searchsorted(t[::-1], tied, side) for side in ("right", "left")]
        sizes = np.diff(self._edges)
        parts = np.maximum(-(-sizes // buckets[:, 1]), np.minimum(sizes, self._windows))
        span, starts, stops = even_parts(self._edges[:-1], self._edges[1:], parts)
        self._table = np.column_stack([starts, stops, buckets[span, T : U + 1]])
        if not task.budget.by_length and not task.budget.max_shapes:  # all full but the last
            self._table[:, :T] = table_of(np.append(np.arange(0, len(t), task.budget.batch_size), len(t)))[:, :T]
        self.count = len(self._table)

    def _buckets(self, t: np.ndarray, u: np.ndarray, weight: float = 1.0) -> np.ndarray:
        lattice, limits = self._task.items.lattice, self._task.budget.limits
        some = slice(None, None, len(t) // 4096 + 1)
        some_t, some_u = t[some].copy(), u[some].copy()
        work = np.mean(some_t * (1.0 * some_u) if lattice else some_t + some_u if len(u) else some_t)
        mates = np.minimum(caps(some_t, some_u, limits), len(t)).mean()
        # Half of the price goes by rows and half by pairs, which the large batches of short rows dominate.
        price = float(weight * _REPEAT_PRICE * work / 2)
        return cut_buckets(t, u, lattice, limits, price, price / max(mates - 1, 1), self._windows)

    def _grid(self, order: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stripes by the first length, each sorted by the second, rising and falling in turn."""
        task = self._task
        t, u = task.t[order], second[order]
        usual, per_stripe = np.full_like(u, max(u.mean(), 1)), 2.0
        span = 2 * int(u.max()) + 1
        for _ in range(3):  # a stripe repeats mates once for each of its buckets
            sizes = np.diff(self._buckets(t, usual, per_stripe * len(t) / task.draws.count)[:, 0], prepend=0)
            stripes = np.arange(len(sizes), dtype=index_type((len(sizes) + 1) * span))
            moves = longest_first(
                np.repeat((len(sizes) - stripes) * span, sizes) + np.repeat(1 - stripes % 2 * 2, sizes) * u
            )
            grid = order[moves]
            buckets = self._buckets(task.draws.bounds(grid, t[moves]), task.draws.bounds(grid, u[moves]))
            assumed, per_stripe = per_stripe, len(buckets) / len(sizes)
            if abs(per_stripe - assumed) < assumed / 5:
                break
        return grid, buckets

    def _shape_buckets(self, t: np.ndarray) -> np.ndarray:
        budget = self._task.budget
        widths = best_widths(t, budget, grouped=True)[::-1].copy()
        stops = len(t) - np.searchsorted(t[::-1], np.append(widths[1:], -1).astype(t.dtype), "right")
        rows = shape_rows(np.diff(stops, prepend=0), caps(widths, widths[:0], budget.limits), budget)
        self.shapes = dict(zip(widths.tolist(), rows.tolist()))
        return np.column_stack([stops, rows, widths, np.zeros_like(stops)])

    def batches(self, epoch: int) -> Batches:
        task, table = self._task, self._table
        items = task.draws.pick(longest_first(task.t) if self._order is None else self._order.copy(), epoch)
        shuffle_spans(items, *self._ties, key_of(task.seed, epoch, "ties"))
        shuffle_spans(items, self._edges[:-1], self._edges[1:], key_of(task.seed, epoch))
        if task.turns:
            table = table[task.turns.arrange(items, self._edges, np.append(table[:, START], len(items)), epoch)]
        return Batches(items, table)


def _room_to_widen(buckets: np.ndarray, t: np.ndarray) -> float:
    """By how much wider buckets would bring the repeats down to few, or the padding up to little."""
    counts = np.diff(buckets[:, 0], prepend=0).astype(np.float64)
    mates = np.minimum(buckets[:, 1], counts) - 1
    repeats = (counts * mates**2 / np.maximum(buckets[:, 4] - 1, 1)).sum() / max(counts @ mates, 1)
    padding = 1 - t.sum(dtype=np.int64) / max(counts @ buckets[:, T], 1)
    return float(min(max(min(repeats / few, little / max(padding, 1e-9)) for few, little in _GOALS), 2))
