"""What `Loader` and `Steps` ask of a plan, whether that covers a whole dataset or one group of its blocks at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lengthwise.base.aliases import Batch, Foreign, Json
from lengthwise.batch.gather import ROW_NUMBER, Gather
from lengthwise.batch.key import BatchShape
from lengthwise.feed.binding import Binding
from lengthwise.feed.builder import BatchBuilder, Build
from lengthwise.plan.cursor import Position
from lengthwise.plan.measures import used
from lengthwise.plan.orders import START, STOP, Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Nearby, Sizing


class Schedule(ABC):
    version: int  # Of the planner.

    @property
    @abstractmethod
    def jobs(self) -> list[dict[str, Json]]:
        """What a state must agree with: today's form, and then any earlier ones."""

    @abstractmethod
    def length(self, ranks: int, epoch: int) -> int:
        """The steps of any whole epoch. `epoch` is the one that is needed next."""

    @abstractmethod
    def overview(self) -> Binding:
        """All the rows, with their lengths at least."""

    @abstractmethod
    def plan(self, epoch: int, ranks: int) -> Batches:
        """A whole epoch of the overview's items."""


class Pass(NamedTuple):
    """One rank's batches for the rest of an epoch. `make` gives that of each task, on any thread."""

    steps: int
    make: Callable[[Foreign], Batch]
    tasks: Iterator[Foreign]


class BatchSchedule(Schedule):
    @abstractmethod
    def run(self, start: Position, rank: int, memory: BatchShape) -> AbstractContextManager[Pass]: ...

    @abstractmethod
    def sizing(self, overview: Binding) -> Sizing: ...

    @abstractmethod
    def example(self, epoch: int, ranks: int) -> tuple[BatchBuilder, Sizing, Batches]:
        """Some real batches, to learn their keys and types from."""

    @abstractmethod
    def rows_per_batch(self, ranks: int) -> float: ...

    @abstractmethod
    def targets_per_batch(self, ranks: int) -> float: ...


@dataclass
class Share:
    """One rank's part of an optimizer step."""

    builder: BatchBuilder
    build: Build
    cut: Batches  # With a table of this rank's batches alone.
    place: int  # Of its items in the epoch.
    ranks: int  # Those that share the step.
    rows: int  # Of all ranks, and so is the next.
    targets: Callable[[], int]
    is_copy: bool = False  # Another rank has these rows too, and answers for them.
    numbers: Callable[[np.ndarray], np.ndarray] | None = None  # The dataset's for some items, if those are not theirs.

    def __post_init__(self) -> None:
        self._table: list[list[int]] = self.cut.table.tolist()

    def __len__(self) -> int:
        return len(self._table)

    def batch(self, number: int) -> Batch:
        batch = self.build(self.cut.items, self.cut.packs, self.place, self._table[number])
        if self.is_copy and ROW_NUMBER in batch:
            batch[ROW_NUMBER][:] = -1
        return batch

    def items(self) -> list[np.ndarray]:
        """Those of each batch, as its rows hold them."""
        items, _, packs = self.cut
        spans = self._table if packs is None else [(packs[row[START]], packs[row[STOP]]) for row in self._table]
        return [self.builder.in_batch_order(items[span[START] : span[STOP]]) for span in spans]


class StepSchedule(Schedule):
    batch_price: float

    @abstractmethod
    def planned_ranks(self, ranks: int) -> int:
        """The number of ranks that a position has to name."""

    @abstractmethod
    def run(
        self, start: Position, rank: int, ranks: int, memory: BatchShape
    ) -> AbstractContextManager[tuple[int, Iterator[Share]]]:
        """The number of steps in the rest of an epoch, and this rank's share of each."""

    @abstractmethod
    def cuts(self, overview: Binding, epoch: int, ranks: int) -> tuple[Iterator[Batches], Sizing]:
        """The batches of each step of an epoch on all ranks, and how they are sized."""


def targets_in(gather: Gather, items: np.ndarray) -> int:
    targets = gather.targets
    return targets * len(items) if isinstance(targets, int) else int(targets[items].sum(dtype=np.int64))


def rows_of_epoch(batches: Batches) -> int:
    return int((batches.table[..., STOP] - batches.table[..., START]).sum())


def targets_of_epoch(planner: Planner, gather: Gather, batches: Batches) -> float:
    """Where rows are drawn, one epoch may be far from the expected value, which is then given instead."""
    items = used(batches)
    if planner.draws.mixed or isinstance(planner.order, Nearby):
        targets = np.broadcast_to(gather.targets, gather.items.count)
        return float(np.average(targets, weights=planner.draws.weights)) * len(items)
    return targets_in(gather, items)


def lacks_rows(gather: Gather, sizing: Sizing, table: np.ndarray) -> bool:
    """Whether a step has an empty batch, and a filler row would add to the layout's loss.

    Each rank then takes the whole step, so that their average is exact.
    """
    return not gather.takes_filler and not sizing.shapes and bool((table[..., START] == table[..., STOP]).any())
