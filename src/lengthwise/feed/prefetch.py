"""Make batches ahead on threads, where that pays."""

from collections.abc import Callable, Iterator
from itertools import islice
from time import perf_counter
from typing import Any

from lengthwise.base.checks import cores
from lengthwise.base.threads import on_threads

_WORTH_A_THREAD = 400e-6  # seconds a batch; below this, handing it over costs more than it saves
_TIMED = 3
_MOST_THREADS = 4  # enough to fill the memory bus


def prefetched(make: Callable[[Any], Any], rows: Iterator[Any], threads: int | None, always: bool) -> Iterator[Any]:
    """`map(make, rows)`. With `threads=None`, the first few batches are timed to decide."""
    if threads is None:
        quickest = float("inf")  # the first may include compilation
        for row in islice(rows, _TIMED):
            start = perf_counter()
            batch = make(row)
            quickest = min(quickest, perf_counter() - start)
            yield batch
        batch = None
        threads = min(cores(), _MOST_THREADS) if quickest > _WORTH_A_THREAD else int(always)
    yield from on_threads(make, rows, threads, threads + 1) if threads else map(make, rows)
