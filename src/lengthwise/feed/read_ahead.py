"""Ask the system for the pages of a store that the plan will need next."""

import ctypes
import mmap
import sys
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Event
from typing import Any

import numpy as np

from lengthwise.base.threads import on_threads
from lengthwise.batch.base import Filler
from lengthwise.data.column import Column
from lengthwise.feed.planned import as_lists
from lengthwise.plan.draws import window_edges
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

    def __init__(self, filler: Filler, windows: int) -> None:
        self._filler, self._windows, items = filler, windows, filler.items
        self._columns = [each for each in filler.columns if each.data.nbytes > _SMALL_BYTES and sys.platform != "win32"]
        item_bytes = np.mean(items.pack or items.lengths) * items.step_bytes if self._columns else 0
        self._stretch_items = min(_STRETCH_BYTES / max(item_bytes, 1), _STRETCH_ITEMS)

    def rows(self, batches: Batches) -> Generator[list[int], None, None]:
        """Those of one rank's table."""
        return self._fetching(batches) if self._columns and len(batches.table) else as_lists(batches.table)

    def _fetching(self, batches: Batches) -> Generator[list[int], None, None]:
        filler, table, stopped = self._filler, batches.table, Event()
        items = int((table[:, STOP] - table[:, START]).sum())
        # Under `Blocks`, only the rows of a whole window lie side by side.
        edges = window_edges(len(table), self._windows if self._windows > 1 else int(items / self._stretch_items) + 1)
        stretches = [batches._replace(table=part) for part in np.split(table, edges[1:-1])]
        pagers = [_Pager(filler, column, stopped) for column in self._columns]

        def request(stretch: Batches) -> list[Future[None]]:
            return [reader.submit(pager.fetch, stretch) for pager in pagers if pager.lacks(stretch)]

        with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as reader:
            try:
                fetching = request(stretches[0])
                for stretch, following in zip(stretches, [*stretches[1:], None]):
                    # Batches need not wait for their stretch: they fault in what is not there yet.
                    current, fetching = fetching, request(following) if following else []
                    yield from as_lists(stretch.table)
                    for each in current:
                        each.result()
            finally:
                stopped.set()


class _Pager:
    """Brings the pages of one column into memory."""

    def __init__(self, filler: Filler, column: Column, stopped: Event) -> None:
        self._filler, self._column, self._stopped = filler, column, stopped
        self._huge: bool | None = None  # settled by the first stretch

    def _extents(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        addresses, steps = self._filler.spans(items, self._column)
        return addresses, addresses + steps.astype(np.int64) * self._column.step_bytes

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
        for values, _ in self._column.chunks:
            for advice in (mmap.MADV_RANDOM, mmap.MADV_HUGEPAGE) if huge else (mmap.MADV_NORMAL, mmap.MADV_NOHUGEPAGE):
                _libc().madvise(values.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE, values.nbytes, advice)
        return huge


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    return libc


def _runs(starts: np.ndarray, stops: np.ndarray, page: int) -> list[tuple[int, int]]:
    """Sorted extents as runs of whole pages."""
    starts, stops = starts // page * page, -(-stops // page) * page
    apart = np.flatnonzero(starts[1:] > stops[:-1])
    return list(zip(starts[np.append(0, apart + 1)].tolist(), stops[np.append(apart, -1)].tolist()))
