"""Where the Trainer's steps come from: a user's own dataset and collator, or a lengthwise dataset and layout."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple, Protocol

import numpy as np
import torch
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import broadcast_object_list
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler
from transformers import DataCollatorWithFlattening
from transformers.trainer_pt_utils import LengthGroupedSampler

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.batch.key import BatchShape
from lengthwise.batch.layout import Layout
from lengthwise.data.column import Draw
from lengthwise.data.dataset import Dataset
from lengthwise.feed.outputs import output_for
from lengthwise.feed.steps import Steps
from lengthwise.hf.lengths import Unsuited
from lengthwise.plan.spec import Budget, Items
from lengthwise.plan.steps import StepCutter

_WORKER_OPTIONS = ("num_workers", "pin_memory", "worker_init_fn", "prefetch_factor", "multiprocessing_context")


class Part(NamedTuple):
    """One batch of a step. It has no `rows` if it only keeps this rank in step with the others."""

    batch: Batch
    rows: np.ndarray


class Source(Protocol):
    dataset: Foreign
    pads_left: bool
    planned_ranks: int  # The number of ranks that a step's rows depend on, or else 1.

    def __len__(self) -> int:
        """The steps in an epoch."""

    def steps(self, epoch: int, first: int) -> Iterator[Iterator[Part]]:
        """This rank's batches for each step of an epoch, from the step `first` on. Use each up before the next."""

    def count_batches(self) -> int:
        """Those of the first epoch on this rank."""

    @property
    def collate(self) -> Callable[[list[int]], Batch]: ...


class LayoutRows(torch.utils.data.Dataset):
    """A lengthwise dataset as the stock loader takes it: item numbers, which `collate` makes a batch of."""

    def __init__(self, dataset: Dataset, layout: Layout, draw: Callable[[], Draw]) -> None:
        self.dataset, self.layout, self._draw = dataset, layout, draw
        self.gather = layout.bind(dataset)
        self._drawn: Draw = 0, 0

    def __len__(self) -> int:
        return self.gather.items.count

    def __getitem__(self, item: int) -> int:
        return item

    def collate(self, items: list[int]) -> Batch:
        if self._drawn != (draw := self._draw()):
            dataset, self._drawn = self.dataset.drawn(draw), draw
            self.gather = self.gather if dataset is self.gather.dataset else self.layout.bind(dataset)
        own_packs = np.arange(len(items) + 1) if self.gather.items.pack else None
        return output_for("torch", None).receive(self.gather.filler(BatchShape())(np.array(items), own_packs))


class LayoutSource:
    def __init__(self, steps: Steps, rows: LayoutRows) -> None:
        self._steps, self.dataset, self.collate = steps, rows, rows.collate
        self.pads_left = getattr(rows.layout, "side", None) == "left"
        self.planned_ranks = steps._planned_ranks()

    def __len__(self) -> int:
        return len(self._steps)

    def steps(self, epoch: int, first: int) -> Iterator[Iterator[Part]]:
        self._steps.set_epoch(epoch + 1)  # The Trainer's place counts, and none that a pass has left behind.
        self._steps.set_epoch(epoch, first)
        return (map(Part, step, step.items) for step in self._steps)

    def count_batches(self) -> int:
        self._steps.set_epoch(0)
        return sum(map(len, self._steps))


def plain_batches(loader: Foreign) -> BatchSampler:
    """The batch sampler below what Accelerate has put around it."""
    sampler: Foreign = getattr(loader, "batch_sampler", None)
    while hasattr(sampler, "batch_sampler"):
        sampler = sampler.batch_sampler
    if (
        not isinstance(loader, DataLoaderShard | DataLoaderDispatcher)
        or not hasattr(loader.dataset, "__getitem__")
        or sampler is None
    ):
        raise Unsuited("it is a stream, or has a loader of its own, so its lengths are not known ahead")
    if isinstance(loader.dataset, torch.utils.data.IterableDataset) or not len(loader.dataset):
        raise Unsuited("it is a stream, so its lengths are not known ahead")
    if type(sampler) is not BatchSampler:
        raise Unsuited(f"a {type(sampler).__name__} makes its batches. Leave that out")
    collator = getattr(loader.collate_fn, "data_collator", loader.collate_fn)
    if isinstance(collator, DataCollatorWithFlattening) or getattr(collator, "padding_free", False):
        raise Unsuited("its collator does not pad, so there is no padding to save")
    return sampler


def is_whole_dataset(sampler: BatchSampler) -> bool:
    return type(sampler.sampler) in (SequentialSampler, LengthGroupedSampler)


class CollatorSource:
    """The rows that the stock loader would put in each step, cut anew. With no `sampler`, they come in order."""

    planned_ranks = 1

    def __init__(
        self,
        stock: DataLoader,
        sampler: Foreign,
        items: Items,
        count: int,
        *,
        size: int,
        batch_size: int,
        batch_price: float,
        seed: int,
        rank: int,
        world_size: int,
    ) -> None:
        self.dataset, self._stock, self._sampler = stock.dataset, stock, sampler
        self._size, self._count, self._rank, self._ranks, self._seed = size, count, rank, world_size, seed
        collator = getattr(stock.collate_fn, "data_collator", stock.collate_fn)
        self.pads_left = getattr(getattr(collator, "tokenizer", None), "padding_side", None) == "left"
        self._cutter = StepCutter(items, Budget(batch_size=batch_size), batch_price)

    def __len__(self) -> int:
        return -(-self._count // self._size)

    def _order(self, epoch: int) -> np.ndarray:
        if self._sampler is None:
            return np.arange(self._count)
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        # Some samplers draw from the global generator, which a resumed run would find in another state.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed + epoch)
            order = np.fromiter(self._sampler, np.int64)[: self._count]
        return broadcast_object_list([order])[0] if self._ranks > 1 else order

    def _cuts(self, epoch: int, first: int) -> Iterator[tuple[list[np.ndarray], int]]:
        """For each step, the rows of this rank's batches, and the shortest row of all."""
        order = self._order(epoch)
        for start in range(first * self._size, len(order), self._size):
            rows, table, _ = self._cutter.cut(order[start : start + self._size], self._ranks)
            yield [rows[start:stop] for start, stop, _, _ in table[:, self._rank].tolist()], int(rows[-1])

    def count_batches(self) -> int:
        return sum(len(batches) for batches, _ in self._cuts(0, 0))

    def steps(self, epoch: int, first: int) -> Iterator[Iterator[Part]]:
        planned: deque[list[np.ndarray]] = deque()  # Workers ask for batches ahead of their turn.

        def row_lists() -> Iterator[list[int]]:
            for batches, shortest in self._cuts(epoch, first):
                planned.append(batches)
                yield from (rows.tolist() or [shortest] for rows in batches)

        options = {name: getattr(self._stock, name) for name in _WORKER_OPTIONS}
        # With a generator of its own, starting a pass takes no draw from the one that dropout uses.
        generator = torch.Generator().manual_seed(self._seed + epoch)
        collate = self._stock.collate_fn
        made = iter(
            DataLoader(self.dataset, batch_sampler=row_lists(), collate_fn=collate, generator=generator, **options)
        )
        for batch in made:
            batches = planned.popleft()
            yield map(Part, chain([batch], islice(made, len(batches) - 1)), batches)

    def collate(self, rows: list[int]) -> Batch:
        return self._stock.collate_fn([self.dataset[row] for row in rows])
