"""The loader."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal

import numpy as np

from lengthwise.base.checks import brief, whole
from lengthwise.batch.base import Batch, Layout
from lengthwise.batch.padded import Padded
from lengthwise.data.dataset import Dataset
from lengthwise.feed.maker import Maker, Transform
from lengthwise.feed.outputs import Output, output_for
from lengthwise.feed.planned import Planned, checksum
from lengthwise.feed.prefetch import Prefetch
from lengthwise.feed.read_ahead import ReadAhead
from lengthwise.feed.tf_data import tf_dataset
from lengthwise.feed.weights import item_weights
from lengthwise.plan.measures import Report, measure, used
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget, Order


class Loader(Planned):
    """Batches of a dataset, as dicts. Each pass is the next epoch, and holds every item once over all ranks.

    `batch_size` alone gives that many rows, shuffled. `max_tokens` caps rows x longest row, and groups rows
    by length; `max_attention` caps rows x longest row squared. `keep` adds columns of each item's row.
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
        layout: Layout = Padded(),  # noqa: B008 (it is frozen)
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        max_attention: int | None = None,
        order: Order | None = None,
        seed: int = 0,
        drop_last: bool = False,
        max_shapes: int | None = None,
        pad_to_multiple: int | None = None,
        weights: Any = None,
        epoch_size: int | None = None,
        keep: str | Sequence[str] | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        output: Literal["numpy", "torch", "jax", "tensorflow"] = "numpy",
        device: Any = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"Give a lengthwise Dataset, not {brief(dataset)}. `from_rows` and `from_arrow` make one.")
        if not isinstance(layout, Layout):
            raise TypeError(f"The layout must be one such as Padded() or NextToken('text'), not {brief(layout)}")
        self._options = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        self.dataset, self.layout = dataset, layout
        self._filler = filler = layout.bind(dataset)
        budget = Budget(
            batch_size=batch_size,
            max_tokens=max_tokens,
            max_attention=max_attention,
            max_lattice=filler.max_lattice,
            pad_to_multiple=pad_to_multiple,
            max_shapes=max_shapes,
        )
        for option, reason in filler.refuses.items():
            if getattr(budget, option) is not None:
                raise ValueError(f"{type(layout).__name__} cannot take {option}: {reason}.")
        planner = Planner(
            filler.items, budget, order, seed, drop_last, item_weights(weights, dataset, filler), epoch_size
        )
        self._maker = Maker(dataset, filler, planner, keep, transform, getattr(layout, "dtype", None))
        self._output = output_for(output, device)
        self._prefetch = Prefetch(None if threads is None else whole("threads", threads, 0), self._output.ahead)
        self._read_ahead = ReadAhead(filler, planner.windows)
        self._averages: dict[int, tuple[float, float]] = {}
        super().__init__(planner, rank, world_size)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._options, self.state_dict()  # addresses, plans and streams are made anew

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        Loader.__init__(self, **saved[0])
        self.load_state_dict(saved[1])

    def __iter__(self) -> Iterator[Batch]:
        return self._pass(self._output)

    def _pass(self, output: Output) -> Iterator[Batch]:
        """A generator, so that `iter` changes nothing: the epoch is picked at the first `next`."""
        rank, ranks = self._ranks()
        epoch, batches, counter = self._cursor.begin(ranks)
        batches = batches._replace(table=batches.table[:, rank])
        make, send, receive = self._maker.of_epoch(epoch, batches, output.empty), output.send, output.receive
        rows = self._read_ahead.rows(batches)
        made = self._prefetch(lambda row: send(make(row)), rows)
        with closing(rows), closing(made):
            for sent in made:
                batch = receive(sent)
                next(counter)
                yield batch

    def endless(self) -> Iterator[Batch]:
        """Batches across epochs, for loops that count steps."""
        while True:
            yield from self

    def to_tf_dataset(self, select: Callable[[Batch], Any] | None = None) -> Any:
        """A `tf.data.Dataset`, each pass of which is the next epoch. `select` picks, say, (inputs, labels)."""
        sample = self._cursor.plan(self.epoch, self._ranks()[1])
        return tf_dataset(lambda: self._pass(Output()), self._maker, sample, len(self), select)

    def _average(self, which: int) -> float:
        ranks = self._ranks()[1]
        if ranks not in self._averages:
            batches = self._cursor.plan(0, ranks)
            table, items = batches.table.reshape(-1, 4), used(batches)
            targets = np.broadcast_to(self._filler.targets(items), len(items)).sum(dtype=np.int64)
            self._averages[ranks] = float((table[:, 1] - table[:, 0]).mean()), int(targets) / len(table)
        return self._averages[ranks][which]

    @property
    def rows_per_batch(self) -> float:
        """The epoch's average, filler aside. Divide a loss that is summed over rows by it."""
        return self._average(0)

    @property
    def targets_per_batch(self) -> float:
        """The epoch's average. Divide a summed loss by it, so that every target weighs the same."""
        return self._average(1)

    def report(self) -> Report:
        """Padding, budget fill, repeats and more, from the plans of two epochs. No values are read."""
        left_out = self.dataset.left_out | {reason: int(n) for reason, n in self._filler.left_out.items() if n}
        return measure(self._planner, self._ranks()[1], list(self._maker.padded.values()), left_out)

    def _identify(self) -> dict[str, Any]:
        columns = self._filler.columns
        # The start of a few rows tells apart datasets that have the same lengths.
        some = np.unique(np.linspace(0, len(self.dataset) - 1, 16).astype(np.int64))
        values = [column.head(row, 64) for column in columns for row in some]
        dataset = f"{len(self.dataset)} rows, {checksum(*(column.lengths for column in columns), *values)}"
        return {"dataset": dataset, "layout": repr(self.layout)}
