"""Make batches ahead on threads, where that pays."""

import os
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from time import perf_counter

from lengthwise.base.checks import cores
from lengthwise.base.threads import on_threads

_WORTH_A_THREAD = 300e-6  # seconds a batch; below this, handing it over costs more than it saves
_TIMED = 3
_COPYING_THREADS = 4  # These are enough to fill the memory bus.
_COMPUTING = 10e-3  # A batch that takes longer is computed, not just copied, so more threads help.
_COMPUTING_THREADS = 16


class Prefetch:
    """With `threads=None`, the first few batches are timed to decide. `least` is the fewest that it may pick."""

    def __init__(self, threads: int | None, least: int) -> None:
        self._threads, self._least = threads, least
        self._times: list[float] = []

    def __call__[Task, Result](self, make: Callable[[Task], Result], rows: Iterator[Task]) -> Generator[Result]:
        if self._threads is None:
            yield from (self._timed(make, row) for row in islice(rows, _TIMED))
            if len(self._times) >= _TIMED:  # the quickest counts, since the first may include compilation
                self._threads = self._threads_for(min(self._times))
        if self._threads:
            yield from on_threads(make, rows, self._threads, self._threads + 1)
        else:
            for row in rows:
                yield make(row)

    def _threads_for(self, seconds: float) -> int:
        if seconds <= _WORTH_A_THREAD:
            return self._least
        share = max(cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)  # Other ranks need cores too.
        return max(min(cores(), _COPYING_THREADS), min(share, _COMPUTING_THREADS) if seconds > _COMPUTING else 0)

    def _timed[Task, Result](self, make: Callable[[Task], Result], row: Task) -> Result:
        start = perf_counter()
        batch = make(row)
        self._times.append(perf_counter() - start)
        return batch
