"""Find the row of an item in constant time, for layouts that make several items of a row."""

import numpy as np

from lengthwise.base.jit import count_ones, kernel
from lengthwise.plan.shuffle import index_type


class Parts:
    """One bit per item marks the first of each row; a count per 64 items says how many came before."""

    def __init__(self, counts: np.ndarray) -> None:
        self.count, used = int(counts.sum(dtype=np.int64)), np.count_nonzero(counts)
        self._rows, self._firsts = np.empty((2, used), index_type(max(self.count, len(counts))))
        self._index = np.zeros((self.count // 64 + 1, 2), np.uint64)
        _mark(counts, self._index, self._firsts, self._rows)

    def find(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of each item, and its number within that row."""
        rows, numbers = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
        _find(self._index, self._firsts, self._rows, items, rows, numbers)
        return rows, numbers


@kernel
def _mark(counts: np.ndarray, index: np.ndarray, firsts: np.ndarray, used: np.ndarray) -> None:
    item = place = 0
    for row in range(len(counts)):
        if counts[row]:
            used[place], firsts[place] = row, item
            index[item >> 6, 0] |= np.uint64(1) << np.uint64(item & 63)
            item, place = item + counts[row], place + 1
    for word in range(1, len(index)):
        index[word, 1] = index[word - 1, 1] + np.uint64(count_ones(index[word - 1, 0]))


@kernel
def _find(
    index: np.ndarray, firsts: np.ndarray, used: np.ndarray, items: np.ndarray, rows: np.ndarray, numbers: np.ndarray
) -> None:
    for at in range(len(items)):
        item = np.uint64(items[at])
        word = item >> np.uint64(6)
        up_to_here = index[word, 0] << (~item & np.uint64(63))
        place = index[word, 1] + np.uint64(count_ones(up_to_here) - 1)
        rows[at], numbers[at] = used[place], items[at] - firsts[place]
