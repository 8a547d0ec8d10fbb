"""Which of how many data-parallel processes this one is."""

import sys

from lengthwise.base.checks import whole


class Ranks:
    """Looked up at each use, so that a loader may be made before the process group is."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._given = None
        if rank is None and world_size == 1:
            rank = 0
        if (rank is None) != (world_size is None):
            raise ValueError("Give both rank and world_size, or neither.")
        if rank is not None:
            self._given = whole("rank", rank, 0), whole("world_size", world_size)
            if self._given[0] >= self._given[1]:
                raise ValueError(f"rank must be below world_size, got rank={rank} and world_size={world_size}")

    def __call__(self) -> tuple[int, int]:
        if self._given:
            return self._given
        torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
        if torch and torch.is_available() and torch.is_initialized():
            return torch.get_rank(), torch.get_world_size()
        if jax and jax.distributed.is_initialized():
            return jax.process_index(), jax.process_count()
        return 0, 1
