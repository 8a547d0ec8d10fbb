"""What the loader and the batch sampler share: a plan, a place in it, and ranks."""

import zlib
from collections.abc import Generator, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

import numpy as np

from lengthwise.feed.ranks import Ranks
from lengthwise.plan.cursor import Cursor
from lengthwise.plan.planner import Planner


class Planned:
    batch_sampler = None  # Lightning expects this of whatever has a `sampler`

    def __init__(self, planner: Planner, rank: int | None, world_size: int | None) -> None:
        self._planner, self._ranks = planner, Ranks(rank, world_size)
        self._cursor = Cursor(planner)
        if world_size is not None:
            len(self)  # too few rows for so many ranks is an error now, not at the first batch

    def _identify(self) -> dict[str, Any]:
        """What a state must agree with, besides the planner's own settings."""
        raise NotImplementedError

    @cached_property
    def _job(self) -> dict[str, Any]:
        planner = self._planner
        settings = {"seed": planner.seed, "order": str(planner.order), "drop_last": planner.drop_last}
        settings |= {"weights": checksum(planner.draws.weights), "epoch_size": planner.draws.count}
        return self._identify() | settings | asdict(planner.budget)

    def __len__(self) -> int:
        """The batches in a whole epoch: the same on every rank and in every epoch."""
        return self._cursor.steps(self._ranks()[1])

    @property
    def epoch(self) -> int:
        """The epoch that is under way or, between passes, the next one."""
        return self._cursor.epoch

    @property
    def sampler(self) -> Self:
        """Lightning looks here for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Make the next pass this epoch, less its first `step` batches. A position just set or loaded in it is kept."""
        self._cursor.set_epoch(epoch, step, self._ranks()[1])

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values, the same on all ranks, that count the batches handed over."""
        return self._cursor.state(self._job)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the state's epoch, on any number of ranks."""
        self._cursor.load(state, self._job)


def checksum(*arrays: np.ndarray | int | None) -> str:
    total = 0
    for array in arrays:
        if isinstance(array, np.ndarray):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return f"{total:08x}"


def as_lists(table: np.ndarray) -> Generator[list[int], None, None]:
    """A table as Python ints, which are quicker to use, but not all at once."""
    for start in range(0, len(table), 1024):
        yield from table[start : start + 1024].tolist()
