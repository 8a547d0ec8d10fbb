"""A stored dataset as groups of blocks, each of which is a small dataset of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import checksum
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import decodable
from lengthwise.data.column import Column, Origin, ReadStored, View
from lengthwise.data.dataset import Dataset
from lengthwise.data.store.blocks import BLOCK, EXTENT_BYTES, dealt, group_count
from lengthwise.data.store.columns import Blank, Stored, column_of, outlined
from lengthwise.data.store.index import Histogram
from lengthwise.data.store.store import Fetched, Store


def origin_of(dataset: Dataset) -> Origin | None:
    return next(filter(None, (column.origin() for column in dataset.by_name.values())), None)


def _within(dataset: Dataset, rows: np.ndarray, read: ReadStored) -> Dataset:
    columns = {name: column.within(rows, read) for name, column in dataset.by_name.items()}
    for name, column in columns.items():
        column.whole = dataset.by_name[name]
    return Dataset(columns)


@dataclass(frozen=True)
class Reach:
    """The rows of a dataset that are at hand. Any others are fetched one extent at a time."""

    whole: Dataset
    fetched: dict[Store, Fetched]

    def _read(self, column: Stored, rows: np.ndarray) -> Column:
        fetched = self.fetched.get(column.store)
        if fetched is not None:
            there = column_of(column.store, column.name, fetched.table[column.name])
            if np.array_equal(fetched.rows, rows):
                return there
            places = fetched.rows.searchsorted(rows)
            if np.array_equal(fetched.rows.take(places, mode="clip"), rows):
                return View(there, places, there.stated)
        return View(column, rows, column.stated)

    def _copy(self, column: Stored, rows: np.ndarray) -> Column:
        found = self._read(column, rows)
        data = found.encoded(np.arange(len(rows)), set()) if found.is_encoded else arrays.copied(found.arrow())
        return decodable(ArrowColumn(data, found.stated))

    def dataset(self, rows: np.ndarray) -> Dataset:
        """These rows. Their entries stay in the cache for as long as the result is held."""
        return _within(self.whole, rows, self._read)

    def copy(self, rows: np.ndarray) -> Dataset:
        """The same in memory."""
        self.check()
        copied = _within(self.whole, rows, self._copy)
        self.check()
        return copied

    def check(self) -> None:
        for fetched in self.fetched.values():
            fetched.check()


class Groups:
    """`sizes` are the bytes of an extent and of a group, if those are not the usual ones.

    Each group has extents from all over each store, unless they are to be `in_order`.
    """

    def __init__(self, dataset: Dataset, origin: Origin, sizes: tuple[int, int] | None, in_order: bool) -> None:
        self.dataset, self._origin = dataset, origin
        self.stores: list[Store] = list(dict.fromkeys(each for each in origin.sources if isinstance(each, Store)))
        self._order, self._sorted = _sorting(origin.rows)
        source_firsts = arrays.starts_of(list(map(len, origin.sources)))
        used = [self._used_blocks(each, first) for each, first in zip(origin.sources, source_firsts.tolist())]
        stored = [each.blocks for each in used if each.store is not None and len(each.blocks)]
        all_stored = np.concatenate(stored or [np.zeros(1, BLOCK)])
        size, window = sizes or (EXTENT_BYTES, None)
        count = group_count(all_stored) if window is None else max(math.ceil(all_stored["bytes"].sum() / window), 1)
        self._sources = [each for each in used if len(each.blocks)]
        groups_before = 0
        for source in self._sources:
            source.deal(count, size, groups_before if in_order else None)
            groups_before = int(source.groups.max()) + 1
        self._numbers = np.unique(np.concatenate([source.groups for source in self._sources]))

    def _used_blocks(self, source: Store | range, first: int) -> _Source:
        if isinstance(source, Store):
            blocks = source.blocks
        else:  # Rows in memory can be cut anywhere.
            blocks = np.zeros(min(len(source), 1 << 14), BLOCK)
            blocks["rows"] = blocks["bytes"] = np.diff(np.linspace(0, len(source), len(blocks) + 1).astype(np.int64))
        edges = first + arrays.starts_of(blocks["rows"])
        edges = edges if self._sorted is None else self._sorted.searchsorted(edges)
        numbers = np.flatnonzero(np.diff(edges))
        store = source if isinstance(source, Store) else None
        return _Source(store, numbers, blocks[numbers], edges[numbers], edges[numbers + 1])

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def is_rising(self) -> bool:
        """Whether the dataset has its rows in the order of its stores."""
        return self._order is None

    def identity(self) -> str:
        """It differs if the rows or their groups do."""
        shards = np.array([shard.sha256 for store in self.stores for shard in store.manifest.shards], "S").view(
            np.uint8
        )
        total = checksum(shards, self._origin.rows, *(source.groups for source in self._sources))
        return f"{len(self.dataset)} rows in {len(self)} groups, {total}"

    def _totals(self, count: Callable[[_Source], np.ndarray]) -> np.ndarray:
        size = int(self._numbers[-1]) + 1
        totals = np.sum([np.bincount(each.groups, count(each), size) for each in self._sources], axis=0)
        return totals[self._numbers].astype(np.int64)

    def row_counts(self) -> np.ndarray:
        return self._totals(lambda source: source.stops - source.starts)

    def byte_counts(self, store: Store) -> np.ndarray:
        """What each group takes of a store."""
        return self._totals(lambda source: source.blocks["bytes"] * (source.store is store))

    def rows(self, group: int) -> np.ndarray:
        """The numbers of a group's rows in the dataset."""
        chosen = [(source, source.places(self._numbers[group])) for source in self._sources]
        places = np.concatenate([arrays.ranges(source.starts[some], source.stops[some]) for source, some in chosen])
        return places if self._order is None else self._order[places]

    def outline(self, rows: np.ndarray) -> Dataset:
        """Some rows as planning needs them. It fetches no block, unless a store lacks outlines."""
        return _within(self.dataset, rows, outlined)

    def fetch(self, group: int, stopped: Event | None = None) -> Reach:
        fetched = {}
        for store in self.stores:
            store.release()
            own = [each.numbers[each.places(self._numbers[group])] for each in self._sources if each.store is store]
            if sum(map(len, own)):
                fetched[store] = store.fetch(np.unique(np.concatenate(own)), stopped)
        return Reach(self.dataset, fetched)

    def histogram(self) -> Histogram | None:
        """That of the store's index, if it is of these very rows and groups."""
        origins = [column.origin() for column in self.dataset.by_name.values()]
        if not all(each and each.rows is None and each.sources == self.stores[:1] for each in origins):
            return None
        index, (source,) = self.stores[0].index, self._sources
        if index is None or len(self) != self._numbers[-1] + 1 or not np.array_equal(index.groups, source.groups):
            return None
        histogram = index.histogram()
        is_sound = all(each.min() >= 0 for each in [histogram.groups, histogram.rows, *histogram.longest.values()])
        is_whole = is_sound and np.array_equal(np.bincount(histogram.groups, histogram.rows), self.row_counts())
        return histogram if is_whole else None  # Kernels would trust it.

    def stand_in(self, lengths: dict[str, np.ndarray], count: int) -> Dataset:
        """So many rows that have these lengths in the store's columns of sequences, and no real values."""

        def read(column: Stored, rows: np.ndarray) -> Column:
            if not column.is_numeric:
                return ArrowColumn(pa.nulls(count, column.type), column.stated)
            return Blank(column.type, column.stated, lengths.get(column.name, np.ones(count, np.int64)))

        return _within(self.dataset, np.arange(count), read)


@dataclass
class _Source:
    """The blocks of a store, or of rows in memory, that hold rows of the dataset."""

    store: Store | None
    numbers: np.ndarray
    blocks: np.ndarray
    starts: np.ndarray  # Each block's rows lie between these among the dataset's, once those are sorted by their place.
    stops: np.ndarray

    def deal(self, count: int, size: int, first_in_order: int | None) -> None:
        if first_in_order is None:
            self.groups = dealt(self.blocks, count, size)
        else:
            before = arrays.starts_of(self.blocks["bytes"])
            self.groups = first_in_order + before[:-1] * count // before[-1]

    def places(self, group: int) -> np.ndarray:
        return np.flatnonzero(self.groups == group)


def _sorting(rows: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The order that sorts some rows, unless they are sorted; and the result."""
    if rows is None or not (rows[1:] < rows[:-1]).any():
        return None, rows
    order = np.argsort(rows, kind="stable")
    return order, rows[order]
