"""Which items an epoch holds, and when those of a block have their turn."""

from dataclasses import dataclass

import numpy as np

from lengthwise.plan.shuffle import GOLDEN, index_type, key_of, shuffle_spans, shuffled, sort_spans_by_block
from lengthwise.plan.spec import Blocks, Items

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
    stretch: int = _STRETCH  # 0 draws along the order as it is

    def _line(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which places of `order` have weight, those shuffled within stretches, and where the stretches start."""
        assert self.weights is not None
        drawn = np.flatnonzero(self.weights[order])
        if not self.stretch:
            return drawn, drawn, np.arange(len(drawn))
        weights = self.weights[order[drawn]]
        stretches = (np.cumsum(weights) - weights) * (self.count / weights.sum()) // self.stretch
        edges = np.flatnonzero(np.diff(stretches, prepend=-1, append=-1))
        line = drawn.copy()
        shuffle_spans(line, edges[:-1], edges[1:], key_of(self.seed, "stretches"))
        return drawn, line, edges[:-1]

    def _along(self, items: np.ndarray, points: np.ndarray) -> np.ndarray:
        assert self.weights is not None
        ends = np.cumsum(self.weights[items])
        return np.searchsorted(ends, points * (ends[-1] / self.count), "right").clip(max=len(ends) - 1)

    def pick(self, order: np.ndarray, epoch: int) -> np.ndarray:
        """The items of an epoch, in the given order."""
        if self.weights is None:
            return order
        # Golden steps bring every light item round in the fewest epochs.
        start = (key_of(self.seed, "draws") / (1 << 62) + epoch * GOLDEN) % 1
        _, line, _ = self._line(order)
        return order[np.sort(line[self._along(order[line], np.arange(self.count) + start)])]

    def bounds(self, order: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """For each place of `pick`, the longest item that it can hold in any epoch. `lengths` are in `order`."""
        if self.weights is None:
            return lengths
        drawn, line, starts = self._line(order)
        firsts = self._along(order[line], np.arange(self.count + 1))
        lengths = np.repeat(np.maximum.reduceat(lengths[drawn], starts), np.diff(starts, append=len(drawn)))
        return np.maximum(np.maximum.reduceat(lengths, firsts)[:-1], lengths[firsts[1:]])


class Turns:
    """The `Blocks` order: each epoch deals the blocks of the store into windows, which are read in turn."""

    def __init__(self, items: Items, blocks: Blocks, seed: int) -> None:
        item_bytes = max(float(np.mean(items.lengths)) * items.step_bytes, 1)
        self._block_items = max(round(blocks.size / item_bytes), 1)
        self._blocks = -(-items.count // self._block_items)
        self.windows = min(int(items.count * item_bytes / blocks.window) + 1, self._blocks)
        self._seed = seed

    def _windows(self, epoch: int) -> np.ndarray:
        windows = (np.arange(self._blocks) % self.windows).astype(index_type(self._blocks))
        # Each stretch of the store gives one block to each window, so every window sees all of it.
        starts = np.arange(0, self._blocks, self.windows)
        shuffle_spans(windows, starts, starts + self.windows, key_of(self._seed, epoch, "blocks"))
        return windows

    def _turns(self, epoch: int) -> np.ndarray:
        """The place of each block in a line of all, window after window."""
        mixed = shuffled(np.arange(self._blocks), key_of(self._seed, epoch, "turns"))
        return np.argsort(mixed[np.argsort(self._windows(epoch)[mixed], kind="stable")]).astype(index_type(len(mixed)))

    def sort(self, items: np.ndarray, edges: np.ndarray, epoch: int) -> None:
        """Put each span of `items` in the order of its windows."""
        sort_spans_by_block(items, edges, self._block_items, self._windows(epoch))

    def arrange(self, items: np.ndarray, edges: np.ndarray, batches: np.ndarray, epoch: int) -> np.ndarray:
        """Move items within each span so that every batch has one window's, and give the order of the batches.

        `edges` and `batches` are where the spans and the batches begin, and last where all end. A batch that
        mixed two windows would need every block of both, so the blocks are lined up and cut between batches.
        """
        turns = self._turns(epoch)
        sort_spans_by_block(items, edges, self._block_items, turns)
        order = np.argsort(turns[items[(batches[:-1] + batches[1:]) // 2] // self._block_items], kind="stable")
        window = np.searchsorted(window_edges(len(order), self.windows), np.argsort(order), "right")
        cuts = np.union1d(edges, batches[1:-1][window[1:] != window[:-1]])
        shuffle_spans(items, cuts[:-1], cuts[1:], key_of(self._seed, epoch, "windows"))
        return order


def window_edges(steps: int, windows: int) -> np.ndarray:
    """The first step of each window, and last the number of steps."""
    return np.unique(np.arange(windows + 1) * steps // windows)
