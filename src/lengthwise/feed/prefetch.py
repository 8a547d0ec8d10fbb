"""Make batches ahead on threads, where that pays."""

from collections.abc import Callable, Generator, Iterator
from itertools import islice
from time import perf_counter

from lengthwise.base.checks import cores
from lengthwise.base.threads import Result, Task, on_threads

_WORTH_A_THREAD = 300e-6  # seconds a batch; below this, handing it over costs more than it saves
_TIMED = 3
_MOST_THREADS = 4  # enough to fill the memory bus


class Prefetch:
    """With `threads=None`, the first few batches are timed to decide. `least` is the fewest that it may pick."""

    def __init__(self, threads: int | None, least: int) -> None:
        self._threads, self._least = threads, least
        self._times: list[float] = []

    def __call__(self, make: Callable[[Task], Result], rows: Iterator[Task]) -> Generator[Result, None, None]:
        if self._threads is None:
            yield from (self._timed(make, row) for row in islice(rows, _TIMED))
            if len(self._times) >= _TIMED:  # the quickest counts, since the first may include compilation
                self._threads = min(cores(), _MOST_THREADS) if min(self._times) > _WORTH_A_THREAD else self._least
        if self._threads:
            yield from on_threads(make, rows, self._threads, self._threads + 1)
        else:
            for row in rows:
                yield make(row)

    def _timed(self, make: Callable[[Task], Result], row: Task) -> Result:
        start = perf_counter()
        batch = make(row)
        self._times.append(perf_counter() - start)
        return batch
