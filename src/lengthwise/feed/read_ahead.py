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

from lengthwise.dataset.column import Column
from lengthwise.feed.planned import rows_of
from lengthwise.layout.base import Filler
from lengthwise.plan.measures import used
from lengthwise.plan.orders import START, STOP, Batches

_SMALL_BYTES = 64 << 20  # a column this small is read in moments, in any order
_STRETCH_BYTES = 128 << 20
_STRETCH_ITEMS = 1 << 20
_REQUEST_BYTES = 128 << 10  # Linux may cut a larger request short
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

    def request(start: int) -> list[Future[None]]:
        stretch = batches._replace(table=table[start : start + size])
        cold = [column for column in columns if len(stretch.table) and not _in_memory(filler, column, stretch)]
        return [reader.submit(_fetch, filler, column, stretch, stopped) for column in cold]

    with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as reader:
        try:
            fetching = request(0)
            for start in range(0, len(table), size):
                fetched, fetching = fetching, request(start + size)
                for each in fetched:
                    each.result()
                yield from rows_of(table[start : start + size])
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


def _fetch(filler: Filler, column: Column, batches: Batches, stopped: Event) -> None:
    """Request a stretch in the order in which it lies on disk, with neighbours joined."""
    starts, stops = _extents(filler, column, used(batches))
    order = np.argsort(starts)
    starts, stops = starts[order] // mmap.PAGESIZE * mmap.PAGESIZE, np.maximum.accumulate(stops[order])
    apart = np.flatnonzero(starts[1:] > stops[:-1] + mmap.PAGESIZE)
    advise = _libc().madvise
    for start, stop in zip(starts[np.append(0, apart + 1)].tolist(), stops[np.append(apart, -1)].tolist()):
        for at in range(start, stop, _REQUEST_BYTES):
            if stopped.is_set():
                return
            advise(at, min(stop - at, _REQUEST_BYTES), mmap.MADV_WILLNEED)
