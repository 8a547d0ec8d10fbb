"""The loader."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from numpy.typing import ArrayLike

from lengthwise.base.aliases import Batch, Foreign, Names, Transform
from lengthwise.batch.layout import Layout
from lengthwise.batch.padded import Padded
from lengthwise.data.dataset import Dataset
from lengthwise.data.groups import Groups
from lengthwise.feed.binding import Binding
from lengthwise.feed.feed import Feed, Framework
from lengthwise.feed.grouped.schedules import GroupedBatches
from lengthwise.feed.outputs import Output
from lengthwise.feed.schedule import BatchSchedule
from lengthwise.feed.tf_data import tf_dataset
from lengthwise.feed.weights import Balance
from lengthwise.feed.whole import WholeBatches
from lengthwise.plan.measures import Report, measure
from lengthwise.plan.orders import Batches
from lengthwise.plan.spec import Order, Sizing


class Loader(Feed[Batch, BatchSchedule]):
    """Batches of a dataset, as dicts. Each pass is the next epoch, and holds every item once over all ranks.

    Args:
        dataset: The rows, from a reader or from `load`.
        layout: The keys of a batch, and how rows become those.
        batch_size: The most rows in a batch. Alone, it gives shuffled batches of that many.
        max_tokens: The most rows x longest row. With it, rows are grouped by length.
        max_seconds: The same in seconds of audio.
        max_attention: The most rows x longest row squared.
        order: "length", "shuffle", "sequential", "blocks", a `Blocks` or a `Nearby`. By default it follows the budget.
        seed: It decides the order, and the draws of effects and transforms.
        drop_last: Leave out a short last batch, and those that the ranks cannot share evenly.
        max_shapes: The most batch shapes, for a compiler. Filler rows of length 0 make up each shape.
        pad_to_multiple: Round each width up to a multiple of this, within the budget.
        weights: A `Balance`, or one number for each row. Rows are then drawn in proportion.
        epoch_size: The items to draw in an epoch. By default there are as many as the dataset has.
        keep: Further columns to put in each batch. "row_number" gives each row's number.
        transform: One or more `f(batch, rng) -> batch`, on NumPy arrays. They may run on several threads.
        output: The library whose arrays a batch holds.
        device: Where those arrays go, such as "cuda". By default they stay on the host.
        threads: Those that make batches ahead, or 0 for none. By default the first few batches are timed to decide.
        rank: This process among the data-parallel ones. By default it comes from `torch.distributed` or JAX.
        world_size: The number of those processes.

    Examples:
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
        options: dict[str, Foreign] = {}
        options |= {"batch_size": batch_size, "max_tokens": max_tokens, "max_seconds": max_seconds, "order": order}
        options |= {"max_attention": max_attention, "pad_to_multiple": pad_to_multiple, "max_shapes": max_shapes}
        options |= {"seed": seed, "drop_last": drop_last, "weights": weights, "epoch_size": epoch_size, "keep": keep}
        options |= {"transform": transform, "output": output, "device": device, "threads": threads}
        self._start(dataset, layout, options | {"rank": rank, "world_size": world_size})

    def _schedule_for(self, groups: Groups | None) -> BatchSchedule:
        self._targets_per_batch: dict[int, float] = {}  # For each number of ranks, and so is the next.
        self._rows_per_batch: dict[int, float] = {}
        return WholeBatches(self.dataset, self._job) if groups is None else GroupedBatches(groups, self._job)

    def __iter__(self) -> Iterator[Batch]:
        return self._pass(self._output)

    def _pass(self, output: Output) -> Iterator[Batch]:
        """A generator, so that `iter` changes nothing: the epoch and the device are picked at the first `next`."""
        rank, ranks = self._ranks()
        start, output = self._cursor.next_start(ranks), output.for_pass()
        send, receive = output.send, output.receive
        with self._schedule.run(start, rank, output.memory) as (steps, build, tasks):
            progress = self._cursor.begin(start, steps)
            make = build if send is None else lambda task: send(build(task))
            with closing(self._prefetch(make, tasks)) as made:
                for sent in made:
                    batch = receive(sent)
                    progress.done += 1
                    yield batch

    def _plans_of(self, overview: Binding, epoch: int) -> tuple[Iterable[Batches], Sizing]:
        return [self._schedule.plan(epoch, 1)], self._schedule.sizing(overview)

    def to_tf_dataset(self, select: Callable[[Batch], object] | None = None) -> Foreign:
        """A `tf.data.Dataset`, each pass of which is the next epoch. `select` picks, say, (inputs, labels)."""
        example = self._schedule.example(self.epoch, self._ranks()[1])
        return tf_dataset(lambda: self._pass(Output()), *example, len(self), select)

    @property
    def rows_per_batch(self) -> float:
        """The epoch's average, filler aside. Divide a loss that is summed over rows by it."""
        ranks = self._ranks()[1]
        if ranks not in self._rows_per_batch:
            self._rows_per_batch[ranks] = self._schedule.rows_per_batch(ranks)
        return self._rows_per_batch[ranks]

    @property
    def targets_per_batch(self) -> float:
        """The epoch's average. Divide a summed loss by it, so that every target weighs the same."""
        ranks = self._ranks()[1]
        if ranks not in self._targets_per_batch:
            self._targets_per_batch[ranks] = self._schedule.targets_per_batch(ranks)
        if not self._targets_per_batch[ranks]:
            raise ValueError("These batches hold no targets, so there is no loss to divide. Check labels and masks.")
        return self._targets_per_batch[ranks]

    def report(self) -> Report:
        """Padding, budget fill, repeats and more, from the plans of two epochs. No values are read."""
        schedule, ranks = self._schedule, self._ranks()[1]
        overview = schedule.overview()
        epochs = schedule.plan(0, ranks), schedule.plan(1, ranks)
        padded = [key.row_lengths for key in overview.gather.padded]
        return measure(schedule.sizing(overview), epochs[0], epochs, padded, self._left_out(overview))
