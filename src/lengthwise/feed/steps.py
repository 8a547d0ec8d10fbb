"""Optimizer steps: shuffled batches, each sorted and cut into tight ones."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import tee

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Batch, Foreign, Json, Names, Transform
from lengthwise.base.checks import whole
from lengthwise.batch.gather import ROW_NUMBER, Gather
from lengthwise.batch.layout import Layout
from lengthwise.batch.padded import Padded
from lengthwise.data.dataset import Dataset
from lengthwise.feed.epochs import checksum
from lengthwise.feed.feed import Feed, Framework
from lengthwise.feed.price import default_price
from lengthwise.feed.weights import Balance, item_weights
from lengthwise.plan.measures import Report, measure
from lengthwise.plan.orders import START, STOP, Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget, Order, Sizing
from lengthwise.plan.steps import StepCutter, joined

# These options of a layout size its batches, which a state of steps need not agree in.
_BUDGET_OPTIONS = re.compile(r", (max_lattice|length|boundaries)=[^,)]*")


class Step:
    """This rank's batches for one optimizer step. Iterate it to get them.

    `rows` and `targets` count those of all ranks. Divide a summed loss by `targets_per_rank` or `rows_per_rank`.
    Multiply a batch's mean loss by its entry of `target_shares` or `row_shares`.
    """

    def __init__(
        self, gather: Gather, items: np.ndarray, mine: list[np.ndarray], ranks: int, batch: Callable[[int], Batch]
    ) -> None:
        self._gather, self._all_items, self._ranks, self._batch = gather, items, ranks, batch
        self.items = mine  # The numbers of each batch's rows or, where a layout cuts rows, of its parts.

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Batch]:
        for number in range(len(self)):
            yield self._batch(number)

    def __repr__(self) -> str:
        return f"Step({self.rows:,} rows, {len(self)} batches on this rank)"

    def _targets_in(self, items: np.ndarray) -> int:
        targets = self._gather.targets
        return targets * len(items) if isinstance(targets, int) else int(targets[items].sum(dtype=np.int64))

    @property
    def rows(self) -> int:
        return len(self._all_items)

    @cached_property
    def targets(self) -> int:
        return self._targets_in(self._all_items)

    @property
    def rows_per_rank(self) -> float:
        return self.rows / self._ranks

    @property
    def targets_per_rank(self) -> float:
        """It is never 0, so that a step without targets has the loss 0, and not NaN."""
        return max(self.targets, 1) / self._ranks

    @cached_property
    def row_shares(self) -> list[float]:
        return [len(items) / self.rows_per_rank for items in self.items]

    @cached_property
    def target_shares(self) -> list[float]:
        return [self._targets_in(items) / self.targets_per_rank for items in self.items]


class Steps(Feed[Step]):
    """Optimizer steps with the gradient of a plain shuffle, and little of its padding. Each pass is the next epoch.

    Step k holds, over all ranks, the rows of batch k of `Loader(dataset, batch_size=size, seed=seed)`. They are sorted,
    and cut where padding plus `batch_price` tokens for each batch is least. `batch_size` and the other budgets cap each
    batch. The remaining options are those of `Loader`.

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
        self.size = whole("size", size)
        limits = {"batch_size": self.size if batch_size is None else batch_size, "max_tokens": max_tokens}
        limits |= {"max_attention": max_attention, "pad_to_multiple": pad_to_multiple, "max_shapes": max_shapes}
        self._options = {"size": size, "batch_price": batch_price, "order": order, "seed": seed, "keep": keep, **limits}
        self._options |= {"drop_last": drop_last, "weights": weights, "epoch_size": epoch_size, "transform": transform}
        self._options |= {"output": output, "device": device, "threads": threads, "rank": rank}
        self._options |= {"world_size": world_size}
        self._options["max_seconds"] = max_seconds
        gather = self._bind(dataset, layout, keep, seed)
        drawn = item_weights(weights, gather)
        unpacked = replace(gather.items, pack=None)
        planner = Planner(unpacked, Budget(batch_size=self.size), order, seed, drop_last, drawn, epoch_size)
        self._connect(planner, transform, output, device, threads, may_sort=True)
        if batch_price is None:
            batch_price = default_price(output, device, gather.keys[0].column if gather.keys else None)
        if not 0 <= batch_price < 1e15:
            raise ValueError(f"batch_price must be a number of tokens, from 0 to 1e15, got {batch_price!r}")
        self.batch_price = batch_price
        self._cutter = StepCutter(self._longest.items, self._budget(limits, max_seconds), batch_price, drawn)
        self._shaped: dict[int, StepCutter] = {}
        super().__init__(planner, rank, world_size, gather.order_version)

    def __setstate__(self, saved: tuple[dict[str, Foreign], dict[str, Json]]) -> None:
        options, state = saved
        Steps.__init__(self, **options)
        self.load_state_dict(state)

    def _planned_ranks(self) -> int:
        """Steps are drawn as one rank would draw batches, so that a position means the same on any number."""
        return 1

    def _identities(self) -> list[dict[str, str]]:
        identity = super()._identities()[0]
        items = self._gather.items
        steps = f"{items.count} items, {checksum(items.lengths)}"
        return [identity | {"layout": _BUDGET_OPTIONS.sub("", identity["layout"]), "steps": steps}]

    def _cutter_for(self, ranks: int, gather: Gather) -> StepCutter:
        if not self._cutter.budget.max_shapes:
            return self._cutter.with_items(gather.items)
        if ranks not in self._shaped:
            self._shaped[ranks] = copy(self._cutter)
            self._shaped[ranks].fit_shapes(self._planner.epoch(0, 1), ranks)
        return self._shaped[ranks]

    def _cuts(self, epoch: int, ranks: int) -> Iterator[Batches]:
        items, table, _ = self._cursor.plan(epoch, 1)
        cutter = self._cutter_for(ranks, self._gather_at(epoch))
        return (cutter.cut(items[start:stop], ranks) for start, stop in table[:, 0, :2])

    def __iter__(self) -> Iterator[Step]:
        rank, ranks = self._ranks()
        plan, progress = self._cursor.begin(1)
        plan = plan._replace(table=plan.table[:, 0])
        builder, output = self._builder_at(progress.start.epoch), self._output.for_pass()
        gather = builder.gather
        cutter = self._cutter_for(ranks, gather)
        build = builder.of_epoch(progress.start.epoch, cutter, replace(output.memory, ignores_filler=True))

        def make(task: tuple[_Share, int]) -> Foreign:
            share, number = task
            batch = build(share.items, share.packs, share.place, share.table[number])
            if share.is_copy and ROW_NUMBER in batch:
                batch[ROW_NUMBER][:] = -1
            return output.send(batch) if output.send else batch

        with self._read_ahead.rows(plan) as rows:
            shares, ahead = tee(_Share(gather, cutter, plan.items, row, rank, ranks) for row in rows)
            tasks = ((share, number) for share in ahead for number in range(len(share.table)))
            with closing(_Stream(self._prefetch(make, tasks), make, output.receive)) as stream:
                batches_before = 0
                for share in shares:
                    progress.done += 1
                    batch = partial(stream.batch, batches_before, share)
                    mine = list(map(builder.in_batch_order, share.mine()))
                    yield Step(gather, share.items, mine, share.ranks, batch)
                    batches_before += len(share.table)

    def _plans_of(self, epoch: int) -> tuple[Iterable[Batches], Sizing]:
        return self._cuts(epoch, 1), self._cutter_for(1, self._gather)

    def report(self) -> Report:
        """Padding, budget fill and more, from the plan of an epoch. No values are read."""
        ranks = self._ranks()[1]
        cuts = list(self._cuts(0, ranks))
        firsts = np.cumsum([0] + [len(each.table) for each in cuts[:-1]])
        mixes = self._planner.epoch(0, 1), self._planner.epoch(1, 1)
        padded = [key.row_lengths for key in self._gather.padded]
        return measure(self._cutter_for(ranks, self._gather), joined(cuts), mixes, padded, self._left_out, firsts)


class _Share:
    """One rank's part of the plan of a step."""

    def __init__(
        self, gather: Gather, cutter: StepCutter, epoch: np.ndarray, row: list[int], rank: int, ranks: int
    ) -> None:
        self.place = row[START]
        items = epoch[row[START] : row[STOP]]
        cut = cutter.cut(items, ranks)
        self.is_copy = False
        is_short = (cut.table[..., START] == cut.table[..., STOP]).any()
        if is_short and not gather.takes_filler and not cutter.shapes:
            # Any row would add to this layout's loss. So each rank takes the whole step, and their average is exact.
            self.is_copy = rank > 0
            cut, rank, ranks = cutter.cut(items, 1), 0, 1
        self.items, self.packs, self.ranks = cut.items, cut.packs, ranks
        self.table: list[list[int]] = cut.table[:, rank].tolist()

    def mine(self) -> list[np.ndarray]:
        """The items of each batch."""
        if self.packs is None:
            return [self.items[start:stop] for start, stop, _, _ in self.table]
        return [self.items[self.packs[start] : self.packs[stop]] for start, stop, _, _ in self.table]


class _Stream:
    """Batches are made ahead in the order of the plan. One that is asked for again, or after the pass, is made anew."""

    def __init__(
        self,
        made: Generator[Foreign, None, None],
        make: Callable[[tuple[_Share, int]], Foreign],
        receive: Callable[[Foreign], Batch],
    ) -> None:
        self._made, self._make, self._receive = made, make, receive
        self._numbered = enumerate(made)
        self._taken = 0

    def batch(self, batches_before: int, share: _Share, number: int) -> Batch:
        wanted = batches_before + number
        if wanted >= self._taken:
            for place, sent in self._numbered:
                self._taken = place + 1
                if place == wanted:
                    return self._receive(sent)
        return self._receive(self._make((share, number)))

    def close(self) -> None:
        self._made.close()
