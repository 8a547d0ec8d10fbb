"""Ask the system for the pages of a store that the plan will need next."""

import ctypes
import mmap
import os
import sys
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from threading import Event

import numpy as np

from lengthwise.base.cached import cached_property
from lengthwise.base.threads import check_not_forked, on_threads
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import Key
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import base_of
from lengthwise.feed.epochs import as_lists
from lengthwise.plan.blocks import group_edges
from lengthwise.plan.measures import used
from lengthwise.plan.orders import START, STOP, Batches

_SMALL_BYTES = 64 << 20  # a column this small is read in moments, in any order
_STRETCH_BYTES = 128 << 20
_STRETCH_ITEMS = 1 << 20
_REQUEST_BYTES = 128 << 10  # Linux may cut a larger request short
_HUGE_PAGE = 2 << 20
_POPULATE_READ = 22  # Linux 5.14 has it, and the mmap module does not
_LANES = 4  # a huge page is read while its thread waits, and a disk needs several requests to keep busy
_PROBES = 16


class ReadAhead:
    """While the batches of one stretch of an epoch are used, a thread fetches the next stretch."""

    def __init__(self, gather: Gather, groups: int) -> None:
        self._gather, self._groups = gather, groups
        first_keys = {key.column: key for key in reversed(gather.keys)}
        self._mapped = [
            (key, stored)
            for key in first_keys.values()
            if isinstance(stored := base_of(key.column), ArrowColumn) and stored.data.nbytes > _SMALL_BYTES
        ]

    @cached_property
    def _stretch_items(self) -> float:
        items = self._gather.items
        return min(_STRETCH_BYTES / max(np.mean(items.width or items.lengths) * items.step_bytes, 1), _STRETCH_ITEMS)

    @contextmanager
    def rows(self, batches: Batches) -> Iterator[Iterator[list[int]]]:
        """Those of one rank's table."""
        if self._mapped and len(batches.table) and sys.platform != "win32":
            with closing(self._fetching(batches)) as rows:
                yield rows
        else:
            yield as_lists(batches.table)

    def _fetching(self, batches: Batches) -> Generator[list[int]]:
        table = batches.table
        count = self._groups  # Under `Blocks`, only the rows of a whole group lie side by side.
        if count == 1:
            count += int((table[:, STOP] - table[:, START]).sum() / self._stretch_items)
        stretches = [batches._replace(table=part) for part in np.split(table, group_edges(len(table), count)[1:-1])]
        stopped, process = Event(), os.getpid()
        pagers = [_Pager(self._gather, key, stored, stopped) for key, stored in self._mapped]

        def request(stretch: Batches) -> list[Future[None]]:
            return [reader.submit(pager.fetch, stretch) for pager in pagers if pager.lacks(stretch)]

        with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as reader:
            try:
                fetching = request(stretches[0])
                for stretch, following in zip(stretches, [*stretches[1:], None]):
                    # Batches need not wait for their stretch: they fault in what is not there yet.
                    current, fetching = fetching, request(following) if following else []
                    yield from as_lists(stretch.table)
                    check_not_forked(process)
                    for each in current:
                        each.result()
            finally:
                stopped.set()


class _Pager:
    """Brings the pages of one column into memory."""

    def __init__(self, gather: Gather, key: Key, stored: ArrowColumn, stopped: Event) -> None:
        self._gather, self._key, self._stored, self._stopped = gather, key, stored, stopped
        self._huge: bool | None = None  # The first stretch settles this.

    def _extents(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The addresses between which the items lie. Fetching from a mapped column reads none of its values."""
        key, step_bytes = self._key, self._stored.step_bytes
        rows, starts = self._gather.locate(items)
        addresses, lengths, _, _ = key.column.fetch(rows)
        if starts is None:
            return addresses, addresses + lengths * step_bytes
        firsts = np.clip(starts + key.shift - len(key.before), 0, lengths)
        stops = np.minimum(firsts + (self._gather.items.width or 0), lengths)
        return addresses + firsts * step_bytes, addresses + stops * step_bytes

    def lacks(self, batches: Batches) -> bool:
        some = batches.table[:: len(batches.table) // _PROBES + 1, START]
        starts, stops = self._extents(batches.items[some if batches.packs is None else batches.packs[some]])
        pages, flag = (starts + stops) // 2 // mmap.PAGESIZE * mmap.PAGESIZE, ctypes.create_string_buffer(1)
        return not all(_libc().mincore(page, 1, flag) or flag.raw[0] & 1 for page in pages.tolist())

    def fetch(self, batches: Batches) -> None:
        """Request a stretch in the order in which it lies on disk."""
        # Their union is the same, whichever end goes with which start.
        starts, stops = map(np.sort, self._extents(used(batches)))
        if self._huge is None:
            self._huge = sys.platform == "linux" and self._choose_pages(starts, stops)
        runs = _runs(starts, stops, _HUGE_PAGE if self._huge else mmap.PAGESIZE)
        if self._huge:  # one page brings in its huge page
            advice, requests = _POPULATE_READ, [(at, mmap.PAGESIZE) for run in runs for at in range(*run, _HUGE_PAGE)]
        else:
            advice = mmap.MADV_WILLNEED
            requests = [(at, min(run[1] - at, _REQUEST_BYTES)) for run in runs for at in range(*run, _REQUEST_BYTES)]

        def send(lane: int) -> None:
            for at, size in requests[lane::_LANES]:
                if not self._stopped.is_set():
                    _libc().madvise(at, size, advice)

        list(on_threads(send, range(_LANES), _LANES))

    def _choose_pages(self, starts: np.ndarray, stops: np.ndarray) -> bool:
        """Huge pages cost the system a tenth as much time, which pays if a good part of each is needed."""
        huge = 4 * int((stops - starts).sum()) > sum(stop - start for start, stop in _runs(starts, stops, _HUGE_PAGE))
        for values, _ in self._stored.chunks:
            for advice in (mmap.MADV_RANDOM, mmap.MADV_HUGEPAGE) if huge else (mmap.MADV_NORMAL, mmap.MADV_NOHUGEPAGE):
                _libc().madvise(values.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE, values.nbytes, advice)
        return huge


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    return libc


def _runs(starts: np.ndarray, stops: np.ndarray, page: int) -> list[tuple[int, int]]:
    """Sorted extents as runs of whole pages."""
    starts, stops = starts // page * page, -(-stops // page) * page
    apart = np.flatnonzero(starts[1:] > stops[:-1])
    return list(zip(starts[np.append(0, apart + 1)].tolist(), stops[np.append(apart, -1)].tolist()))
