"""Find the row of an item in constant time, for layouts that make several items of a row."""

import numpy as np

from lengthwise.base.jit import count_ones, kernel
from lengthwise.dataset.arrays import starts_of


class Parts:
    """One bit per item marks the first of each row; a count per 64 items says how many came before."""

    def __init__(self, counts: np.ndarray) -> None:
        self._rows = np.flatnonzero(counts)
        self._firsts = starts_of(counts[self._rows])
        self.count = int(self._firsts[-1])
        self._index = np.zeros((self.count // 64 + 1, 2), np.uint64)
        firsts = self._firsts[:-1]
        np.add.at(self._index[:, 0], firsts >> 6, np.uint64(1) << (firsts & 63).astype(np.uint64))
        self._index[1:, 1] = np.cumsum(np.bitwise_count(self._index[:-1, 0]), dtype=np.uint64)

    def find(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of each item, and its number within that row."""
        rows, numbers = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
        _find(self._index, self._firsts, self._rows, items, rows, numbers)
        return rows, numbers


@kernel
def _find(
    index: np.ndarray,
    firsts: np.ndarray,
    used: np.ndarray,
    items: np.ndarray,
    rows: np.ndarray,
    numbers: np.ndarray,
) -> None:
    for at in range(len(items)):
        item = np.uint64(items[at])
        word = item >> np.uint64(6)
        up_to_here = index[word, 0] << (~item & np.uint64(63))
        place = index[word, 1] + np.uint64(count_ones(up_to_here) - 1)
        rows[at], numbers[at] = used[place], items[at] - firsts[place]
