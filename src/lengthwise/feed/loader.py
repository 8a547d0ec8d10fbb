"""The loader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Batch, Foreign, Json, Names, Transform
from lengthwise.batch.layout import Layout
from lengthwise.batch.padded import Padded
from lengthwise.data.dataset import Dataset
from lengthwise.feed.feed import Feed, Framework
from lengthwise.feed.outputs import Output
from lengthwise.feed.tf_data import tf_dataset
from lengthwise.feed.weights import Balance, item_weights
from lengthwise.plan.measures import Report, measure, used
from lengthwise.plan.orders import START, STOP, Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Nearby, Order, Sizing


class Loader(Feed[Batch]):
    """Batches of a dataset, as dicts. Each pass is the next epoch, and holds every item once over all ranks.

    `batch_size` alone gives that many rows, shuffled. `max_tokens` caps rows x longest row, and groups rows
    by length; `max_seconds` does so in seconds of audio; `max_attention` caps rows x longest row squared.
    `keep` adds columns of each item's row.
    `transform` is one or more `f(batch, rng) -> batch` on NumPy arrays, which may run on several threads
    unless `threads` is 0 or 1.

    >>> import lengthwise as lw
    >>> rows = lw.from_rows([{"x": [5, 6, 7]}, {"x": [8]}])
    >>> next(iter(lw.Loader(rows, batch_size=2, order="sequential")))["x"].tolist()
    [[5, 6, 7], [8, 0, 0]]
    """

    def __init__(
        self,
        dataset: Dataset,
        layout: Layout = Padded(),  # noqa: B008 (It is frozen.)
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        max_seconds: float | None = None,
        max_attention: int | None = None,
        order: Order | None = None,
        seed: int = 0,
        drop_last: bool = False,
        max_shapes: int | None = None,
        pad_to_multiple: int | None = None,
        weights: Balance | ArrayLike | None = None,
        epoch_size: int | None = None,
        keep: Names | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        output: Framework = "numpy",
        device: str | int | Foreign | None = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        limits = {"batch_size": batch_size, "max_tokens": max_tokens, "max_attention": max_attention}
        limits |= {"pad_to_multiple": pad_to_multiple, "max_shapes": max_shapes}
        self._options = {"order": order, "seed": seed, "drop_last": drop_last, "keep": keep, **limits}
        self._options |= {"weights": weights, "epoch_size": epoch_size, "transform": transform, "output": output}
        self._options |= {"device": device, "threads": threads, "rank": rank, "world_size": world_size}
        self._options["max_seconds"] = max_seconds
        gather = self._bind(dataset, layout, keep, seed)
        budget = self._budget(limits, max_seconds)
        # A shape must hold a row in any epoch. Without fixed shapes, each epoch is planned by its own lengths.
        first = self._longest if budget.max_shapes else gather
        later = [self._gather_at(epoch).items for epoch in range(1, 1 if budget.max_shapes else self._period)]
        drawn = item_weights(weights, gather)
        planner = Planner(first.items, budget, order, seed, drop_last, drawn, epoch_size, later)
        self._connect(planner, transform, output, device, threads, may_sort=order != "sequential")
        self._targets_per_batch: dict[int, float] = {}  # For each number of ranks, and so is the next.
        self._rows_per_batch: dict[int, float] = {}
        super().__init__(planner, rank, world_size, gather.order_version)

    def __setstate__(self, saved: tuple[dict[str, Foreign], dict[str, Json]]) -> None:
        options, state = saved
        Loader.__init__(self, **options)
        self.load_state_dict(state)

    def __iter__(self) -> Iterator[Batch]:
        return self._pass(self._output)

    def _pass(self, output: Output) -> Iterator[Batch]:
        """A generator, so that `iter` changes nothing: the epoch and the device are picked at the first `next`."""
        rank, ranks = self._ranks()
        batches, progress = self._cursor.begin(ranks)
        batches = batches._replace(table=batches.table[:, rank])
        output = output.for_pass()
        build_any = self._builder_at(progress.start.epoch).of_epoch(progress.start.epoch, self._planner, output.memory)
        build = partial(build_any, batches.items, batches.packs, 0)
        send, receive = output.send, output.receive
        make = build if send is None else lambda row: send(build(row))
        with self._read_ahead.rows(batches) as rows, closing(self._prefetch(make, rows)) as made:
            for sent in made:
                batch = receive(sent)
                progress.done += 1
                yield batch

    def _plans_of(self, epoch: int) -> tuple[Iterable[Batches], Sizing]:
        return [self._cursor.plan(epoch, 1)], self._planner

    def to_tf_dataset(self, select: Callable[[Batch], object] | None = None) -> Foreign:
        """A `tf.data.Dataset`, each pass of which is the next epoch. `select` picks, say, (inputs, labels)."""
        sample = self._cursor.plan(self.epoch, self._ranks()[1])
        return tf_dataset(lambda: self._pass(Output()), self._builder, self._planner, sample, len(self), select)

    @property
    def rows_per_batch(self) -> float:
        """The epoch's average, filler aside. Divide a loss that is summed over rows by it."""
        ranks = self._ranks()[1]
        if ranks not in self._rows_per_batch:
            table = self._cursor.plan(0, ranks).table
            self._rows_per_batch[ranks] = float((table[..., STOP] - table[..., START]).mean())
        return self._rows_per_batch[ranks]

    @property
    def targets_per_batch(self) -> float:
        """The epoch's average. Divide a summed loss by it, so that every target weighs the same."""
        ranks = self._ranks()[1]
        if ranks not in self._targets_per_batch:
            batches = self._cursor.plan(0, ranks)
            targets, items = np.broadcast_to(self._gather.targets, self._gather.items.count), used(batches)
            draws = self._planner.draws
            # One epoch's draw may be far from the expected value.
            if draws.mixed or isinstance(self._planner.order, Nearby):
                total = float(np.average(targets, weights=draws.weights)) * len(items)
            else:
                total = int(targets[items].sum(dtype=np.int64))
            if not total:
                raise ValueError(
                    "These batches hold no targets, so there is no loss to divide. Check labels and masks."
                )
            self._targets_per_batch[ranks] = total / (len(batches.table) * ranks)
        return self._targets_per_batch[ranks]

    def report(self) -> Report:
        """Padding, budget fill, repeats and more, from the plans of two epochs. No values are read."""
        ranks = self._ranks()[1]
        epochs = self._planner.epoch(0, ranks), self._planner.epoch(1, ranks)
        padded = [key.row_lengths for key in self._gather.padded]
        return measure(self._planner, epochs[0], epochs, padded, self._left_out)
