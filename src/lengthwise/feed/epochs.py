"""What the loader and the batch sampler share: a plan, a place in it, ranks, and the state that resumes them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Self

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.feed.ranks import Ranks
from lengthwise.plan.cursor import Cursor, Position

# These options of a layout leave its order alone, or change the planner's version, so a state need not agree in them.
_FREE_OPTIONS = re.compile(r", (pad_id|bos_id|eos_id|targets|special_tokens)=[^,)]*|, label=None")


class Epochs(ABC):
    batch_sampler = None  # Lightning expects this of whatever has a `sampler`.

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._ranks = Ranks(rank, world_size)
        self._cursor = Cursor()
        if world_size is not None:
            len(self)  # Too few rows for so many ranks is an error now, not at the first batch.

    @property
    @abstractmethod
    def _version(self) -> int:
        """That of the planner, for this job. A state is a place in an order, so it names this."""

    @property
    @abstractmethod
    def _jobs(self) -> list[dict[str, Json]]:
        """What a state must agree with: today's form, and then any earlier ones."""

    def _planned_ranks(self) -> int:
        return self._ranks()[1]

    @abstractmethod
    def __len__(self) -> int:
        """The batches in a whole epoch: the same on every rank and in every epoch."""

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
        self._cursor.set_epoch(epoch, step, self._planned_ranks())

    def state_dict(self) -> dict[str, Json]:
        """A few JSON values, the same on all ranks, that count the batches handed over."""
        return self._cursor.position.to_json() | {"planner": self._version, "job": dict(self._jobs[0])}

    def load_state_dict(self, state: Mapping[str, Json]) -> None:
        """Make the next pass the rest of the state's epoch, on any number of ranks."""
        try:
            position, saved = Position.from_json(state), dict(state["job"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"This is not a state that `state_dict` gave ({error}): {brief(state)}") from None
        version = state.get("planner", 1)
        differences = min((_differences(saved, job) for job in self._jobs), key=len)
        if "planner" not in state and self._version > 1:  # These two may have changed with the order.
            differences = {name: text for name, text in differences.items() if name not in ("weights", "epoch_size")}
        afresh = f"start afresh with set_epoch({position.epoch + 1})"
        if differences:
            found = "; ".join(differences.values())
            raise ValueError(f"The state is from another job: {found}. Make these as they were, or {afresh}.")
        if version != self._version and (position.step or position.earlier):
            raise ValueError(
                f"The state is from the middle of an epoch that version {version} of the planner ordered, and this job "
                f"now has the order of version {self._version}. Finish that epoch with the release and the options "
                f"that saved the state, or {afresh}."
            )
        self._cursor.move(position)


def _differences(saved: dict[str, Json], job: dict[str, Json]) -> dict[str, str]:
    return {
        name: f"{name} was {saved.get(name)!r} and is now {value!r}"
        for name, value in job.items()
        if _FREE_OPTIONS.sub("", str(saved.get(name))) != _FREE_OPTIONS.sub("", str(value))
    }


def as_lists(table: np.ndarray) -> Iterator[list[int]]:
    """A table as Python ints, which are quicker to use, but not all at once."""
    return chain.from_iterable(table[start : start + 1024].tolist() for start in range(0, len(table), 1024))
