"""Which items an epoch holds."""

from dataclasses import dataclass

import numpy as np

from lengthwise.base.shuffle import GOLDEN, key_of, runs_of, shuffle_spans

_STRETCH = 8  # Items are shuffled within so many draws, or even steps would follow any rhythm in the file.


@dataclass(frozen=True)
class Draws:
    """Each item once or, with weights, `count` items at even steps along their summed weights.

    Even steps give each item its share to within one. They also keep the lengths at each place within known
    bounds, so that the same batch sizes serve every epoch.
    """

    count: int
    weights: np.ndarray | None
    seed: int
    mixed: bool  # False without weights, and where only a few items are left out, to fill the last batch.

    def expected(self) -> np.ndarray | None:
        """How often each item comes in an epoch, on average, if that is not once."""
        return None if self.weights is None else self.weights * (self.count / self.weights.sum())


class Lineup:
    """All items in some order, and those of them that each epoch draws."""

    def __init__(self, order: np.ndarray, draws: Draws) -> None:
        self.order = order
        self._draws = draws
        if draws.weights is None:
            return
        self._drawn = np.flatnonzero(draws.weights[order])
        weights = draws.weights[order[self._drawn]]
        self._line = np.arange(len(weights))  # The places of the order, shuffled within stretches.
        self._stretches = np.arange(len(weights) + 1)
        if draws.mixed:
            stretch_of = (np.cumsum(weights) - weights) * (draws.count / weights.sum()) // _STRETCH
            self._stretches = runs_of(stretch_of)
            shuffle_spans(self._line, self._stretches[:-1], self._stretches[1:], key_of(draws.seed, "stretches"))
        ends = np.cumsum(weights[self._line])
        self._ends = np.minimum(ends * (draws.count / ends[-1]), draws.count)  # Draws are one apart along these.
        self._ends[-1] = draws.count

    def pick(self, epoch: int) -> np.ndarray:
        """The items of an epoch, in order."""
        if self._draws.weights is None:
            return self.order.copy()
        # Golden steps bring every light item round in the fewest epochs.
        start = (key_of(self._draws.seed, "draws") / (1 << 62) + epoch * GOLDEN) % 1
        counts = np.zeros(len(self.order), np.int64)
        counts[self._drawn[self._line]] = np.diff(np.ceil(self._ends - start), prepend=0)
        return np.repeat(self.order, counts)

    def bounds(self, values: np.ndarray) -> np.ndarray:
        """For each place of `pick`, the largest of `values`, which are in `order`, that it can hold in any epoch."""
        if self._draws.weights is None:
            return values
        values = np.repeat(np.maximum.reduceat(values[self._drawn], self._stretches[:-1]), np.diff(self._stretches))
        firsts = np.searchsorted(self._ends, np.arange(self._draws.count + 1), "right").clip(max=len(values) - 1)
        return np.maximum(np.maximum.reduceat(values, firsts)[:-1], values[firsts[1:]])
