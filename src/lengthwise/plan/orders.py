"""The batches of an epoch in each order, before they are dealt to ranks. Their number never changes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lengthwise.base.shuffle import draw_below, index_type, key_of, longest_first, runs_of, shuffle_spans, shuffled
from lengthwise.plan.blocks import BlockSchedule
from lengthwise.plan.cuts import caps, cut_batches, even_parts
from lengthwise.plan.draws import Draws, Lineup
from lengthwise.plan.shapes import best_widths
from lengthwise.plan.spec import Budget, Items

START, STOP, WIDTH, SECOND_WIDTH = range(4)  # These are the columns of a table of batches.

_PROBES = 4
_ATTEMPTS = 16


class Batches(NamedTuple):
    items: np.ndarray
    table: np.ndarray  # (batches, 4): each is a span of `items` or, if there are packs, of packs.
    packs: np.ndarray | None = None  # The edges of the packs in `items`.


@dataclass(frozen=True)
class Job:
    items: Items
    budget: Budget
    draws: Draws
    blocks: BlockSchedule | None
    seed: int
    shapes: dict[int, int] | None = None  # Under max_shapes, those that have been chosen already.

    @property
    def lengths(self) -> np.ndarray:
        assert isinstance(self.items.lengths, np.ndarray)
        return self.items.lengths

    def all_items(self, mixed: bool) -> np.ndarray:
        """For `mixed` draws, the file's order is forgotten. Equal weights stay together, to get their exact share."""
        items = np.arange(self.items.count, dtype=index_type(self.items.count))
        if not mixed or self.draws.weights is None:
            return items
        shuffled(items, key_of(self.seed, "lineup"))
        return items[np.argsort(self.draws.weights[items], kind="stable")]

    def longest_first(self) -> np.ndarray:
        if not self.draws.mixed:
            return longest_first(self.lengths)
        items = self.all_items(mixed=True)
        return items[longest_first(self.lengths[items])]

    def seconds(self, items: np.ndarray) -> np.ndarray:
        return self.lengths[:0] if self.items.second is None else self.items.second[items]


def table_of(edges: np.ndarray) -> np.ndarray:
    table = np.zeros((len(edges) - 1, 4), np.int64)
    table[:, START] = edges[:-1]
    table[:, STOP] = edges[1:]
    return table


def split(table: np.ndarray, count: int) -> np.ndarray:
    """Split batches, the last ones first, until there are `count`. The caller has checked that there are rows."""
    if count == len(table):
        return table
    sizes = table[:, STOP] - table[:, START]
    parts = np.ones(len(table), np.int64)
    while missing := count - parts.sum():
        parts[np.flatnonzero(parts < sizes)[-missing:]] += 1
    span, starts, stops = even_parts(table[:, START], table[:, STOP], parts)
    return np.column_stack([starts, stops, table[span, WIDTH:]])


class Arrangement(ABC):
    count: int  # Of batches.
    by_length = False  # The batches still have to be spread over the epoch.
    shapes: dict[int, int] | None = None  # Under max_shapes, the rows that go with each width.

    @abstractmethod
    def batches(self, epoch: int) -> Batches: ...

    def _fit_shapes(self, job: Job) -> np.ndarray:
        """Choose widths for batches as they come, and return the lengths rounded up to them."""
        self.shapes = job.shapes or self._best_shapes(job)
        widths = np.sort(list(self.shapes))
        return widths[np.searchsorted(widths[:-1], job.lengths)]

    def _best_shapes(self, job: Job) -> dict[int, int]:
        items, table, _ = self.batches(0)
        tops = np.maximum.reduceat(job.lengths[items], table[:, START])
        drawn = job.lengths if job.draws.weights is None else job.lengths[job.draws.weights > 0]
        widths = best_widths(np.append(tops, drawn.max()), job.budget, grouped=False)
        rows = caps(widths, widths[:0], job.budget.limits)
        rows = np.minimum(rows, job.draws.count) if job.budget.by_length else rows
        return dict(zip(widths.tolist(), rows.tolist()))


class Consecutive(Arrangement):
    """Shuffled or sequential: each batch is filled in turn, with `size` items or else as far as the budget allows."""

    def __init__(self, job: Job, mixed: bool, size: int | None) -> None:
        self._job, self._mixed, self._size = job, mixed, size
        self._lineup = None if job.draws.weights is None else Lineup(job.all_items(mixed), job.draws)
        self._lengths = job.items.lengths if isinstance(job.items.lengths, np.ndarray) else np.empty(0)
        self._count_batches()
        if job.budget.max_shapes and len(self._lengths):
            self._lengths = self._fit_shapes(job)
            self._count_batches()
        elif job.budget.max_shapes and size:
            self.shapes = {0: size}

    def _count_batches(self) -> None:
        job = self._job
        if self._size:
            self.count = -(-job.draws.count // self._size)
        elif self._lineup is not None:
            # Other items come each epoch, so allow for the longest that each place can hold.
            order, bounds = self._lineup.order, self._lineup.bounds
            seconds = self._lengths[:0] if job.items.second is None else bounds(job.seconds(order))
            self._safe = table_of(cut_batches(bounds(self._lengths[order]), seconds, job.budget.limits))
            self.count = max(len(self._safe), *(len(self._cut(epoch, 0).table) for epoch in range(_PROBES)))
        else:
            self.count = max(len(self._cut(-1, attempt).table) for attempt in range(_PROBES if self._mixed else 1))

    def _cut(self, epoch: int, attempt: int) -> Batches:
        job = self._job
        items = job.all_items(mixed=False) if self._lineup is None else self._lineup.pick(epoch)
        if self._mixed:
            shuffled(items, key_of(job.seed, epoch, attempt))
        if not self._size:
            return Batches(items, table_of(cut_batches(self._lengths[items], job.seconds(items), job.budget.limits)))
        edges = np.append(np.arange(0, len(items), self._size), len(items))
        if job.blocks:  # In a single span, the batches keep their order.
            job.blocks.arrange(items, edges[[0, -1]], edges, epoch)
        return Batches(items, table_of(edges))

    def batches(self, epoch: int) -> Batches:
        # Under a budget, a shuffle decides how many batches there are: draw until there are not too many.
        tries = (self._cut(epoch, attempt) for attempt in range(_ATTEMPTS))
        found = next((each for each in tries if len(each.table) <= self.count), None)
        if found is None and self._lineup is not None:
            found = Batches(self._lineup.pick(epoch), self._safe.copy())
        items, table, _ = found or self._cut(-1, epoch % _PROBES)
        table = split(table, self.count)
        if self.shapes and len(self._lengths):
            table[:, WIDTH] = np.maximum.reduceat(self._lengths[items], table[:, START])
        return Batches(items, table)


class AroundRandomRows(Arrangement):
    """`Nearby`: as many batches as sorting would give, each drawn around a random row."""

    def __init__(self, job: Job, width: int) -> None:
        self._job, self._width, self._lengths = job, width, job.lengths
        self._order = longest_first(job.lengths)
        falling = job.lengths[self._order]
        self.runs = runs_of(falling)
        self.count = len(cut_batches(falling, job.seconds(self._order), job.budget.limits)) - 1
        if job.budget.max_shapes:
            self._lengths = self._fit_shapes(job)

    def batches(self, epoch: int) -> Batches:
        job, order = self._job, self._order.copy()
        # Otherwise neighbours of one length would be neighbours in the file, which may be sorted by class.
        shuffle_spans(order, self.runs[:-1], self.runs[1:], key_of(job.seed, epoch, "ties"))
        lengths = self._lengths[order]
        seconds = np.maximum.accumulate(job.seconds(order)[::-1])[::-1].copy()  # These bounds fall too.

        def sizes_at(places: np.ndarray) -> np.ndarray:
            most = caps(lengths[places], seconds[places] if len(seconds) else seconds, job.budget.limits)
            return np.minimum(most, len(order))

        centres = draw_below(np.full(self.count, len(order)), np.arange(self.count), key_of(job.seed, epoch, "centres"))
        reach = self._width * sizes_at(centres)
        lows = np.maximum(centres - reach, 0)
        highs = np.minimum(centres + reach + 1, len(order))
        sizes = sizes_at(lows)
        places = draw_below(np.repeat(highs - lows, sizes), np.arange(sizes.sum()), key_of(job.seed, epoch))
        table = table_of(np.append(0, np.cumsum(sizes)))
        table[:, WIDTH] = lengths[lows]
        return Batches(order[places + np.repeat(lows, sizes)], table)
