"""The batches of an epoch in each order, before they are dealt to ranks. Their number never changes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lengthwise.plan.cuts import caps, cut_batches, cut_buckets, even_parts
from lengthwise.plan.draws import Draws, Turns
from lengthwise.plan.shapes import best_widths, shape_rows
from lengthwise.plan.shuffle import draw_below, index_type, key_of, longest_first, shuffle_spans, shuffled
from lengthwise.plan.spec import Budget, Items

START, STOP, T, U = range(4)  # the columns of a table of batches; T and U bound their two lengths

# Meeting 1% more batch mates again is taken to be as bad as this many percent of padding.
_REPEAT_PRICE = 0.16
# The price goes up while the repeats are over the first share of a pair, and the padding is under the second.
_GOALS = (0.07, 0.03), (0.25, 0.045)
_PROBES = 4
_ATTEMPTS = 16


class Batches(NamedTuple):
    items: np.ndarray
    table: np.ndarray  # (batches, 4): each is a span of `items` or, if there are packs, of packs
    packs: np.ndarray | None = None  # the edges of the packs in `items`


@dataclass(frozen=True)
class Task:
    items: Items
    budget: Budget
    draws: Draws
    turns: Turns | None
    seed: int

    @property
    def t(self) -> np.ndarray:
        assert isinstance(self.items.lengths, np.ndarray)
        return self.items.lengths

    def second(self, items: np.ndarray) -> np.ndarray:
        return self.t[:0] if self.items.second is None else self.items.second[items]

    def line_up(self, epoch: int, mixed: bool, attempt: int = 0) -> np.ndarray:
        """The items of an epoch, shuffled or in their own order."""
        items = self.draws.pick(np.arange(self.items.count, dtype=index_type(self.items.count)), epoch)
        if mixed:
            shuffled(items, key_of(self.seed, epoch, attempt))
        if self.turns:
            self.turns.sort(items, np.array([0, len(items)]), epoch)
        return items


def table_of(edges: np.ndarray) -> np.ndarray:
    table = np.zeros((len(edges) - 1, 4), np.int64)
    table[:, START], table[:, STOP] = edges[:-1], edges[1:]
    return table


def split(table: np.ndarray, count: int) -> np.ndarray:
    """Split batches, the last ones first, until there are `count`. The caller has checked that there are rows."""
    sizes, parts = table[:, STOP] - table[:, START], np.ones(len(table), np.int64)
    if count == len(table):
        return table
    while missing := count - parts.sum():
        parts[np.flatnonzero(parts < sizes)[-missing:]] += 1
    span, starts, stops = even_parts(table[:, START], table[:, STOP], parts)
    return np.column_stack([starts, stops, table[span, T:]])


class Order:
    count: int  # of batches
    by_length = False  # the batches still have to be spread over the epoch
    shapes: dict[int, int] | None = None  # under max_shapes: the rows that go with each width

    def batches(self, epoch: int) -> Batches:
        raise NotImplementedError

    def _fit_shapes(self, task: Task) -> np.ndarray:
        """Choose widths for batches as they come, and return the lengths rounded up to them."""
        items, table, _ = self.batches(0)
        tops = np.maximum.reduceat(task.t[items], table[:, START])
        longest = task.t.max() if task.draws.weights is None else task.t[task.draws.weights > 0].max()
        widths = best_widths(np.append(tops, longest), task.budget, grouped=False)
        rows = caps(widths, widths[:0], task.budget.limits)
        rows = np.minimum(rows, task.draws.count) if task.budget.by_length else rows
        self.shapes = dict(zip(widths.tolist(), rows.tolist()))
        return widths[np.searchsorted(widths[:-1], task.t)]


class InTurn(Order):
    """Shuffled or sequential: each batch is filled in turn."""

    def __init__(self, task: Task, mixed: bool, size: int | None) -> None:
        self._task, self._mixed, self._size = task, mixed, size  # `size` is None if lengths decide it
        self._t = task.items.lengths
        self._count_batches()
        if task.budget.max_shapes and isinstance(self._t, np.ndarray):
            self._t = self._fit_shapes(task)
            self._count_batches()
        elif task.budget.max_shapes and size:
            self.shapes = {0: size}

    def _count_batches(self) -> None:
        task = self._task
        if self._size:
            self.count = -(-task.draws.count // self._size)
        elif task.draws.weights is not None:
            # Other items come each epoch, so allow for the longest that each place can hold.
            order = np.arange(task.items.count)
            counts = [len(self._cut(epoch, 0).table) for epoch in range(_PROBES)]
            self._safe = cut_batches(
                *(task.draws.bounds(order, x) if len(x) else x for x in self._lengths(order)),
                task.budget.limits,
            )
            self.count = max(len(self._safe) - 1, *counts)
        else:
            self.count = max(len(self._cut(-1, attempt).table) for attempt in range(_PROBES if self._mixed else 1))

    def _lengths(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._t[items], self._task.second(items)  # type: ignore[index]

    def _cut(self, epoch: int, attempt: int) -> Batches:
        items = self._task.line_up(epoch, self._mixed, attempt)
        if self._size:
            return Batches(items, table_of(np.append(np.arange(0, len(items), self._size), len(items))))
        return Batches(items, table_of(cut_batches(*self._lengths(items), self._task.budget.limits)))

    def batches(self, epoch: int) -> Batches:
        # Under a budget, a shuffle decides how many batches there are: draw until there are not too many.
        tries = (self._cut(epoch, attempt) for attempt in range(_ATTEMPTS))
        found = next((each for each in tries if len(each.table) <= self.count), None)
        if found is None and self._task.draws.weights is not None:
            found = Batches(self._task.line_up(epoch, mixed=False), table_of(self._safe))
        items, table, _ = found or self._cut(-1, epoch % _PROBES)
        table = split(table, self.count)
        if self.shapes and isinstance(self._t, np.ndarray):
            table[:, T] = np.maximum.reduceat(self._t[items], table[:, START])
        return Batches(items, table)


class ByLength(Order):
    """Buckets fitted to the lengths. The batch sizes are fixed, and the items of each bucket are shuffled."""

    by_length = True

    def __init__(self, task: Task) -> None:
        self._task = task
        self._order: np.ndarray | None = None  # kept only where it is costly to make again
        order = longest_first(task.t)
        t = task.draws.bounds(order, task.t)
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
        span, starts, stops = even_parts(self._edges[:-1], self._edges[1:], -(-np.diff(self._edges) // buckets[:, 1]))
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
        return cut_buckets(t, u, lattice, limits, price, price / max(mates - 1, 1))

    def _grid(self, order: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stripes by the first length, each sorted by the second, rising and falling in turn."""
        task = self._task
        t, u = task.t[order], second[order]
        usual, per_stripe = np.full_like(u, max(u.mean(), 1)), 2.0
        for _ in range(3):  # a stripe repeats mates once for each of its buckets
            stops = self._buckets(t, usual, per_stripe * len(t) / task.draws.count)[:, 0]
            stripe = np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
            span = 2 * int(u.max()) + 1
            grid = order[longest_first((len(stops) - stripe) * span + np.where(stripe % 2, -u, u))]
            buckets = self._buckets(task.draws.bounds(grid, task.t), task.draws.bounds(grid, second))
            per_stripe = len(buckets) / len(stops)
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
            task.turns.sort(items, self._edges, epoch)
            middles = items[(table[:, START] + table[:, STOP]) // 2]
            table = table[np.argsort(task.turns.of(middles, epoch), kind="stable")]
        return Batches(items, table)


def _room_to_widen(buckets: np.ndarray, t: np.ndarray) -> float:
    """By how much wider buckets would bring the repeats down to few, or the padding up to little."""
    counts = np.diff(buckets[:, 0], prepend=0).astype(np.float64)
    mates = np.minimum(buckets[:, 1], counts) - 1
    repeats = (counts * mates**2 / np.maximum(buckets[:, 4] - 1, 1)).sum() / max(counts @ mates, 1)
    padding = 1 - t.sum(dtype=np.int64) / max(counts @ buckets[:, T], 1)
    return float(min(max(min(repeats / few, little / max(padding, 1e-9)) for few, little in _GOALS), 2))


class Near(Order):
    """`Nearby`: as many batches as sorting would give, each drawn around a random row."""

    def __init__(self, task: Task, width: int) -> None:
        self._task, self._width, self._t = task, width, task.t
        self._order = longest_first(task.t)
        self.count = len(cut_batches(task.t[self._order], task.second(self._order), task.budget.limits)) - 1
        if task.budget.max_shapes:
            self._t = self._fit_shapes(task)

    def batches(self, epoch: int) -> Batches:
        task, limits = self._task, self._task.budget.limits
        total, t = len(self._order), self._t[self._order]
        u = np.maximum.accumulate(task.second(self._order)[::-1])[::-1].copy()  # falls, as t does

        def sizes(places: np.ndarray) -> np.ndarray:
            return np.minimum(caps(t[places], u[places] if len(u) else u, limits), total)

        centres = draw_below(np.full(self.count, total), np.arange(self.count), key_of(task.seed, epoch, "centres"))
        reach = self._width * sizes(centres)
        lows, highs = np.maximum(centres - reach, 0), np.minimum(centres + reach + 1, total)
        size = sizes(lows)
        places = draw_below(np.repeat(highs - lows, size), np.arange(size.sum()), key_of(task.seed, epoch))
        table = table_of(np.append(0, np.cumsum(size)))
        table[:, T] = t[lows]
        return Batches(self._order[places + np.repeat(lows, size)], table)
