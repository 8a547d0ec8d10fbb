"""Optimizer steps, a group at a time.

Each rank takes its rows of a step from its own lane. It follows the other ranks' lanes in the outlines, and so knows
the targets of the whole step, and how many batches all must have, without asking them.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lengthwise.batch.gather import Gather
from lengthwise.batch.key import BatchShape
from lengthwise.data import arrays
from lengthwise.data.groups import Groups, Reach
from lengthwise.feed import schedule
from lengthwise.feed.binding import Binding, Job
from lengthwise.feed.grouped.reading import Ahead, Excerpt, Reader, Ready, places_of, plan_of, walk
from lengthwise.feed.grouped.schedules import Grouped
from lengthwise.feed.schedule import Share, StepSchedule
from lengthwise.plan.cursor import Position
from lengthwise.plan.lanes import Lanes, Run
from lengthwise.plan.orders import START, STOP, Batches, table_of
from lengthwise.plan.planner import Planner
from lengthwise.plan.spec import Budget, Items, Sizing
from lengthwise.plan.steps import StepCutter, joined

# What a rank knows of an item of any lane. Only a layout without filler ever needs its row, start and number.
_KNOWN = np.dtype([(name, "<i4") for name in ("length", "second", "widest", "targets")])
_KNOWN_WITH_PLACE = np.dtype([*_KNOWN.descr, ("place", "<i8", 3)])


class GroupedSteps(Grouped, StepSchedule):
    def __init__(self, groups: Groups, job: Job, price_for: Callable[[Gather], float]) -> None:
        super().__init__(groups, job)
        census = self._census
        self.batch_price = price_for(census.example.gather)
        items = census.sample or census.example.longest.items
        # The census has checked all items that can be drawn, so none needs to be checked here.
        self._cutter = StepCutter(items, census.budget, self.batch_price, checks=False)
        self._shaped: dict[int, StepCutter] = {}

    def planned_ranks(self, ranks: int) -> int:
        return ranks

    def _cutter_for(self, ranks: int) -> StepCutter:
        sample = self._census.sample
        if sample is None:
            return self._cutter
        if ranks not in self._shaped:
            planner = Planner(replace(sample, pack=None), Budget(batch_size=self._job.step_size), "shuffle", 0, False)
            self._shaped[ranks] = copy(self._cutter)
            self._shaped[ranks].fit_shapes(planner.epoch(0, 1), ranks)
        return self._shaped[ranks]

    def _items_at(self, binding: Binding, epoch: int) -> Items:
        return (binding.longest if self._census.shapes else binding.gather_at(epoch)).items

    def cuts(self, overview: Binding, epoch: int, ranks: int) -> tuple[Iterator[Batches], Sizing]:
        items, table, _ = Grouped.plan(self, epoch, ranks)
        cutter = self._cutter_for(ranks).with_items(self._items_at(overview, epoch))

        def cut(step: np.ndarray) -> Batches:
            found = joined(cutter.cut_apart([items[start:stop] for start, stop, _, _ in step]))
            return found._replace(table=found.table.reshape(ranks, -1, 4).swapaxes(0, 1))

        return map(cut, table), cutter

    def plan(self, epoch: int, ranks: int) -> Batches:
        items, table, _ = super().plan(epoch, ranks)
        return Batches(items, table_of(np.append(table[:, 0, START], table[-1, -1, STOP]))[:, None])

    @contextmanager
    def run(self, start: Position, rank: int, ranks: int, memory: BatchShape) -> Iterator[tuple[int, Iterator[Share]]]:
        lanes, cutter = self._lanes(start), self._cutter_for(ranks)
        reader = Reader(self._census, start.epoch, memory, lambda b: cutter.with_items(self._items_at(b, start.epoch)))
        others = [self._followed(reader, lanes, other, start) for other in range(ranks) if other != rank]

        def shares(groups: Ahead[Ready]) -> Iterator[Share]:
            for ready, first, stop in reader.stretches(groups, lanes.sizes(rank, start.step)):
                place = ready.place + first
                yield _share(reader, ready, ready.plan.items[first:stop], place, rank, list(map(next, others)))

        with closing(Ahead(reader.open, self._runs_of(lanes, rank, start.step))) as groups:
            yield max(lanes.steps - start.step, 0), groups.look_ahead(shares(groups))

    def _followed(self, reader: Reader, lanes: Lanes, rank: int, start: Position) -> Iterator[np.ndarray]:
        """What is known of another rank's items in each step."""
        census = self._census

        def known(run: Run) -> tuple[Run, np.ndarray]:
            binding = census.outline(run.group)
            items = plan_of(census, run.group, binding, start.epoch).items[run.start : run.stop]
            sizes, numbers = self._items_at(binding, start.epoch), reader.numbering(run.group, binding)
            return Run(run.group, 0, run.size), _known(binding.gather_at(start.epoch), sizes, items, numbers(items))

        groups = map(known, self._runs_of(lanes, rank, start.step))
        for earlier, found, first, stop in walk(groups, lanes.sizes(rank, start.step), lambda all, a, b: all[a:b]):
            yield np.concatenate([*earlier, found[first:stop]]) if earlier else found[first:stop]


def _known(gather: Gather, sizes: Items, items: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    known = np.zeros(len(items), _KNOWN if gather.takes_filler else _KNOWN_WITH_PLACE)
    known["length"] = sizes.lengths if isinstance(sizes.lengths, int) else sizes.lengths[items]
    known["second"] = 0 if sizes.second is None else sizes.second[items]
    known["widest"] = known["length"] if sizes.widest is None else sizes.widest[items]
    with suppress(ValueError):  # The targets are unclear, which is said to whoever asks for them.
        known["targets"] = np.broadcast_to(gather.targets, sizes.count)[items]
    if not gather.takes_filler:
        known["place"] = np.column_stack([*places_of(gather, items), numbers])
    return known


def _share(reader: Reader, ready: Ready, items: np.ndarray, place: int, rank: int, others: list[np.ndarray]) -> Share:
    cutter, gather = ready.sizing, ready.builder.gather
    assert isinstance(cutter, StepCutter)
    rows = len(items) + sum(map(len, others))

    def targets() -> int:
        return schedule.targets_in(gather, items) + sum(int(each["targets"].sum(dtype=np.int64)) for each in others)

    if not others:
        return _share_of(ready, cutter.cut(items, 1), place, 1, rows, targets)
    lanes = [*others[:rank], _known(gather, cutter.items, items, ready.numbers(items)), *others[rank:]]
    known, firsts = np.concatenate(lanes), arrays.starts_of(list(map(len, lanes)))
    sizes = cutter.items
    lengths = sizes.lengths if isinstance(sizes.lengths, int) else known["length"]
    second = None if sizes.second is None else known["second"]
    widest = None if sizes.width or sizes.lattice else known["widest"]
    of_step = cutter.with_items(replace(sizes, count=rows, lengths=lengths, second=second, widest=widest))
    cuts = of_step.cut_apart([np.arange(first, stop) for first, stop in pairwise(firsts)])
    if schedule.lacks_rows(gather, cutter, np.stack([cut.table for cut in cuts])):
        everything = reader.joined([Excerpt.of(Reach(reader.dataset, {}), *known["place"].T)], 0)
        assert isinstance(everything.sizing, StepCutter)
        cut = everything.sizing.cut(everything.plan.items, 1)
        return replace(_share_of(everything, cut, place, 1, rows, targets), is_copy=rank > 0)
    # A filler row is modelled on the last item, so there has to be one.
    own = items[cuts[rank].items - firsts[rank]] if len(items) else ready.plan.items[:1]
    return _share_of(ready, cuts[rank]._replace(items=own), place, len(lanes), rows, targets)


def _share_of(ready: Ready, cut: Batches, place: int, ranks: int, rows: int, targets: Callable[[], int]) -> Share:
    cut = Batches(cut.items, cut.table[:, 0], cut.packs)
    return Share(ready.builder, ready.build, cut, place, ranks, rows, targets, numbers=ready.numbers)
