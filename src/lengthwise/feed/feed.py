"""What `Loader` and `Steps` share: a dataset bound to a layout, and the way from a plan's items to a framework."""

import ctypes
import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, Literal, TypeVar

import numpy as np

from lengthwise.base.aliases import Foreign, Json, Names, Transform
from lengthwise.base.checks import as_list, brief, whole
from lengthwise.batch.gather import Gather
from lengthwise.batch.layout import Layout
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.feed.builder import BatchBuilder
from lengthwise.feed.epochs import Epochs, checksum
from lengthwise.feed.outputs import output_for
from lengthwise.feed.prefetch import Prefetch
from lengthwise.feed.read_ahead import ReadAhead
from lengthwise.feed.unshuffle import in_order
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget

Yielded = TypeVar("Yielded")
Framework = Literal["numpy", "torch", "jax", "tensorflow"]


class Feed(Epochs, Generic[Yielded]):
    _options: dict[str, object]  # The arguments that it was made with.

    def _bind(self, dataset: Dataset, layout: Layout, keep: Names | None) -> Gather:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"Give a lengthwise Dataset, not {brief(dataset)}. `from_rows` and `from_arrow` make one.")
        if not isinstance(layout, Layout):
            raise TypeError(f"The layout must be one such as Padded() or NextToken('text'), not {brief(layout)}")
        self.dataset, self.layout = dataset, layout
        self._gather = layout.bind(dataset)
        for name in as_list(keep):
            self._gather.keep(name)
        return self._gather

    def _budget(self, limits: dict[str, int | None]) -> Budget:
        budget = Budget(max_lattice=self._gather.max_lattice, **limits)
        for option, reason in self._gather.refuses.items():
            if getattr(budget, option) is not None:
                raise ValueError(f"{type(self.layout).__name__} cannot take {option}: {reason}.")
        return budget

    def _connect(
        self,
        planner: Planner,
        transform: Transform | Sequence[Transform] | None,
        output: Framework,
        device: Foreign,
        threads: int | None,
        may_sort: bool,
    ) -> None:
        self._builder = BatchBuilder(self._gather, planner.seed, transform, may_sort)
        self._output = output_for(output, device)
        self._prefetch = Prefetch(None if threads is None else whole("threads", threads, 0), self._output.ahead)
        self._read_ahead = ReadAhead(self._gather, planner.groups)

    def __getstate__(self) -> tuple[dict[str, Foreign], dict[str, Json]]:
        """Addresses, plans and streams stay in one process, so this pickles as its options and its state."""
        return {"dataset": self.dataset, "layout": self.layout, **self._options}, self.state_dict()

    @abstractmethod
    def __iter__(self) -> Iterator[Yielded]: ...

    @property
    def sampler(self) -> Foreign:
        """Lightning's `overfit_batches` also looks here, to see that the order is the same in each pass."""
        data = sys.modules.get("torch.utils.data")
        if data is None or self._planner.order != "sequential":
            return self
        sampler = data.SequentialSampler(self.dataset)
        sampler.set_epoch = self.set_epoch
        return sampler

    def endless(self) -> Iterator[Yielded]:
        """One epoch after another, for loops that count steps."""
        while True:
            yield from self

    @abstractmethod
    def _batches_of(self, epoch: int) -> Iterator[tuple[np.ndarray, int]]:
        """For each batch of an epoch on one rank: its items, and the rows that it has with filler."""

    def unshuffle(self, results: Iterable[Foreign]) -> list[Foreign]:
        """From one result for each batch of the last pass, a list with one for each row, in the dataset's order.

        A result is an array, a tensor or a list with an entry for each row of its batch, or a dict of those.
        Rows keep the padding of their batch.
        """
        if self._ranks()[1] > 1:
            raise ValueError("This rank has only some of the rows. Pass keep='row_number', and gather by that.")
        if self._gather.items.pack:
            raise ValueError("A pack holds several rows, so its results cannot be put in order. Use a padded layout.")
        start = self._cursor.last_start
        if start is None or start.step or start.earlier:
            raise ValueError("`unshuffle` needs the results of a whole pass, from the start of its epoch.")
        batches = [(self._builder.in_batch_order(items), rows) for items, rows in self._batches_of(start.epoch)]
        return in_order(list(results), batches, self._gather.items.count)

    @property
    def _left_out(self) -> dict[str, int]:
        return self.dataset.left_out | {reason: int(n) for reason, n in self._gather.left_out.items() if n}

    def _identities(self) -> list[dict[str, str]]:
        columns = list(dict.fromkeys(key.column for key in self._gather.keys))
        # The start of a few rows tells apart datasets that have the same lengths.
        some = np.unique(np.linspace(0, len(self.dataset) - 1, 16).astype(np.int64))
        heads = [_heads(column, some) for column in columns]
        # A state of version 1 may lack the last column, the labels, which fewer layouts read then.
        sums = [checksum(*(each.lengths for each in columns[:stop]), *heads[:stop]) for stop in (None, -1)]
        has_labels = len(columns) > 1 and bool(columns[0].field.targets)
        found = [{"dataset": f"{len(self.dataset)} rows, {each}", "layout": repr(self.layout)} for each in sums]
        return found if has_labels else found[:1]


def _heads(column: Column, rows: np.ndarray) -> np.ndarray:
    """The first bytes of some rows."""
    addresses, lengths, _, _owner = column.fetch(rows)
    sizes = np.minimum(lengths * column.step_bytes, 64)
    return np.frombuffer(b"".join(map(ctypes.string_at, addresses.tolist(), sizes.tolist())), np.uint8)
