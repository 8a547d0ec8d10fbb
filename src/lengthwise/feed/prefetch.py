"""Make batches ahead on threads, where that pays."""

from collections.abc import Callable, Generator, Iterator
from itertools import islice
from time import perf_counter
from typing import Any

from lengthwise.base.checks import cores
from lengthwise.base.threads import in_turn, on_threads

_WORTH_A_THREAD = 300e-6  # seconds a batch; below this, handing it over costs more than it saves
_TIMED = 3
_MOST_THREADS = 4  # enough to fill the memory bus


class Prefetch:
    """With `threads=None`, the first few batches are timed to decide. `least` is the fewest that it may pick."""

    def __init__(self, threads: int | None, least: int) -> None:
        self._threads, self._least = threads, least
        self._times: list[float] = []

    def __call__(self, make: Callable[[Any], Any], rows: Iterator[Any]) -> Generator[Any, None, None]:
        if self._threads is None:
            yield from (self._timed(make, row) for row in islice(rows, _TIMED))
            if len(self._times) >= _TIMED:  # the quickest counts, since the first may include compilation
                self._threads = min(cores(), _MOST_THREADS) if min(self._times) > _WORTH_A_THREAD else self._least
        threads = self._threads
        yield from on_threads(make, rows, threads, threads + 1) if threads else in_turn(make, rows)

    def _timed(self, make: Callable[[Any], Any], row: Any) -> Any:
        start = perf_counter()
        batch = make(row)
        self._times.append(perf_counter() - start)
        return batch
