"""What `Loader` and `Steps` share when they go a group at a time, and the schedule of the first."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import islice

import numpy as np

from lengthwise.base.aliases import Batch, Json
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import checksum
from lengthwise.batch.key import BatchShape
from lengthwise.data import arrays
from lengthwise.data.groups import Groups
from lengthwise.feed.binding import Binding, Job
from lengthwise.feed.builder import BatchBuilder
from lengthwise.feed.epochs import as_lists
from lengthwise.feed.grouped.census import Census
from lengthwise.feed.grouped.reading import Ahead, Reader, Ready, finder, places_of, plan_of, walk
from lengthwise.feed.schedule import BatchSchedule, Pass, Schedule
from lengthwise.feed.weights import Balance
from lengthwise.plan.cursor import Position
from lengthwise.plan.lanes import FullBatches, Lanes, Line, OneBatch, Pace, Run, SharedSteps
from lengthwise.plan.measures import spans
from lengthwise.plan.orders import START, STOP, WIDTH, Batches, table_of
from lengthwise.plan.spec import Sizing

Task = tuple[Ready, list[int]]  # With a row of a table of batches.


class Grouped(Schedule):
    version = 3

    def __init__(self, groups: Groups, job: Job) -> None:
        self._job = job
        self._census = census = Census(groups, job)
        self.is_streamed = any(store.is_streamed for store in groups.stores)
        pace: Pace = OneBatch()
        if census.size:
            pace = (SharedSteps if job.step_size else FullBatches)(census.size, job.drop_last)
        seed = None if job.order == "sequential" else job.seed
        items = None if census.example.gather.items.pack else census.draws
        self._line = Line(census.places, items, pace, seed, job.drop_last)
        self._lengths: dict[int, int] = {}

    @cached_property
    def jobs(self) -> list[dict[str, Json]]:
        census, job = self._census, self._job
        is_listed = not isinstance(job.weights, Balance | None)
        weights = checksum(np.asarray(job.weights, np.float64)) if is_listed else repr(job.weights)
        found = {"dataset": census.groups.identity(), "layout": job.layout_text, "seed": job.seed}
        found |= {"order": str(census.order), "drop_last": job.drop_last, "weights": weights}
        found |= {"epoch_size": int(census.draws.sum()), "batches": checksum(census.places)}
        return [found | ({"batch_size": job.step_size} if job.step_size else asdict(census.budget))]

    def _lanes(self, start: Position) -> Lanes:
        def items_in(run: Run) -> int:
            """Packs count as items here, since a batch is split between them."""
            table = run.of(plan_of(self._census, run.group, self._census.outline(run.group), start.epoch).table)
            return int((table[:, STOP] - table[:, START]).sum())

        return self._line.lanes(start.epoch, start.world_size, start.earlier, items_in)

    def length(self, ranks: int, epoch: int) -> int:
        if ranks not in self._lengths:
            self._lengths[ranks] = self._lanes(Position(epoch, 0, ranks)).steps
        return self._lengths[ranks]

    def _runs_of(self, lanes: Lanes, rank: int, step: int) -> list[Run]:
        """A rank with no items still needs some row to model its filler on."""
        runs = lanes.after(rank, step)
        return runs or [Run(run.group, 0, 0) for run in (lanes.runs[rank] or lanes.runs[0])[-1:]]

    def overview(self) -> Binding:
        groups = self._census.groups
        return Binding(groups.outline(np.arange(len(groups.dataset))), self._job)

    def plan(self, epoch: int, ranks: int) -> Batches:
        """The ranks of a step have their items side by side."""
        census, lanes = self._census, self._lanes(Position(epoch, 0, ranks))
        find = finder(self.overview().gather)

        def outlined(rank: int) -> Iterator[tuple[Run, Batches]]:
            for run in self._runs_of(lanes, rank, 0):
                binding = census.outline(run.group)
                plan = plan_of(census, run.group, binding, epoch)
                yield run, plan._replace(items=find(*places_of(binding.gather, plan.items)))

        def batches(rank: int) -> Iterator[tuple[np.ndarray, np.ndarray | None, int]]:
            """The items of each, the sizes of its packs and its width."""
            if census.size:
                found = walk(outlined(rank), lanes.sizes(rank, 0), lambda plan, start, stop: plan.items[start:stop])
                for earlier, plan, start, stop in found:
                    yield np.concatenate([*earlier, plan.items[start:stop]]), None, 0
                return
            for run, plan in outlined(rank):
                table = run.of(plan.table)
                for row, start, stop in zip(table, *spans(plan._replace(table=table))):
                    sizes = None if plan.packs is None else np.diff(plan.packs[row[START] : row[STOP] + 1])
                    yield plan.items[start:stop], sizes, row[WIDTH]

        by_rank = [list(batches(rank)) for rank in range(ranks)]
        items, packs, widths = zip(*(batch for step in zip(*by_rank) for batch in step))
        has_packs = packs[0] is not None
        table = table_of(arrays.starts_of(list(map(len, packs if has_packs else items))))
        table[:, WIDTH] = widths
        pack_edges = arrays.starts_of(np.concatenate(packs)) if has_packs else None
        return Batches(np.concatenate(items), table.reshape(-1, ranks, 4), pack_edges)


class GroupedBatches(Grouped, BatchSchedule):
    @contextmanager
    def run(self, start: Position, rank: int, memory: BatchShape) -> Iterator[Pass]:
        lanes = self._lanes(start)
        reader = Reader(self._census, start.epoch, memory, self._census.sizing)
        with closing(Ahead(reader.open, lanes.after(rank, start.step))) as groups:
            if self._census.size:
                tasks = self._full_batches(reader, groups, lanes.sizes(rank, start.step))
            else:
                tasks = ((ready, row) for run, ready in groups for row in as_lists(run.of(ready.plan.table)))
            yield Pass(max(lanes.steps - start.step, 0), _make, groups.look_ahead(tasks))

    def _full_batches(self, reader: Reader, groups: Ahead[Ready], sizes: Iterator[int]) -> Iterator[Task]:
        for ready, start, stop in reader.stretches(groups, sizes):
            yield ready, [start, stop, _width(ready.sizing, ready.plan.items[start:stop]), 0]

    def plan(self, epoch: int, ranks: int) -> Batches:
        plan = super().plan(epoch, ranks)
        if self._census.size and self._census.shapes:
            sizing = self.sizing(self.overview())
            for row in plan.table.reshape(-1, 4):
                row[WIDTH] = _width(sizing, plan.items[row[START] : row[STOP]])
        return plan

    def sizing(self, overview: Binding) -> Sizing:
        return self._census.sizing(overview)

    def example(self, epoch: int, ranks: int) -> tuple[BatchBuilder, Sizing, Batches]:
        with self.run(Position(epoch), 0, BatchShape()) as (_, _, tasks):
            ((ready, row),) = islice(tasks, 1)
        return ready.builder, ready.sizing, ready.plan._replace(table=np.array([[row]]))

    def _batches_of_totals(self, ranks: int) -> float:
        """The batches that the census's rows and targets are shared by. With drop_last, some of them never come."""
        census = self._census
        if not self._job.drop_last:
            return self.length(ranks, 0) * ranks
        return int(census.places.sum()) / (census.size or 1)

    def rows_per_batch(self, ranks: int) -> float:
        return self._census.rows / self._batches_of_totals(ranks)

    def targets_per_batch(self, ranks: int) -> float:
        return self._census.targets / self._batches_of_totals(ranks)


def _make(task: Task) -> Batch:
    ready, row = task
    return ready.build(ready.plan.items, ready.plan.packs, ready.place, row)


def _width(sizing: Sizing, items: np.ndarray) -> int:
    """Under max_shapes, the narrowest that holds these items."""
    if not sizing.shapes or sizing.items.width:
        return 0
    longest = np.asarray(sizing.budgeted.lengths)[items].max()
    return min(width for width in sizing.shapes if width >= longest)
