"""Go through a lane: fetch and plan each group ahead of its turn, and join the items of a batch that spans several."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

import numpy as np

from lengthwise.base.aliases import Batch
from lengthwise.base.threads import check_not_forked
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import BatchShape
from lengthwise.data.chained import Chained
from lengthwise.data.dataset import Dataset
from lengthwise.data.groups import Reach
from lengthwise.feed.binding import Binding
from lengthwise.feed.builder import BatchBuilder, Build
from lengthwise.feed.grouped.census import Census, naming_rows
from lengthwise.plan.lanes import Run
from lengthwise.plan.orders import Batches
from lengthwise.plan.spec import Sizing


def plan_of(census: Census, group: int, binding: Binding, epoch: int) -> Batches:
    """A group's items in an epoch, and a table of its batches."""
    is_as_counted = binding.gather.items.count == census.items[group]
    if is_as_counted:
        with naming_rows(binding.row_numbers):
            batches = census.planner(group, binding).epoch(epoch, 1)
    if not is_as_counted or not (census.size or len(batches.table) == census.places[group]):
        raise ValueError(
            f"{type(census.job.layout).__name__} makes other items of some rows than of their lengths, classes and "
            "masks alone, so it cannot be planned in groups. Load the store without cache_bytes and order='blocks'."
        )
    return batches._replace(table=batches.table[:, 0])


def places_of(gather: Gather, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each item in the whole dataset, and the step at which it starts."""
    rows, starts = gather.locate(items)
    return rows if gather.row_numbers is None else gather.row_numbers[rows], 0 * rows if starts is None else starts


def finder(gather: Gather) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function from some of the gather's own rows, and starts in them, to its items."""
    if gather.parts is None:
        return lambda rows, starts: rows
    all_rows, all_starts = gather.parts.find(np.arange(len(gather.parts)))
    span = 2 * int(np.abs(all_starts).max(initial=0)) + 1
    keys = all_rows * span + all_starts
    return lambda rows, starts: keys.searchsorted(rows * span + starts)


class Excerpt(NamedTuple):
    """Some items with a copy of their rows, so that their group need not be held."""

    dataset: Dataset
    row_numbers: np.ndarray  # In the whole dataset.
    rows: np.ndarray  # Of each item, in the copy.
    starts: np.ndarray
    numbers: np.ndarray  # What `Step.items` calls them.

    @classmethod
    def of(cls, reach: Reach, rows: np.ndarray, starts: np.ndarray, numbers: np.ndarray) -> Excerpt:
        distinct, places = np.unique(rows, return_inverse=True)
        return cls(reach.copy(distinct), distinct, places, starts, numbers)


@dataclass
class Ready:
    """Rows that are at hand, and the order of their items."""

    builder: BatchBuilder
    sizing: Sizing
    build: Build
    plan: Batches
    place: int  # Of its items in the epoch.
    numbers: Callable[[np.ndarray], np.ndarray]
    reach: Reach | None = None

    def excerpt(self, start: int, stop: int) -> Excerpt:
        assert self.reach is not None
        items = self.plan.items[start:stop]
        return Excerpt.of(self.reach, *places_of(self.builder.gather, items), self.numbers(items))


class Reader:
    """It makes groups ready for one pass."""

    def __init__(self, census: Census, epoch: int, memory: BatchShape, sizing: Callable[[Binding], Sizing]) -> None:
        self._census, self._epoch, self._memory, self._sizing = census, epoch, memory, sizing
        self.dataset = census.groups.dataset
        self._first_items = np.cumsum(census.items) - census.items
        self._first_places = np.cumsum(census.draws) - census.draws

    def _ready(self, binding: Binding, plan: Batches, place: int, numbers: Callable[..., np.ndarray]) -> Ready:
        binding.builder.widths = self._census.widths
        builder, sizing = binding.builder_at(self._epoch), self._sizing(binding)
        return Ready(builder, sizing, builder.of_epoch(self._epoch, sizing, self._memory), plan, place, numbers)

    def numbering(self, group: int, binding: Binding) -> Callable[[np.ndarray], np.ndarray]:
        """Rows keep their numbers in the dataset. Parts of rows are counted group after group."""
        rows, first = binding.row_numbers, int(self._first_items[group])
        return rows.take if binding.gather.parts is None else lambda items: items.astype(np.int64) + first

    def open(self, group: int, stopped: Event | None = None) -> Ready:
        groups = self._census.groups
        reach, rows = groups.fetch(group, stopped), groups.rows(group)
        with naming_rows(rows):
            binding = Binding(reach.dataset(rows), self._census.job, rows)
        plan = plan_of(self._census, group, binding, self._epoch)
        ready = self._ready(binding, plan, int(self._first_places[group]), self.numbering(group, binding))
        build = ready.build

        def checked(items: np.ndarray, packs: np.ndarray | None, place: int, row: Sequence[int]) -> Batch:
            reach.check()
            batch = build(items, packs, place, row)
            reach.check()
            return batch

        ready.build, ready.reach = checked, reach
        return ready

    def stretches(self, groups: Iterator[tuple[Run, Ready]], sizes: Iterable[int]) -> Iterator[tuple[Ready, int, int]]:
        """So many items of a lane at a time, as a span of a plan. Those that lie in several groups are joined."""
        for earlier, ready, start, stop in walk(groups, sizes, Ready.excerpt):
            if earlier:
                ready = self.joined([*earlier, ready.excerpt(start, stop)], ready.place + start)
                start, stop = 0, len(ready.plan.items)
            yield ready, start, stop

    def joined(self, excerpts: list[Excerpt], place: int) -> Ready:
        columns = {}
        for name, column in self.dataset.by_name.items():
            columns[name] = Chained([each.dataset.by_name[name] for each in excerpts], column.stated)
            columns[name].whole = column
        row_numbers = np.concatenate([each.row_numbers for each in excerpts])
        binding = Binding(Dataset(columns), self._census.job, row_numbers)
        firsts = np.cumsum([0] + [len(each.dataset) for each in excerpts])
        rows = np.concatenate([each.rows + first for each, first in zip(excerpts, firsts)])
        items = finder(binding.gather)(rows, np.concatenate([each.starts for each in excerpts]))
        numbers = np.zeros(binding.gather.items.count, np.int64)
        numbers[items] = np.concatenate([each.numbers for each in excerpts])
        return self._ready(binding, Batches(items, np.empty((0, 4), np.int64)), place, numbers.take)


class Ahead[Opened]:
    """The group of each run in turn. Once `look_ahead` has been called, a thread opens the next one meanwhile."""

    def __init__(self, open: Callable[[int, Event], Opened], runs: Iterable[Run]) -> None:
        self._open, self._runs = open, deque(runs)
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="lengthwise")
        self._stopped, self._process = Event(), os.getpid()
        self._next: Future[Opened] | None = None
        self._looks_ahead = False

    def __iter__(self) -> Ahead[Opened]:
        return self

    def __next__(self) -> tuple[Run, Opened]:
        if not self._runs:
            raise StopIteration
        check_not_forked(self._process)
        self._submit()
        assert self._next is not None
        opened, self._next = self._next.result(), None
        run = self._runs.popleft()
        if self._looks_ahead:
            self._submit()
        return run, opened

    def _submit(self) -> None:
        if self._next is None and self._runs:
            self._next = self._pool.submit(self._open, self._runs[0].group, self._stopped)

    def look_ahead[Kept](self, tasks: Iterator[Kept]) -> Iterator[Kept]:
        """The tasks, of which the first has the network to itself."""
        for task in tasks:
            yield task
            del task
            break
        self._looks_ahead = True
        self._submit()
        yield from tasks

    def close(self) -> None:
        self._stopped.set()
        self._next = None
        if os.getpid() == self._process:
            self._pool.shutdown(cancel_futures=True)


def walk[Opened, Kept](
    groups: Iterator[tuple[Run, Opened]], sizes: Iterable[int], keep: Callable[[Opened, int, int], Kept]
) -> Iterator[tuple[list[Kept], Opened, int, int]]:
    """So many items of a lane at a time: what `keep` made of those in earlier groups, and the span of the others."""
    at = stop = 0
    opened: Opened | None = None
    for size in sizes:
        earlier = []
        while opened is None or size > stop - at:
            if opened is not None and stop > at:
                earlier.append(keep(opened, at, stop))
                size -= stop - at
            opened = None  # Its entry can be evicted to make room.
            (_, at, stop, _), opened = next(groups)
        yield earlier, opened, at, at + size
        at += size
