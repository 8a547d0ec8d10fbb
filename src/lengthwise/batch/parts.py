"""Items that are parts of rows: positions, windows, or the pieces of a pack."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lengthwise.base.jit import count_ones, kernel
from lengthwise.base.shuffle import draw_below, index_type


class Parts(Protocol):
    step: int  # The usual distance between the starts of a row's items.

    def __len__(self) -> int: ...

    def find(self, items: np.ndarray, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The row of each item, and the step at which it starts. `seed` is new each epoch."""


@dataclass
class ListedParts:
    rows: np.ndarray
    starts: np.ndarray
    step: int = 1

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, items: np.ndarray, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[items], self.starts[items]


class EvenParts:
    """`counts` items in each row, `step` apart from `first` on. Each epoch moves a row's by up to its `slack`.

    No list of the items is kept. One bit for each marks the first of a row, and a count for each 64 of them says how
    many rows came before.
    """

    def __init__(self, counts: np.ndarray, step: int = 1, slack: np.ndarray | None = None, first: int = 0) -> None:
        self.step = step
        self._first = first
        self._slack = slack
        self._count = int(counts.sum(dtype=np.int64))
        dtype = index_type(max(self._count, len(counts)))
        self._rows, self._firsts = np.empty((2, np.count_nonzero(counts)), dtype)
        self._index = np.zeros((self._count // 64 + 1, 2), np.uint64)
        _mark(counts, self._index, self._firsts, self._rows)

    def __len__(self) -> int:
        return self._count

    def find(self, items: np.ndarray, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        rows = np.empty(len(items), np.int64)
        starts = np.empty(len(items), np.int64)
        _find(self._index, self._firsts, self._rows, self._first, self.step, items, rows, starts)
        if self._slack is not None and seed is not None:
            starts += draw_below(self._slack[rows] + 1, rows, seed)
        return rows, starts


@kernel
def _mark(counts: np.ndarray, index: np.ndarray, firsts: np.ndarray, used_rows: np.ndarray) -> None:
    item = place = 0
    for row in range(len(counts)):
        if counts[row]:
            used_rows[place] = row
            firsts[place] = item
            index[item >> 6, 0] |= np.uint64(1) << np.uint64(item & 63)
            item += counts[row]
            place += 1
    for word in range(1, len(index)):
        index[word, 1] = index[word - 1, 1] + np.uint64(count_ones(index[word - 1, 0]))


@kernel
def _find(
    index: np.ndarray,
    firsts: np.ndarray,
    used_rows: np.ndarray,
    first: int,
    step: int,
    items: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
) -> None:
    for at in range(len(items)):
        item = np.uint64(items[at])
        word = item >> np.uint64(6)
        up_to_here = index[word, 0] << (~item & np.uint64(63))
        place = index[word, 1] + np.uint64(count_ones(up_to_here) - 1)
        rows[at] = used_rows[place]
        starts[at] = first + (items[at] - firsts[place]) * step
