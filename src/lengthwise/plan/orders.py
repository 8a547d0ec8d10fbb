"""The batches of an epoch in each order, before they are dealt to ranks. Their number never changes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lengthwise.plan.cuts import caps, cut_batches, even_parts
from lengthwise.plan.draws import Draws, Turns
from lengthwise.plan.shapes import best_widths
from lengthwise.plan.shuffle import draw_below, index_type, key_of, longest_first, shuffled
from lengthwise.plan.spec import Budget, Items

START, STOP, T, U = range(4)  # the columns of a table of batches; T and U bound their two lengths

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


class Arrangement:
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


class InTurn(Arrangement):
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
            t, u = (task.draws.bounds(order, each) if len(each) else each for each in self._lengths(order))
            self._safe = cut_batches(t, u, task.budget.limits)
            self.count = max(len(self._safe) - 1, *counts)
        else:
            self.count = max(len(self._cut(-1, attempt).table) for attempt in range(_PROBES if self._mixed else 1))

    def _lengths(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._t[items], self._task.second(items)  # type: ignore[index]

    def _cut(self, epoch: int, attempt: int) -> Batches:
        items = self._task.line_up(epoch, self._mixed, attempt)
        if self._size:
            edges = np.append(np.arange(0, len(items), self._size), len(items))
            if self._task.turns:  # in a single span, the batches keep their order
                self._task.turns.arrange(items, edges[[0, -1]], edges, epoch)
            return Batches(items, table_of(edges))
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


class Near(Arrangement):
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
