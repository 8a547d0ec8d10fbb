"""Share out an epoch that is planned one group of blocks at a time.

Each epoch lines the groups up in a new order. A group takes up a known number of places in that line: its batches or,
where every batch has as many, its items. Each rank gets one stretch of the line, its lane, so it reads its own groups
and a part of two more. After a change of the number of ranks, what is left of the lanes is lined up and cut again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from lengthwise.base.shuffle import key_of, shuffled
from lengthwise.plan.orders import split
from lengthwise.plan.planner import WAY_OUT, nothing_left, too_few


class Run(NamedTuple):
    """Some places of a group, one after the other."""

    group: int
    start: int
    stop: int
    # Before these places were taken, the batches from a start to a stop were split into so many, for each of these.
    splits: tuple[tuple[int, int, int], ...] = ()

    @property
    def size(self) -> int:
        return self.stop - self.start

    def of(self, table: np.ndarray) -> np.ndarray:
        """Its batches, from all those of its group."""
        for start, stop, count in self.splits:
            table = split(table[start:stop], count)
        return table[self.start : self.stop]


class Pace(ABC):
    """How the ranks go through `total` places."""

    @abstractmethod
    def steps(self, total: int, ranks: int) -> int: ...

    @abstractmethod
    def taken(self, total: int, ranks: int, rank: int, steps: int) -> int:
        """The places that a rank has used after so many steps."""


class OneBatch(Pace):
    def steps(self, total: int, ranks: int) -> int:
        return total // ranks

    def taken(self, total: int, ranks: int, rank: int, steps: int) -> int:
        return steps


@dataclass(frozen=True)
class FullBatches(Pace):
    """Each rank takes `size` items a step, but for the last one or two."""

    size: int
    drop_last: bool

    def steps(self, total: int, ranks: int) -> int:
        return total // (self.size * ranks) if self.drop_last else -(-total // (self.size * ranks))

    def taken(self, total: int, ranks: int, rank: int, steps: int) -> int:
        if self.drop_last:
            return steps * self.size
        share = (total + ranks - 1 - rank) // ranks
        return min(steps * self.size, share - (self.steps(total, ranks) - steps))


@dataclass(frozen=True)
class SharedSteps(Pace):
    """All ranks together take `size` items a step, dealt like cards."""

    size: int
    drop_last: bool

    def steps(self, total: int, ranks: int) -> int:
        return total // self.size if self.drop_last else -(-total // self.size)

    def taken(self, total: int, ranks: int, rank: int, steps: int) -> int:
        return (min(steps * self.size, total) + ranks - 1 - rank) // ranks


@dataclass(frozen=True)
class Lanes:
    """What is left of an epoch, for some number of ranks."""

    pace: Pace
    total: int
    runs: list[list[Run]]  # For each rank.

    @property
    def steps(self) -> int:
        return self.pace.steps(self.total, len(self.runs))

    def after(self, rank: int, step: int) -> list[Run]:
        """What a rank has left after so many steps."""
        used = self.pace.taken(self.total, len(self.runs), rank, min(step, self.steps))
        return _cut(self.runs[rank], [used, sum(run.size for run in self.runs[rank]) - used])[1]

    def sizes(self, rank: int, first: int) -> Iterator[int]:
        """The places that a rank takes in each step, from the step `first` on."""
        before = self.pace.taken(self.total, len(self.runs), rank, first)
        for step in range(first + 1, self.steps + 1):
            taken = self.pace.taken(self.total, len(self.runs), rank, step)
            yield taken - before
            before = taken


@dataclass(frozen=True)
class Line:
    places: np.ndarray  # Of each group.
    items: np.ndarray | None  # Those that each group has in an epoch, if its batches can be split between any two.
    pace: Pace
    seed: int | None  # With None, the groups keep their order.
    drop_last: bool

    def lanes(self, epoch: int, ranks: int, done: Sequence[Sequence[int]], items_in: Callable[[Run], int]) -> Lanes:
        """`done` lists, as (ranks, steps), the stretches of the epoch that were run on other numbers of ranks.

        `items_in` is asked about a part of a group only where its batches may have to be split.
        """
        order = np.flatnonzero(self.places)
        order = order if self.seed is None else shuffled(order, key_of(self.seed, epoch, "groups"))
        line = [Run(group, 0, places) for group, places in zip(order.tolist(), self.places[order].tolist())]
        for then, steps in done:
            lanes = self._shared(line, then, items_in, "")
            line = [run for rank in range(then) for run in lanes.after(rank, steps)]
        way_out = f"Use fewer ranks, or skip the rest of this epoch with set_epoch({epoch + 1})."
        lanes = self._shared(line, ranks, items_in, way_out if done else WAY_OUT)
        if not lanes.steps and not done:
            raise nothing_left(ranks)
        return lanes

    def _shared(self, line: list[Run], ranks: int, items_in: Callable[[Run], int], way_out: str) -> Lanes:
        total = sum(run.size for run in line)
        if isinstance(self.pace, OneBatch) and total % ranks and not self.drop_last:
            line = self._with_more_batches(line, -total % ranks, items_in)
            if sum(run.size for run in line) % ranks:  # Every batch is down to one item.
                raise too_few(sum(run.size for run in line), total, ranks, way_out)
            total += -total % ranks
        steps = self.pace.steps(total, ranks)
        if isinstance(self.pace, FullBatches) and total < steps * ranks:
            raise too_few(total, -(-total // self.pace.size), ranks, way_out)
        shares = [self.pace.taken(total, ranks, rank, steps) for rank in range(ranks)]
        return Lanes(self.pace, total, _cut(line, shares))

    def _with_more_batches(self, line: list[Run], missing: int, items_in: Callable[[Run], int]) -> list[Run]:
        """Whole groups give them first, since their items are known without their plans."""
        line = list(line)
        is_whole = [self.items is not None and not run.splits and run.size == self.places[run.group] for run in line]
        # A few from each whole group, then as many as those have, and then as many as the others have.
        wholes = np.flatnonzero(is_whole).tolist()
        few = -(-missing // max(len(wholes), 1))
        others = (place for place, whole in enumerate(is_whole) if not whole)
        for turn, place in enumerate(chain(wholes, wholes, others)):
            if not missing:
                break
            run = line[place]
            items = int(self.items[run.group]) if self.items is not None and is_whole[place] else items_in(run)
            more = min(items - run.size, missing, few if turn < len(wholes) else missing)
            if more:
                count = run.size + more
                line[place] = Run(run.group, 0, count, (*run.splits, (run.start, run.stop, count)))
                missing -= more
        return line


def _cut(line: list[Run], shares: list[int]) -> list[list[Run]]:
    """Stretches of so many places each, from the start of a line."""
    runs, run = iter(line), Run(0, 0, 0)
    stretches: list[list[Run]] = []
    for share in shares:
        stretches.append([])
        while share:
            run = run if run.size else next(runs)
            middle = run.start + min(share, run.size)
            stretches[-1].append(run._replace(stop=middle))
            share -= middle - run.start
            run = run._replace(start=middle)
    return stretches
