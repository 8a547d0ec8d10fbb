"""Ask the system for the pages of a store that the plan will need next."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Event
from typing import Any

import numpy as np

from lengthwise.feed.planned import rows_of
from lengthwise.layout.base import Filler
from lengthwise.plan.measures import used
from lengthwise.plan.orders import Batches

_SMALL_STORE = 32 << 20  # read in moments, in any order
_STRETCH_BYTES = 64 << 20
_REQUEST_BYTES = 128 << 10  # Linux may cut a larger request short
_PROBES = 32


def read_ahead(filler: Filler, batches: Batches, windows: int) -> Iterator[list[int]]:
    """The rows of one rank's table. While those of one stretch are used, a thread fetches the next."""
    table, items = batches.table, filler.items
    if sys.platform == "win32" or not len(table) or sum(c.data.nbytes for c in filler.columns) < _SMALL_STORE:
        yield from rows_of(table)
        return
    mean_bytes = np.mean(items.pack or items.lengths) * items.step_bytes * np.mean(table[:, 1] - table[:, 0])
    # Under `Blocks`, only a whole window's rows lie side by side.
    size = -(-len(table) // windows) if windows > 1 else int(_STRETCH_BYTES / max(mean_bytes, 1)) + 1
    stopped = Event()

    def fetch(start: int) -> None:
        if start < len(table):
            _fetch(filler, batches._replace(table=table[start : start + size]), stopped)

    with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as reader:
        try:
            fetching = reader.submit(fetch, 0)
            for start in range(0, len(table), size):
                fetching.result()
                fetching = reader.submit(fetch, start + size)
                yield from rows_of(table[start : start + size])
        finally:
            stopped.set()


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    return libc


def _fetch(filler: Filler, batches: Batches, stopped: Event) -> None:
    libc, page, flag = _libc(), mmap.PAGESIZE, ctypes.create_string_buffer(1)
    some = batches.table[:: len(batches.table) // _PROBES + 1, 0]
    probes = batches.items[some if batches.packs is None else batches.packs[some]]
    for column in filler.columns:
        addresses, steps = filler.spans(probes, column)
        middles = (addresses + steps.astype(np.int64) * column.step_bytes // 2).tolist()
        if all(libc.mincore(at - at % page, 1, flag) or flag.raw[0] & 1 for at in middles):
            continue  # in memory already
        addresses, steps = filler.spans(used(batches), column)
        order = np.argsort(addresses)
        starts = addresses[order] // page * page
        stops = np.maximum.accumulate((addresses + steps.astype(np.int64) * column.step_bytes)[order])
        apart = np.flatnonzero(starts[1:] > stops[:-1] + page)
        for start, stop in zip(starts[np.append(0, apart + 1)].tolist(), stops[np.append(apart, -1)].tolist()):
            for at in range(start, stop, _REQUEST_BYTES):
                libc.madvise(at, min(stop - at, _REQUEST_BYTES), mmap.MADV_WILLNEED)
            if stopped.is_set():
                return
