"""The `Blocks` order: each epoch deals the blocks of a store into groups, which are read one after the other."""

import numpy as np

from lengthwise.base.jit import kernel
from lengthwise.base.shuffle import index_type, key_of, shuffle_spans, shuffled
from lengthwise.plan.spec import Blocks, Items


class BlockSchedule:
    def __init__(self, items: Items, blocks: Blocks, seed: int) -> None:
        item_bytes = max(float(np.mean(items.lengths)) * items.step_bytes, 1)
        self._block_items = max(round(blocks.size / item_bytes), 1)
        self._blocks = -(-items.count // self._block_items)
        self._seed = seed
        self.groups = min(int(items.count * item_bytes / blocks.window) + 1, self._blocks)

    def _group_of_blocks(self, epoch: int) -> np.ndarray:
        groups = (np.arange(self._blocks) % self.groups).astype(index_type(self._blocks))
        # Each stretch of the store gives one block to each group, so every group sees all of it.
        starts = np.arange(0, self._blocks, self.groups)
        shuffle_spans(groups, starts, starts + self.groups, key_of(self._seed, epoch, "blocks"))
        return groups

    def _turns(self, epoch: int) -> np.ndarray:
        """The place of each block in a line of all, group after group."""
        mixed = shuffled(np.arange(self._blocks), key_of(self._seed, epoch, "turns"))
        line = mixed[np.argsort(self._group_of_blocks(epoch)[mixed], kind="stable")]
        return np.argsort(line).astype(index_type(len(line)))

    def sort(self, items: np.ndarray, edges: np.ndarray, epoch: int) -> None:
        """Put each span of `items` in the order of its groups."""
        sort_spans_by_block(items, edges, self._block_items, self._group_of_blocks(epoch))

    def arrange(self, items: np.ndarray, edges: np.ndarray, batches: np.ndarray, epoch: int) -> np.ndarray:
        """Move items within each span so that every batch has one group's, and give the order of the batches.

        `edges` and `batches` are where the spans and the batches begin, and last where all end. A batch that
        mixed two groups would need every block of both, so the blocks are lined up and cut between batches.
        """
        turns = self._turns(epoch)
        sort_spans_by_block(items, edges, self._block_items, turns)
        middles = items[(batches[:-1] + batches[1:]) // 2]
        order = np.argsort(turns[middles // self._block_items], kind="stable")
        group = np.searchsorted(group_edges(len(order), self.groups), np.argsort(order), "right")
        cuts = np.union1d(edges, batches[1:-1][group[1:] != group[:-1]])
        shuffle_spans(items, cuts[:-1], cuts[1:], key_of(self._seed, epoch, "windows"))
        return order


def group_edges(steps: int, groups: int) -> np.ndarray:
    """The first step of each group, and last the number of steps."""
    return np.unique(np.arange(groups + 1) * steps // groups)


@kernel
def sort_spans_by_block(items: np.ndarray, edges: np.ndarray, block_items: int, turns: np.ndarray) -> None:
    """Sort each span, stably, by the turn of the block that each item lies in."""
    places = np.empty(turns.max() + 2, np.int64)
    for span in range(len(edges) - 1):
        part = items[edges[span] : edges[span + 1]]
        old = part.copy()
        places[:] = 0
        for item in old:
            places[turns[item // block_items] + 1] += 1
        for turn in range(1, len(places)):
            places[turn] += places[turn - 1]
        for item in old:
            turn = turns[item // block_items]
            part[places[turn]] = item
            places[turn] += 1
