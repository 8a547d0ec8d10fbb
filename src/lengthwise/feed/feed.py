"""What `Loader` and `Steps` share: a dataset bound to a layout, and the way from a plan's items to a framework."""

import ctypes
import math
import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, Literal, TypeVar

import numpy as np

from lengthwise.base.aliases import Foreign, Json, Names, Transform
from lengthwise.base.checks import as_list, brief, whole
from lengthwise.batch.gather import Gather
from lengthwise.batch.layout import Layout
from lengthwise.data.column import Column, Draw
from lengthwise.data.dataset import Dataset
from lengthwise.feed.builder import BatchBuilder
from lengthwise.feed.epochs import Epochs, checksum
from lengthwise.feed.outputs import output_for
from lengthwise.feed.prefetch import Prefetch
from lengthwise.feed.read_ahead import ReadAhead
from lengthwise.feed.unshuffle import in_order
from lengthwise.plan.orders import Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget, Sizing

Yielded = TypeVar("Yielded")
Framework = Literal["numpy", "torch", "jax", "tensorflow"]


class Feed(Epochs, Generic[Yielded]):
    _options: dict[str, object]  # The arguments that it was made with.

    def _bind(self, dataset: Dataset, layout: Layout, keep: Names | None, seed: int) -> Gather:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"Give a lengthwise Dataset, not {brief(dataset)}. `from_rows` and `from_arrow` make one.")
        if not isinstance(layout, Layout):
            raise TypeError(f"The layout must be one such as Padded() or NextToken('text'), not {brief(layout)}")
        self.dataset, self.layout = dataset, layout
        self._keep, self._seed = as_list(keep), whole("seed", seed, 0)
        self._is_random = dataset.drawn("longest") is not dataset
        self._period = math.lcm(*(column.period for column in dataset.by_name.values()))
        self._gather = self._bound((self._seed, 0))
        if self._period > 1 and self._gather.parts is not None:
            raise ValueError(
                f"{type(layout).__name__} cuts rows into parts, so their lengths must not change by epoch."
            )
        self._longest = self._bound("longest") if self._period > 1 else self._gather
        return self._gather

    def _bound(self, draw: Draw) -> Gather:
        gather = self.layout.bind(self.dataset.drawn(draw))
        for name in self._keep:
            gather.keep(name)
        return gather

    def _gather_at(self, epoch: int) -> Gather:
        """Random effects draw anew in each epoch."""
        return self._bound((self._seed, epoch)) if self._is_random and epoch else self._gather

    def _builder_at(self, epoch: int) -> BatchBuilder:
        return self._builder.with_gather(self._gather_at(epoch))

    def _budget(self, limits: dict[str, int | None], max_seconds: float | None) -> Budget:
        if max_seconds is not None:
            steps = self._steps_in(max_seconds)
            limits = limits | {"max_tokens": min(limits["max_tokens"] or steps, steps)}
        budget = Budget(max_lattice=self._gather.max_lattice, **limits)
        for option, reason in self._gather.refuses.items():
            if getattr(budget, option) is not None:
                raise ValueError(f"{type(self.layout).__name__} cannot take {option}: {reason}.")
        transform = self._options["transform"]
        for each in [transform] if callable(transform) else as_list(transform):
            for option in getattr(each, "refuses", ()):
                if getattr(budget, option) is not None:
                    raise ValueError(
                        f"{option} would count samples, since `on` computes features after batches are planned. Use "
                        "dataset.apply('audio', LogMel()) instead, and give budgets in frames or as max_seconds."
                    )
        return budget

    def _steps_in(self, seconds: float) -> int:
        keys, items = self._gather.keys, self._longest.items
        rate = keys[0].column.field.step_rate if keys else None
        if rate is None:
            raise ValueError("max_seconds needs a layout whose first column has a rate, as audio has. Use max_tokens.")
        if not 0 < seconds < 1e12:
            raise ValueError(f"max_seconds must be above 0, got {seconds!r}")
        steps, lengths = math.floor(seconds * rate + 1e-6), np.atleast_1d(items.lengths)
        if lengths.max(initial=0) > steps and self._options["weights"] is None:
            raise ValueError(
                f"Row {lengths.argmax()} lasts up to {lengths.max() / rate:g} s, which is over max_seconds="
                f"{seconds:g}. Raise that, or leave such rows out with `select` and `dataset.seconds()`."
            )
        return steps

    def _connect(
        self,
        planner: Planner,
        transform: Transform | Sequence[Transform] | None,
        output: Framework,
        device: Foreign,
        threads: int | None,
        may_sort: bool,
    ) -> None:
        self._builder = BatchBuilder(self._gather, self._longest, planner.seed, transform, may_sort)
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
    def _plans_of(self, epoch: int) -> tuple[Iterable[Batches], Sizing]:
        """The batches of an epoch on one rank, in one plan or in several, and how they are sized."""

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
        builder = self._builder_at(start.epoch)
        plans, sizing = self._plans_of(start.epoch)
        batches = []
        for items, table, _ in plans:
            for first, stop, width, _ in table[:, 0].tolist():
                rows_with_filler = sizing.shapes[width] if sizing.shapes else stop - first
                batches.append((builder.in_batch_order(items[first:stop]), rows_with_filler))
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
