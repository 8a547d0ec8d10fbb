"""Schedules that plan all the rows of an epoch at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import checksum
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import BatchShape
from lengthwise.data.dataset import Dataset
from lengthwise.feed import schedule
from lengthwise.feed.binding import Binding, Job
from lengthwise.feed.builder import BatchBuilder
from lengthwise.feed.read_ahead import ReadAhead
from lengthwise.feed.schedule import BatchSchedule, Pass, Schedule, Share, StepSchedule
from lengthwise.feed.weights import Weigher
from lengthwise.plan.cursor import Plans, Position
from lengthwise.plan.orders import Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget, Sizing
from lengthwise.plan.steps import StepCutter


class _Whole(Schedule):
    def __init__(self, dataset: Dataset, job: Job) -> None:
        self._job, self._binding = job, Binding(dataset, job)
        gather = self._binding.gather
        self._weights = Weigher(job.weights, len(dataset)).weights_of_all(gather)
        if job.step_size is None:
            (first, *later), budget = self._binding.planned_items(), self._binding.budget
        else:
            first, later, budget = replace(gather.items, pack=None), [], Budget(batch_size=job.step_size)
        self._planner = Planner(first, budget, job.order, job.seed, job.drop_last, self._weights, job.epoch_size, later)
        self._plans = Plans(self._planner)
        self._read_ahead = ReadAhead(gather, self._planner.groups)
        self.version = max(self._planner.version, gather.order_version)

    def length(self, ranks: int, epoch: int) -> int:
        return self._plans.steps(ranks, epoch)

    def overview(self) -> Binding:
        return self._binding

    def _identities(self) -> list[dict[str, Json]]:
        dataset = self._binding.dataset
        columns = list(dict.fromkeys(key.column for key in self._binding.gather.keys))
        # Excerpts of a few rows tell apart datasets that have the same lengths.
        some = np.unique(np.linspace(0, len(dataset) - 1, 16).astype(np.int64))
        excerpts = [np.frombuffer(b"".join(column.excerpts(some)), np.uint8) for column in columns]
        # A state of version 1 may lack the last column, the labels, which fewer layouts read then.
        sums = [checksum(*(each.lengths for each in columns[:stop]), *excerpts[:stop]) for stop in (None, -1)]
        has_labels = len(columns) > 1 and bool(columns[0].field.targets)
        found = [{"dataset": f"{len(dataset)} rows, {each}", "layout": self._job.layout_text} for each in sums]
        return found if has_labels else found[:1]

    @cached_property
    def jobs(self) -> list[dict[str, Json]]:
        return [identity | self._planner.settings() for identity in self._identities()]


class WholeBatches(_Whole, BatchSchedule):
    @contextmanager
    def run(self, start: Position, rank: int, memory: BatchShape) -> Iterator[Pass]:
        batches = self._plans.left(start)
        batches = batches._replace(table=batches.table[:, rank])
        build = self._binding.builder_at(start.epoch).of_epoch(start.epoch, self._planner, memory)
        with self._read_ahead.rows(batches) as rows:
            yield Pass(len(batches.table), partial(build, batches.items, batches.packs, 0), rows)

    def plan(self, epoch: int, ranks: int) -> Batches:
        return self._plans.of(epoch, ranks)

    def sizing(self, overview: Binding) -> Sizing:
        return self._planner

    def example(self, epoch: int, ranks: int) -> tuple[BatchBuilder, Sizing, Batches]:
        return self._binding.builder, self._planner, self.plan(epoch, ranks)

    def rows_per_batch(self, ranks: int) -> float:
        batches = self.plan(0, ranks)
        return schedule.rows_of_epoch(batches) / (len(batches.table) * ranks)

    def targets_per_batch(self, ranks: int) -> float:
        batches = self.plan(0, ranks)
        return schedule.targets_of_epoch(self._planner, self._binding.gather, batches) / (len(batches.table) * ranks)


class WholeSteps(_Whole, StepSchedule):
    """Steps are drawn as one rank would draw batches, so that a position means the same on any number."""

    def __init__(self, dataset: Dataset, job: Job, price_for: Callable[[Gather], float]) -> None:
        super().__init__(dataset, job)
        binding = self._binding
        self.batch_price = price_for(binding.gather)
        self._cutter = StepCutter(binding.longest.items, binding.budget, self.batch_price, self._weights)
        self._shaped: dict[int, StepCutter] = {}

    def planned_ranks(self, ranks: int) -> int:
        return 1

    def _identities(self) -> list[dict[str, Json]]:
        items = self._binding.gather.items
        return [super()._identities()[0] | {"steps": f"{items.count} items, {checksum(items.lengths)}"}]

    def _cutter_for(self, ranks: int, gather: Gather) -> StepCutter:
        if not self._cutter.budget.max_shapes:
            return self._cutter.with_items(gather.items)
        if ranks not in self._shaped:
            self._shaped[ranks] = copy(self._cutter)
            self._shaped[ranks].fit_shapes(self._planner.epoch(0, 1), ranks)
        return self._shaped[ranks]

    def plan(self, epoch: int, ranks: int) -> Batches:
        return self._plans.of(epoch, 1)

    def cuts(self, overview: Binding, epoch: int, ranks: int) -> tuple[Iterator[Batches], Sizing]:
        items, table, _ = self.plan(epoch, ranks)
        cutter = self._cutter_for(ranks, overview.gather_at(epoch))
        return (cutter.cut(items[start:stop], ranks) for start, stop in table[:, 0, :2]), cutter

    @contextmanager
    def run(self, start: Position, rank: int, ranks: int, memory: BatchShape) -> Iterator[tuple[int, Iterator[Share]]]:
        plan = self._plans.left(start)
        plan = plan._replace(table=plan.table[:, 0])
        builder = self._binding.builder_at(start.epoch)
        cutter = self._cutter_for(ranks, builder.gather)
        build = builder.of_epoch(start.epoch, cutter, memory)

        def share_of(row: list[int]) -> Share:
            first, stop, _, _ = row
            items = plan.items[first:stop]
            cut, own, sharing = cutter.cut(items, ranks), rank, ranks
            if is_copied := schedule.lacks_rows(builder.gather, cutter, cut.table):
                cut, own, sharing = cutter.cut(items, 1), 0, 1
            targets = partial(schedule.targets_in, builder.gather, items)
            cut = Batches(cut.items, cut.table[:, own], cut.packs)
            return Share(builder, build, cut, first, sharing, len(items), targets, is_copied and rank > 0)

        with self._read_ahead.rows(plan) as rows:
            yield len(plan.table), (share_of(row) for row in rows)
