"""An open store: all of its rows at once, some of its blocks, or what its outlines say of some rows."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from threading import Event, Lock
from typing import Any

import numpy as np
import pyarrow as pa

from lengthwise.base.cached import cached_property
from lengthwise.base.threads import on_threads, on_threads_if_several
from lengthwise.data import arrays
from lengthwise.data.audio.column import ENCODED, shared_marks
from lengthwise.data.store.blocks import dealt, group_count
from lengthwise.data.store.cache import Cache
from lengthwise.data.store.index import Index, whole_shards
from lengthwise.data.store.manifest import Manifest, Shard
from lengthwise.data.store.mapped import Mapped
from lengthwise.data.store.outline import MARKS, Outline
from lengthwise.data.store.remote import TRANSFERS
from lengthwise.data.store.shards import MAGIC_BYTES, Span, damaged

_OPENED_ON_THREADS = 1 << 30  # Opening a store this large is mostly waiting for the disk.
_OPEN_OUTLINES = 40  # Those of a group. Groups that are counted one after the other have much the same ones.
_OPEN_EXTENTS = 2
_SCHEMA_BYTES = 4096


@dataclass(frozen=True)
class Fetched:
    """The rows of some blocks."""

    table: pa.Table
    rows: np.ndarray  # Their numbers in the store, which rise.
    check: Callable[[], None]  # It raises if their bytes have changed.


class _Recent:
    """The last few results that were asked for. Any thread may ask."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, Lock()
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()

    def get[Kept](self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        with self._lock:
            found = self._kept.pop(key, None)
        found = make() if found is None else found
        with self._lock:
            self._kept[key] = found
            while len(self._kept) > self._most:
                self._kept.popitem(last=False)
        return found

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()


class Store:
    def __init__(self, manifest: Manifest, files: Mapped | Cache, name: object) -> None:
        self.manifest, self.files, self.name = manifest, files, name
        self.is_streamed = isinstance(files, Cache)
        self.bytes = sum(shard.bytes for shard in manifest.shards)
        self._shard_firsts = arrays.starts_of([shard.rows for shard in manifest.shards])
        self._outlines, self._extents = _Recent(_OPEN_OUTLINES), _Recent(_OPEN_EXTENTS)
        self._holders: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return int(self._shard_firsts[-1])

    def release(self) -> None:
        """Let the cache evict what was kept open in case it is asked for again."""
        self._outlines.clear()
        self._extents.clear()

    @cached_property
    def schema(self) -> pa.Schema:
        if self.manifest.schema is not None:
            return self.manifest.schema
        if isinstance(self.files, Mapped):
            return self.table.schema
        first, read = self.manifest.shards[0], self.files.remote.read
        head = read(first.file, MAGIC_BYTES, min(_SCHEMA_BYTES, first.bytes - MAGIC_BYTES))
        size = 8 + int.from_bytes(head[4:8].to_pybytes(), "little")
        try:
            schema = pa.ipc.read_schema(head if size <= len(head) else read(first.file, MAGIC_BYTES, size))
        except (pa.ArrowException, OSError) as error:
            raise damaged(f"{self.name}/{first.file}", error) from None
        self._check_columns(schema, first)
        return schema

    def _check_columns(self, schema: pa.Schema, shard: Shard) -> None:
        if [(column.name, str(column.type)) for column in schema] != list(self.manifest.types.items()):
            raise damaged(f"{self.name}/{shard.file}", "its columns are not those in the manifest")

    def _table_in(self, span: Span, data: pa.Buffer, shard: Shard) -> pa.Table:
        table = span.table(data, self.manifest.schema, self.name)
        if table.schema != self.manifest.schema:
            self._check_columns(table.schema, shard)
        expected = shard.rows if span.blocks is None else span.blocks["rows"].sum()
        if len(table) != expected:
            raise damaged(f"{self.name}/{shard.file}", f"it has {len(table):,} rows, and the manifest says {expected}")
        return table

    @cached_property
    def table(self) -> pa.Table:
        """All rows of a store that is not streamed. This reads all offsets, and no values."""
        files = self.files
        assert isinstance(files, Mapped)

        def of(shard: Shard) -> pa.Table:
            return self._table_in(Span(shard.data), files.whole(shard.data), shard)

        shards = self.manifest.shards
        return pa.concat_tables(on_threads(of, shards, 8) if self.bytes > _OPENED_ON_THREADS else map(of, shards))

    @cached_property
    def index(self) -> Index | None:
        file = self.manifest.index
        return file and Index(self._copy_of(Span(file)))

    @cached_property
    def blocks(self) -> np.ndarray:
        return self.index.blocks if self.index else whole_shards(self.manifest.shards)

    @cached_property
    def block_firsts(self) -> np.ndarray:
        return arrays.starts_of(self.blocks["rows"])

    def fetch(self, numbers: np.ndarray, stopped: Event | None = None) -> Fetched:
        """The blocks with these numbers, which rise."""
        blocks = self.blocks[numbers]
        runs = np.split(blocks, np.flatnonzero((np.diff(numbers) > 1) | (np.diff(blocks["shard"]) > 0)) + 1)
        shards = [self.manifest.shards[run["shard"][0]] for run in runs]
        spans = [Span(shard.data, run if run["offset"][0] else None) for shard, run in zip(shards, runs)]
        held = self.files.open(spans, stopped)
        table = pa.concat_tables(map(self._table_in, spans, held.buffers, shards))
        return Fetched(table, arrays.ranges(self.block_firsts[numbers], self.block_firsts[numbers + 1]), held.check)

    @cached_property
    def _extent_firsts(self) -> np.ndarray:
        """The first block of each stretch that is fetched for a single row."""
        groups = dealt(self.blocks, group_count(self.blocks))
        return np.flatnonzero(np.diff(groups, prepend=-1, append=-1))

    def take(self, name: str, rows: np.ndarray) -> pa.Array:
        """A copy of one or more rows of a column, wherever they lie."""
        firsts = self._extent_firsts

        def take_from(extent: int, some: np.ndarray) -> pa.Array:
            fetched = self._extents.get(extent, partial(self.fetch, np.arange(firsts[extent], firsts[extent + 1])))
            try:
                fetched.check()
            except OSError:
                self._extents.clear()
                raise
            return arrays.whole_array(fetched.table[name].take(arrays.from_numpy(some)))

        return arrays.take(self.block_firsts[firsts], rows, take_from, self._on_threads)

    def outlined(self, key: str, rows: np.ndarray, type: pa.DataType) -> pa.Array | None:
        """One or more rows of a column of the outlines, or None if one of their shards lacks it."""

        def take_from(number: int, some: np.ndarray) -> pa.Array:
            shard = self.manifest.shards[number]
            if shard.outline is None:
                raise KeyError(key)
            span = Span(shard.outline)
            outline = self._outlines.get(number, lambda: Outline(self._copy_of(span), shard.rows))
            return outline.take(key, some).cast(type)

        try:
            return arrays.take(self._shard_firsts, rows, take_from, self._on_threads)
        except KeyError:
            return None

    def _copy_of(self, span: Span) -> pa.Buffer:
        """A copy in memory needs no watching, and leaves the cache free to evict the file."""
        (data,) = self.files.open([span]).buffers
        return pa.py_buffer(data.to_pybytes()) if self.is_streamed else data

    def _on_threads(self, function: Callable[[int], pa.Array], numbers: list[int]) -> Iterable[pa.Array]:
        return on_threads_if_several(function, iter(numbers), TRANSFERS if self.is_streamed else 1)

    def by_shard(self) -> Iterable[np.ndarray]:
        """The numbers of all rows, a shard at a time."""
        firsts = self._shard_firsts.tolist()
        return (np.arange(start, stop) for start, stop in pairwise(firsts) if stop > start)

    def recording(self, name: str, mark: int) -> np.ndarray:
        """The bytes of a shared recording of a column of encoded audio."""
        if name not in self._holders:
            found = [self._marks_in(name, rows) for rows in self.by_shard()]
            marks, rows = (np.concatenate(each) for each in zip(*found))
            order = np.argsort(marks)
            self._holders[name] = marks[order], rows[order]
        marks, rows = self._holders[name]
        place = marks.searchsorted(mark)
        if place == len(marks) or marks[place] != mark:
            raise damaged(self.name, "no row holds the recording of a segment")
        return arrays.bytes_of(self.take(name, rows[place : place + 1]).field("bytes"))[0]

    def _marks_in(self, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outlined = self.outlined(MARKS + name, rows, ENCODED.field("recording").type)
        marks = shared_marks(self.take(name, rows)) if outlined is None else arrays.to_numpy(outlined)
        return marks[marks != 0], rows[marks != 0]
