"""Where a run stands in its plan: which epoch comes next, and the state that resumes it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lengthwise.base.checks import brief, whole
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
        return Position(self.epoch, 0, ranks, self.earlier + ((self.world_size, self.step),) * (self.step > 0))


class Cursor:
    """Each pass is the next epoch, from its start, unless `set_epoch` or `load` has said otherwise."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._position = Position(0)
        self._begun = False  # a pass has started at this position
        self._pass = 0  # only the latest pass moves the position
        self._planned: tuple[Any, Batches] | None = None
        self._steps: dict[int, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_planned": None}

    @property
    def epoch(self) -> int:
        return self._position.epoch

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
        if position.epoch != self.epoch or position.step or self._begun:
            self._move(position)

    def _move(self, position: Position) -> None:
        self._position, self._begun = position, False
        self._pass += 1

    def begin(self, ranks: int) -> tuple[int, Batches, Iterator[None]]:
        """Start a pass: its epoch, the batches that are left, and a counter to advance as each is handed over."""
        position = (Position(self.epoch + 1) if self._begun else self._position).on(ranks)
        batches = self.plan(position.epoch, ranks, position.earlier)
        self._move(position)
        if position.step >= len(batches.table):  # drop_last has left nothing of it for so many ranks
            self._move(Position(position.epoch + 1))
        else:
            self._begun = True
        counter = self._count(self._pass, position, len(batches.table))
        return position.epoch, batches._replace(table=batches.table[position.step :]), counter

    def _count(self, number: int, start: Position, steps: int) -> Iterator[None]:
        epoch, first, ranks, earlier = start
        for step in range(first + 1, steps):
            if number == self._pass:
                self._position = tuple.__new__(Position, (epoch, step, ranks, earlier))  # twice as fast as a call
            yield
        if number == self._pass:
            self._move(Position(epoch + 1))
        yield

    def state(self, job: dict[str, Any]) -> dict[str, Any]:
        position = self._position
        return position._asdict() | {"earlier": [list(each) for each in position.earlier], "job": dict(job)}

    def load(self, state: Mapping[str, Any], now: dict[str, Any]) -> None:
        try:
            job = dict(state["job"])
            earlier = tuple((whole("ranks", ranks), whole("steps", steps)) for ranks, steps in state["earlier"])
            numbers = whole("epoch", state["epoch"], 0), whole("step", state["step"], 0)
            position = Position(*numbers, whole("world_size", state["world_size"]), earlier)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"This is not a state that `state_dict` gave ({error}): {brief(state)}") from None
        differences = [
            f"{name} was {job.get(name)!r} and is now {value!r}"
            for name, value in now.items()
            if job.get(name) != value
        ]
        if differences:
            raise ValueError(
                f"The state is from another job: {'; '.join(differences)}. Make these as they were, or start "
                f"afresh with set_epoch({position.epoch + 1})."
            )
        self._move(position)
