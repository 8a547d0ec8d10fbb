"""Optimizer steps: shuffled batches, each sorted and cut into tight ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Batch, Foreign, Names, Transform
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import whole
from lengthwise.batch.gather import Gather
from lengthwise.batch.layout import Layout
from lengthwise.batch.padded import Padded
from lengthwise.data.dataset import Dataset
from lengthwise.data.groups import Groups
from lengthwise.feed.binding import Binding
from lengthwise.feed.feed import Feed, Framework
from lengthwise.feed.grouped.steps import GroupedSteps
from lengthwise.feed.outputs import Output
from lengthwise.feed.prefetch import Prefetch
from lengthwise.feed.price import default_price
from lengthwise.feed.schedule import Share, StepSchedule, targets_in
from lengthwise.feed.weights import Balance
from lengthwise.feed.whole import WholeSteps
from lengthwise.plan.measures import Report, measure
from lengthwise.plan.orders import Batches
from lengthwise.plan.spec import Order, Sizing
from lengthwise.plan.steps import joined


class Step:
    """This rank's batches for one optimizer step. Iterate it to get them.

    `rows` and `targets` count those of all ranks. Divide a summed loss by `targets_per_rank` or `rows_per_rank`.
    Multiply a batch's mean loss by its entry of `target_shares` or `row_shares`.
    """

    def __init__(self, share: Share, batch: Callable[[int], Batch]) -> None:
        self._share, self._batch, self._items = share, batch, share.items()
        # The numbers of each batch's rows or, where a layout cuts rows, of its parts.
        self.items = self._items if share.numbers is None else list(map(share.numbers, self._items))

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Batch]:
        for number in range(len(self)):
            yield self._batch(number)

    def __repr__(self) -> str:
        return f"Step({self.rows:,} rows, {len(self)} batches on this rank)"

    def to(self, device: Foreign, non_blocking: bool = False) -> Step:
        """The same step, with PyTorch's tensors moved as each batch is made. Lightning calls this."""

        def moved(number: int) -> Batch:
            batch = self._batch(number)
            tensors = (key for key, value in batch.items() if hasattr(value, "to"))
            return batch | {key: batch[key].to(device, non_blocking=non_blocking) for key in tensors}

        return Step(self._share, moved)

    @property
    def rows(self) -> int:
        """Those of the step on all ranks."""
        return self._share.rows

    @cached_property
    def targets(self) -> int:
        """The terms of the step's loss on all ranks."""
        return self._share.targets()

    @property
    def rows_per_rank(self) -> float:
        """The divisor of a loss that is summed over rows, given that ranks average their gradients."""
        return self.rows / self._share.ranks

    @property
    def targets_per_rank(self) -> float:
        """The same for a sum over targets. It is never 0, so a step without targets has the loss 0, and not NaN."""
        return max(self.targets, 1) / self._share.ranks

    @cached_property
    def row_shares(self) -> list[float]:
        """For each batch, the factor for a loss that is a mean over its rows."""
        return [len(items) / self.rows_per_rank for items in self.items]

    @cached_property
    def target_shares(self) -> list[float]:
        """The same for a mean over its targets."""
        return [targets_in(self._share.builder.gather, items) / self.targets_per_rank for items in self._items]


class Steps(Feed[Step, StepSchedule]):
    """Optimizer steps with the gradient of a plain shuffle, and little of its padding. Each pass is the next epoch.

    Step k holds, over all ranks, the rows of batch k of `Loader(dataset, batch_size=size, seed=seed)`. From a streamed
    store, each rank draws its part from the blocks that it has at hand. The other options are those of `Loader`.

    Args:
        size: The rows of a step, over all ranks.
        batch_size: The most rows in one batch of a step. The other budgets cap each batch too.
        batch_price: What one more batch costs the device, in tokens. A step's rows are sorted, and cut where their
            padding plus this for each batch is least. By default it follows the device.

    Examples:
    >>> import lengthwise as lw
    >>> rows = lw.from_rows({"x": [7] * length} for length in (2, 300, 3, 290))
    >>> step = next(iter(lw.Steps(rows, size=4, batch_price=48)))
    >>> [batch["x"].shape for batch in step], step.targets
    ([(2, 300), (2, 3)], 595)
    """

    def __init__(
        self,
        dataset: Dataset,
        layout: Layout = Padded(),  # noqa: B008 (It is frozen.)
        *,
        size: int,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        max_seconds: float | None = None,
        max_attention: int | None = None,
        batch_price: float | None = None,
        order: Order = "shuffle",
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
        size = whole("size", size)
        options: dict[str, Foreign] = {}
        options |= {"size": size, "batch_size": size if batch_size is None else batch_size, "batch_price": batch_price}
        options |= {"max_tokens": max_tokens, "max_seconds": max_seconds, "max_attention": max_attention}
        options |= {"pad_to_multiple": pad_to_multiple, "max_shapes": max_shapes, "order": order, "seed": seed}
        options |= {"drop_last": drop_last, "weights": weights, "epoch_size": epoch_size, "keep": keep}
        options |= {"transform": transform, "output": output, "device": device, "threads": threads}
        self._start(dataset, layout, options | {"rank": rank, "world_size": world_size})

    @property
    def size(self) -> int:
        """The rows of a step, over all ranks."""
        return self._options["size"]

    @property
    def batch_price(self) -> float:
        """The one that was given, or else the default for the device."""
        return self._schedule.batch_price

    def _schedule_for(self, groups: Groups | None) -> StepSchedule:
        if groups is None:
            return WholeSteps(self.dataset, self._job, self._price_for)
        return GroupedSteps(groups, self._job, self._price_for)

    def _price_for(self, gather: Gather) -> float:
        price, output, device = (self._options[name] for name in ("batch_price", "output", "device"))
        if price is None:
            return default_price(output, device, gather.keys[0].column if gather.keys else None)
        if not 0 <= price < 1e15:
            raise ValueError(f"batch_price must be a number of tokens, from 0 to 1e15, got {price!r}")
        return price

    def _planned_ranks(self) -> int:
        return self._schedule.planned_ranks(self._ranks()[1])

    def __iter__(self) -> Iterator[Step]:
        rank, ranks = self._ranks()
        start, output = self._cursor.next_start(self._planned_ranks()), self._output.for_pass()
        with self._schedule.run(start, rank, ranks, replace(output.memory, ignores_filler=True)) as (steps, shares):
            progress = self._cursor.begin(start, steps)
            with closing(_Stream(shares, self._prefetch, output)) as stream:
                for step in stream.steps():
                    progress.done += 1
                    yield step

    def _plans_of(self, overview: Binding, epoch: int) -> tuple[Iterable[Batches], Sizing]:
        return self._schedule.cuts(overview, epoch, 1)

    def report(self) -> Report:
        """Padding, budget fill and more, from the plan of an epoch. No values are read."""
        schedule, ranks = self._schedule, self._ranks()[1]
        overview = schedule.overview()
        planned, sizing = schedule.cuts(overview, 0, ranks)
        cuts = list(planned)
        firsts = np.cumsum([0] + [len(each.table) for each in cuts[:-1]])
        mixes = schedule.plan(0, ranks), schedule.plan(1, ranks)
        padded = [key.row_lengths for key in overview.gather.padded]
        return measure(sizing, joined(cuts), mixes, padded, self._left_out(overview), firsts)


class _Stream:
    """Batches are made ahead in the order of the plan. One that is asked for again, or after the pass, is made anew."""

    def __init__(self, shares: Iterator[Share], prefetch: Prefetch, output: Output) -> None:
        self._shares, self._output = shares, output
        self._planned = 0  # Batches, which are numbered from the start of the pass.
        self._failure: BaseException | None = None
        # Both have shares with the number of their first batch. Whichever runs out first plans the next for both.
        self._to_yield: deque[tuple[int, Share]] = deque()
        self._to_make: deque[tuple[int, Share]] = deque()
        self._made = prefetch(self._make, self._tasks())
        self._taken = 0
        self._current = 0  # The first batch of the latest step.

    def _plan_next(self) -> bool:
        if self._failure is not None:  # The shares have ended with it, and that must not pass for the epoch's end.
            raise self._failure
        try:
            share = next(self._shares, None)
        except BaseException as error:
            self._failure = error
            raise
        if share is not None:
            self._to_yield.append((self._planned, share))
            self._to_make.append((self._planned, share))
            self._planned += len(share)
        return share is not None

    def steps(self) -> Iterator[Step]:
        while self._to_yield or self._plan_next():
            first, share = self._to_yield.popleft()
            self._current = first
            while self._to_make and self._to_make[0][0] < first:  # Its step was passed over, and must not be held.
                self._to_make.popleft()
            yield Step(share, partial(self._batch, first, share))

    def _tasks(self) -> Iterator[tuple[int, Share, int]]:
        while self._to_make or self._plan_next():
            first, share = self._to_make.popleft()
            yield from ((first, share, number) for number in range(len(share)))

    def _make(self, task: tuple[int, Share, int]) -> tuple[int, Foreign]:
        first, share, number = task
        batch, send = share.batch(number), self._output.send
        return first + number, send(batch) if send else batch

    def _batch(self, first: int, share: Share, number: int) -> Batch:
        wanted = first + number
        is_coming = self._taken <= wanted and first >= self._current
        for place, sent in self._made if is_coming else ():
            self._taken = place + 1
            if place == wanted:
                return self._output.receive(sent)
        return self._output.receive(self._make((first, share, number))[1])

    def close(self) -> None:
        self._made.close()
