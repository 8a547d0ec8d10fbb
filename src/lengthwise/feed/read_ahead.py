"""Ask the system for the pages of a store that the plan will need next."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Event
from typing import Any

import numpy as np

from lengthwise.base.threads import on_threads
from lengthwise.dataset.column import Column
from lengthwise.feed.planned import as_lists
from lengthwise.layout.base import Filler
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


def large_columns(filler: Filler) -> list[Column]:
    return [column for column in filler.columns if column.data.nbytes > _SMALL_BYTES and sys.platform != "win32"]


def read_ahead(filler: Filler, columns: list[Column], batches: Batches, windows: int) -> Iterator[list[int]]:
    """The rows of one rank's table. While those of one stretch are used, a thread fetches the next."""
    table, items, stopped = batches.table, filler.items, Event()
    if not len(table):
        return
    item_bytes = max(np.mean(items.pack or items.lengths) * items.step_bytes, _STRETCH_BYTES / _STRETCH_ITEMS)
    size = int(_STRETCH_BYTES / item_bytes / np.mean(table[:, STOP] - table[:, START])) + 1
    if windows > 1:  # only the rows of a whole window lie side by side
        size = -(-len(table) // windows)
    modes: dict[Column, bool] = {}  # whether each is read in huge pages

    def request(start: int) -> list[Future[None]]:
        stretch = batches._replace(table=table[start : start + size])
        cold = [column for column in columns if len(stretch.table) and not _in_memory(filler, column, stretch)]
        return [reader.submit(_fetch, filler, column, stretch, modes, stopped) for column in cold]

    with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as reader:
        try:
            fetching = request(0)
            for start in range(0, len(table), size):
                # Batches need not wait for their stretch: they fault in what is not there yet.
                current, fetching = fetching, request(start + size)
                yield from as_lists(table[start : start + size])
                for each in current:
                    each.result()
        finally:
            stopped.set()


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    return libc


def _extents(filler: Filler, column: Column, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    addresses, steps = filler.spans(items, column)
    return addresses, addresses + steps.astype(np.int64) * column.step_bytes


def _in_memory(filler: Filler, column: Column, batches: Batches) -> bool:
    some = batches.table[:: len(batches.table) // _PROBES + 1, START]
    starts, stops = _extents(filler, column, batches.items[some if batches.packs is None else batches.packs[some]])
    pages, flag = (starts + stops) // 2 // mmap.PAGESIZE * mmap.PAGESIZE, ctypes.create_string_buffer(1)
    return all(_libc().mincore(page, 1, flag) or flag.raw[0] & 1 for page in pages.tolist())


def _runs(starts: np.ndarray, stops: np.ndarray, page: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorted extents as runs of whole pages."""
    starts, stops = starts // page * page, -(-stops // page) * page
    apart = np.flatnonzero(starts[1:] > stops[:-1])
    return starts[np.append(0, apart + 1)], stops[np.append(apart, -1)]


def _fetch(filler: Filler, column: Column, batches: Batches, modes: dict[Column, bool], stopped: Event) -> None:
    """Request a stretch in the order in which it lies on disk."""
    starts, stops = _extents(filler, column, used(batches))
    needed, advise = (stops - starts).sum(), _libc().madvise
    starts, stops = np.sort(starts), np.sort(stops)  # their union is the same, whichever end goes with which start
    if column not in modes:
        # Huge pages cost the system a tenth as much time, which pays if a good part of each is needed.
        firsts, lasts = _runs(starts, stops, _HUGE_PAGE)
        modes[column] = huge = sys.platform == "linux" and 4 * needed > (lasts - firsts).sum()
        for values, _ in column.chunks if sys.platform == "linux" else ():
            for advice in (mmap.MADV_RANDOM, mmap.MADV_HUGEPAGE) if huge else (mmap.MADV_NORMAL, mmap.MADV_NOHUGEPAGE):
                advise(values.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE, values.nbytes, advice)
    step, advice = (_HUGE_PAGE, _POPULATE_READ) if modes[column] else (_REQUEST_BYTES, mmap.MADV_WILLNEED)
    runs = zip(*(each.tolist() for each in _runs(starts, stops, step if modes[column] else mmap.PAGESIZE)))
    requests = [(at, min(stop - at, step)) for start, stop in runs for at in range(start, stop, step)]

    def send(lane: int) -> None:
        for at, size in requests[lane::_LANES]:
            if not stopped.is_set():
                advise(at, mmap.PAGESIZE if modes[column] else size, advice)  # one page brings in its huge page

    list(on_threads(send, range(_LANES), _LANES))
