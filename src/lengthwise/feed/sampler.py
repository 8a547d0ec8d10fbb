"""The planner alone, for users who keep their own `Dataset` and `DataLoader`."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Json
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import checksum
from lengthwise.feed.epochs import Epochs, as_lists
from lengthwise.plan.cursor import Plans
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget, Items, Order


class BatchSampler(Epochs):
    """Lists of row numbers, for `DataLoader(batch_sampler=...)`. The options are those of `Loader`.

    Args:
        lengths: One length for each row, or two.
        max_lattice: The most rows x longest first length x (longest second length + 1).
        all_ranks: Yield the batches of all ranks, step by step, for Accelerate's `prepare` to share out.

    Examples:
    >>> sorted(map(sorted, BatchSampler([9, 2, 2, 9, 2], max_tokens=18)))
    [[0, 3], [1, 2, 4]]
    """

    def __init__(
        self,
        lengths: ArrayLike,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        max_attention: int | None = None,
        max_lattice: int | None = None,
        pad_to_multiple: int | None = None,
        order: Order | None = None,
        seed: int = 0,
        drop_last: bool = False,
        weights: ArrayLike | None = None,
        epoch_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        all_ranks: bool = False,
    ) -> None:
        sizes = np.asarray(lengths)
        valid = sizes.dtype.kind in "iu" and sizes.ndim and sizes.shape[1:] in ((), (2,))
        if not valid or sizes.min(initial=0) < 0 or sizes.max(initial=0) >= 1 << 30:
            raise ValueError("lengths must be whole numbers from 0 to 2^30, one or two for each row.")
        first = (sizes if sizes.ndim == 1 else sizes[:, 0]).astype(np.int32)
        second = None if sizes.ndim == 1 else sizes[:, 1].astype(np.int32)
        if max_lattice is None:
            items = Items(len(sizes), first, second)
        elif second is not None:
            items = Items(len(sizes), first, second + 1, lattice=True)
        else:
            raise ValueError("max_lattice needs two lengths for each row: frames and tokens.")
        weights = None if weights is None else np.array(weights, np.float64)
        if weights is not None and weights.shape != (len(sizes),):
            raise ValueError(f"Give one weight for each of the {len(sizes)} rows.")
        budget = Budget(
            batch_size=batch_size,
            max_tokens=max_tokens,
            max_attention=max_attention,
            max_lattice=max_lattice,
            pad_to_multiple=pad_to_multiple,
        )
        self._all_ranks = all_ranks
        self._passes = 0  # Those that ran to their end.
        self._plans = Plans(Planner(items, budget, order, seed, drop_last, weights, epoch_size))
        super().__init__(0 if all_ranks and world_size else rank, world_size)

    @property
    def _version(self) -> int:
        return self._plans.planner.version

    @cached_property
    def _jobs(self) -> list[dict[str, Json]]:
        planner = self._plans.planner
        items = planner.items
        return [{"dataset": f"{items.count} rows, {checksum(items.lengths, items.second)}"} | planner.settings()]

    def __len__(self) -> int:
        ranks = self._ranks()[1]
        return self._plans.steps(ranks, self.epoch) * (ranks if self._all_ranks else 1)

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        # Before each pass, Accelerate sets the epoch to its own count of passes, which knows nothing of a resume.
        if not (self._all_ranks and epoch == self._passes and not step):
            super().set_epoch(epoch, step)

    def __iter__(self) -> Iterator[list[int]]:
        rank, ranks = self._ranks()
        position = self._cursor.next_start(ranks)
        items, table, _ = self._plans.left(position)
        progress = self._cursor.begin(position, len(table))
        share = ranks if self._all_ranks else 1
        mine = table.reshape(-1, 4) if self._all_ranks else table[:, rank]
        for number, (start, stop) in enumerate(as_lists(mine[:, :2]), 1):
            if not number % share:
                progress.done += 1
            yield items[start:stop].tolist()
        self._passes += 1
