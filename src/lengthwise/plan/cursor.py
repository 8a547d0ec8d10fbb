"""Where a run stands in its plan: which epoch comes next, and how much of it is done."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lengthwise.base.aliases import Json
from lengthwise.base.checks import whole
from lengthwise.plan.orders import Batches
from lengthwise.plan.planner import Planner


class Position(NamedTuple):
    epoch: int
    step: int = 0  # batches handed over, on each of `world_size` ranks
    world_size: int = 1
    earlier: tuple[tuple[int, int], ...] = ()  # (ranks, steps) of this epoch, from before that number changed

    def on(self, ranks: int) -> "Position":
        if ranks == self.world_size:
            return self
        earlier = (*self.earlier, (self.world_size, self.step)) if self.step else self.earlier
        return Position(self.epoch, 0, ranks, earlier)

    def to_json(self) -> dict[str, Json]:
        return self._asdict() | {"earlier": [list(each) for each in self.earlier]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Json]) -> "Position":
        epoch, step = whole("epoch", saved["epoch"], 0), whole("step", saved["step"], 0)
        earlier = tuple((whole("ranks", ranks), whole("steps", steps)) for ranks, steps in saved["earlier"])
        return cls(epoch, step, whole("world_size", saved["world_size"]), earlier)


@dataclass(slots=True)
class Progress:
    """Whoever runs a pass counts here the batches that are handed over."""

    start: Position
    left: int | None = None  # The batches of a pass that has begun.
    done: int = 0


class Cursor:
    """Each pass is the next epoch, from its start, unless `set_epoch` or `move` has said otherwise."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._progress = Progress(Position(0))  # Only the latest pass has this one, so only that moves the position.
        self._planned: tuple[object, Batches] | None = None
        self._steps: dict[int, int] = {}
        self.last_start: Position | None = None  # That of the latest pass.

    @property
    def position(self) -> Position:
        start, done = self._progress.start, self._progress.done
        return Position(start.epoch + 1) if done == self._progress.left else start._replace(step=start.step + done)

    @property
    def _is_under_way(self) -> bool:
        return self._progress.left not in (None, self._progress.done)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_planned": None}

    @property
    def epoch(self) -> int:
        return self.position.epoch

    def plan(self, epoch: int, ranks: int, earlier: tuple[tuple[int, int], ...] = ()) -> Batches:
        if self._planned is None or self._planned[0] != (epoch, ranks, earlier):
            self._planned = None  # free the old one first
            self._planned = (epoch, ranks, earlier), self.planner.epoch(epoch, ranks, earlier)
        return self._planned[1]

    def steps(self, ranks: int) -> int:
        """The batches of a whole epoch on each rank."""
        if ranks not in self._steps:
            self._steps[ranks] = len(self.plan(self.epoch, ranks).table)
        return self._steps[ranks]

    def set_epoch(self, epoch: int, step: int, ranks: int) -> None:
        position = Position(whole("epoch", epoch, 0), whole("step", step, 0), ranks)
        if position.epoch != self.epoch or position.step or self._is_under_way:
            self.move(position)

    def move(self, position: Position) -> None:
        self._progress = Progress(position)

    def begin(self, ranks: int) -> tuple[Batches, Progress]:
        """Start a pass. `drop_last` may have left no batches of its epoch for so many ranks."""
        position = (Position(self.epoch + 1) if self._is_under_way else self.position).on(ranks)
        batches = self.plan(position.epoch, ranks, position.earlier)
        left = batches.table[position.step :]
        self._progress = Progress(position, len(left))
        self.last_start = position
        return batches._replace(table=left), self._progress
