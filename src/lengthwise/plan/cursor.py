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

    def on(self, ranks: int) -> Position:
        if ranks == self.world_size:
            return self
        earlier = (*self.earlier, (self.world_size, self.step)) if self.step else self.earlier
        return Position(self.epoch, 0, ranks, earlier)

    def to_json(self) -> dict[str, Json]:
        return self._asdict() | {"earlier": [list(each) for each in self.earlier]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Json]) -> Position:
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

    def __init__(self) -> None:
        self._progress = Progress(Position(0))  # Only the latest pass has this one, so only that moves the position.
        self.last_start: Position | None = None  # That of the latest pass.

    @property
    def position(self) -> Position:
        start, done = self._progress.start, self._progress.done
        return Position(start.epoch + 1) if done == self._progress.left else start._replace(step=start.step + done)

    @property
    def _is_under_way(self) -> bool:
        return self._progress.left not in (None, self._progress.done)

    @property
    def epoch(self) -> int:
        return self.position.epoch

    def set_epoch(self, epoch: int, step: int, ranks: int) -> None:
        position = Position(whole("epoch", epoch, 0), whole("step", step, 0), ranks)
        if position.epoch != self.epoch or position.step or self._is_under_way:
            self.move(position)

    def move(self, position: Position) -> None:
        self._progress = Progress(position)

    def next_start(self, ranks: int) -> Position:
        return (Position(self.epoch + 1) if self._is_under_way else self.position).on(ranks)

    def begin(self, start: Position, steps: int) -> Progress:
        """Start a pass of so many steps. `drop_last` may have left none of its epoch."""
        self._progress = Progress(start, steps)
        self.last_start = start
        return self._progress


class Plans:
    """The epochs of a planner, of which the latest is kept."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._latest: tuple[object, Batches] | None = None
        self._steps: dict[int, int] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_latest": None}

    def of(self, epoch: int, ranks: int, earlier: tuple[tuple[int, int], ...] = ()) -> Batches:
        if self._latest is None or self._latest[0] != (epoch, ranks, earlier):
            self._latest = None  # free the old one first
            self._latest = (epoch, ranks, earlier), self.planner.epoch(epoch, ranks, earlier)
        return self._latest[1]

    def left(self, start: Position) -> Batches:
        batches = self.of(start.epoch, start.world_size, start.earlier)
        return batches._replace(table=batches.table[start.step :])

    def steps(self, ranks: int, epoch: int) -> int:
        """The batches of any whole epoch on each rank. Counting them plans `epoch`, which is needed next."""
        if ranks not in self._steps:
            self._steps[ranks] = len(self.of(epoch, ranks).table)
        return self._steps[ranks]
