"""Count the items and the batches of every group before any is fetched. That is what makes `len` exact.

Where a batch takes whole rows by one length, the histogram in a store's index is enough. Any other job is planned once
from the outlines, a group at a time.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from lengthwise.base.cached import cached_property
from lengthwise.base.checks import cores, whole
from lengthwise.base.shuffle import key_of
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data.groups import Groups
from lengthwise.data.store.index import Histogram
from lengthwise.feed import schedule
from lengthwise.feed.binding import Binding, Job
from lengthwise.feed.weights import Weigher
from lengthwise.plan.cuts import caps, count_sorted
from lengthwise.plan.planner import NO_ITEMS, Planner, budgeted_items, check_weights, checked_fit, usual_order
from lengthwise.plan.shapes import best_widths
from lengthwise.plan.spec import Budget, Items, Order

_SLACK = 1.02  # A group gets so many more batches than sorting needs, which leaves its buckets room to mix.
_TIGHT = 1.04  # A histogram is used if its bins' longest rows are on average within this of the real ones.
_SAMPLED_ITEMS = 1 << 16  # Shapes are chosen from so many.
_THREADS = 4


@dataclass
class Sized:
    """How the batches of some items are sized."""

    items: Items
    budgeted: Items
    budget: Budget
    shapes: dict[int, int] | None


@contextmanager
def naming_rows(rows: np.ndarray) -> Iterator[None]:
    """An error about a row of a group names that row of the dataset."""
    try:
        yield
    except ValueError as error:

        def renumbered(found: re.Match[str]) -> str:
            return f"{found[1]} {rows[int(found[2])]}" if int(found[2]) < len(rows) else found[0]

        raise ValueError(re.sub(r"(^Row|, row) (\d+)", renumbered, str(error), count=1)) from None


class Census:
    items: np.ndarray  # Of each group, and so are the next two.
    draws: np.ndarray  # The items in an epoch.
    places: np.ndarray  # The batches in an epoch or, if every batch or step has `size` items, the same as `draws`.
    example: Binding  # Of rows like those of any group, with no real values.

    def __init__(self, groups: Groups, job: Job) -> None:
        self.groups, self.job = groups, job
        self._weigher = Weigher(job.weights, len(groups.dataset))
        self._is_drawn = job.weights is not None or job.epoch_size is not None
        self._histogram: Histogram | None = None
        self.sample: Items | None = None  # Under max_shapes, some items from all over, with the longest.
        self.shapes: dict[int, int] | None = None
        self.widths: dict[int, dict[str, int]] = {}  # For each shape, that of each key.
        with suppress(ValueError):  # Counting the real rows then says which of them is at fault.
            self._count_histogram()
        if self._histogram is None:
            self._count_outlines()

    @property
    def budget(self) -> Budget:
        return self.example.budget

    @property
    def order(self) -> Order:
        """That within a group."""
        given = self.job.order
        if given in ("shuffle", "length", "sequential"):
            return given
        return "shuffle" if self.job.step_size else usual_order(self.budget)

    @property
    def size(self) -> int | None:
        """The items of every step or batch, if that is fixed. One may then have items of several groups."""
        items, budget = self.example.gather.items, self.budget
        if self.job.step_size or items.pack:
            return self.job.step_size
        if items.width:
            width = np.array([items.width])
            return int(caps(width, width[:0], budget.limits)[0])
        return None if budget.by_length or self.order == "length" else budget.batch_size

    def outline(self, group: int) -> Binding:
        rows = self.groups.rows(group)
        with naming_rows(rows):
            return Binding(self.groups.outline(rows), self.job, rows)

    def planner(self, group: int, binding: Binding) -> Planner:
        """For a group that has items in an epoch."""
        weights, draws = self._weigher.weights(binding.gather), int(self.draws[group])
        seed, epoch_size = key_of(self.job.seed, group), draws if self._is_drawn else None
        if self.size:
            checked_fit(budgeted_items(binding.longest.items, self.budget), self.budget, weights)
            items = replace(binding.gather.items, pack=None)
            order: Order = "sequential" if self.order == "sequential" else "shuffle"
            return Planner(items, Budget(batch_size=self.size), order, seed, False, weights, epoch_size)
        first, *later = binding.planned_items()
        options = self.job.drop_last, weights, epoch_size, later, self.shapes
        planner = Planner(first, self.budget, self.order, seed, *options)
        if self._histogram is not None:
            planner.fit_into(int(self.places[group]))
        return planner

    def sizing(self, binding: Binding) -> Sized:
        items = (binding.longest if self.budget.max_shapes else binding.gather).items
        return Sized(items, budgeted_items(items, self.budget), self.budget, self.shapes)

    def _count_histogram(self) -> None:
        """A bin counts as so many copies of its longest. Those never need fewer batches than the real ones."""
        job = self.job
        histogram = None if self._is_drawn or job.limits["max_shapes"] else self.groups.histogram()
        if histogram is None:
            return
        self.example = Binding(self.groups.stand_in(histogram.longest, len(histogram.rows)), job)
        if self.example.period > 1 or self.example.gather.parts is not None:
            return
        items = checked_fit(budgeted_items(self.example.gather.items, self.budget), self.budget, None)
        self.items = self.draws = self.places = self.groups.row_counts()
        if not self.size:
            if not self._is_planned_by_one_length(histogram):
                return
            lengths = np.asarray(items.lengths, np.int64)
            order = np.lexsort((-lengths, histogram.groups))
            least = count_sorted(histogram.groups[order], lengths[order], histogram.rows[order], self.budget.limits)
            self.places = np.minimum(np.ceil(least * _SLACK).astype(np.int64), self.items)
        self._histogram = histogram

    def _is_planned_by_one_length(self, histogram: Histogram) -> bool:
        """And by one that the bins follow closely."""
        longest = self.example.gather.items
        if self.order != "length" or not self.budget.by_length or self.budget.max_lattice:
            return False
        if longest.second is not None and not np.array_equal(longest.second, longest.lengths):
            return False
        means = {name: -(-steps // histogram.rows) for name, steps in histogram.steps.items()}
        if all(np.array_equal(means[name], histogram.longest[name]) for name in means):
            return True
        usual = Binding(self.groups.stand_in(means, len(histogram.rows)), self.job).gather.items
        most, real = (histogram.rows @ budgeted_items(each, self.budget).lengths for each in (longest, usual))
        return most <= _TIGHT * real

    def _each[Found](self, look: Callable[[int, Binding], Found], threads: int = _THREADS) -> Iterator[Found]:
        def at(group: int) -> Found:
            binding = self.outline(group)
            with naming_rows(binding.row_numbers):
                return look(group, binding)

        return on_threads_if_several(at, iter(range(len(self.groups))), min(threads, cores()))

    def _count_outlines(self) -> None:
        self.example = self.outline(0)
        self.items, self.draws, self.places = np.zeros((3, len(self.groups)), np.int64)
        if self._weigher.balance:
            list(self._each(lambda _, binding: self._weigher.tally(binding.gather) and None, threads=1))
        if self._is_drawn or self.budget.max_shapes:
            totals, samples = zip(*self._each(self._weigh))
            self._share_draws(np.array(totals))
            if self.budget.max_shapes:
                self._choose_shapes(np.concatenate(samples))
        for widths in self._each(self._count_group):
            for width, by_key in widths.items():
                known = self.widths.setdefault(width, {})
                known |= {name: max(each, known.get(name, 0)) for name, each in by_key.items()}
        if not self.items.any():
            raise ValueError(NO_ITEMS)

    def _weigh(self, group: int, binding: Binding) -> tuple[float, np.ndarray]:
        """A group's weight, and the lengths of some of its items that can be drawn."""
        items, weights = budgeted_items(binding.longest.items, self.budget), self._weigher.weights(binding.gather)
        self.items[group] = items.count
        if weights is not None:
            check_weights(weights, 1)
        lengths = np.broadcast_to(items.lengths, items.count)
        lengths = lengths if weights is None else lengths[weights > 0]
        some = lengths[:: len(lengths) * len(self.groups) // _SAMPLED_ITEMS + 1]
        sample = np.append(some, lengths.max()) if len(lengths) else some
        return float(items.count if weights is None else weights.sum()), sample

    def _share_draws(self, weights: np.ndarray) -> None:
        if not self.items.any():
            raise ValueError(NO_ITEMS)
        check_weights(weights, weights.sum())
        total = int(self.items.sum()) if self.job.epoch_size is None else whole("epoch_size", self.job.epoch_size)
        if total < np.count_nonzero(weights):
            raise ValueError(
                f"epoch_size={total} would leave some of the {len(weights):,} groups of blocks out of every epoch. Set "
                f"it to {len(weights):,} or more, or count steps with `endless()`."
            )
        ends = np.rint(np.cumsum(weights) * (total / weights.sum())).astype(np.int64)
        self.draws = np.diff(ends, prepend=0)

    def _choose_shapes(self, lengths: np.ndarray) -> None:
        first, budget = self.example.longest.items, self.budget
        given = first.lengths if isinstance(first.lengths, int) else lengths
        self.sample = Items(len(lengths), given, pack=first.pack)
        if first.width:
            widths, real_widths = np.array([0]), np.array([first.width])
        else:
            rounded = lengths + -lengths % (budget.pad_to_multiple or 1)
            if self.order == "length" or self.job.step_size:
                widths = best_widths(rounded, budget, grouped=False)
            else:  # Batches are as wide as the longest of some rows.
                loose = replace(budget, max_tokens=None, max_attention=None, batch_size=self._usual_rows(rounded))
                widths = np.sort(list(Planner(self.sample, loose, "shuffle", 0, False).shapes or ()))
            real_widths = widths
        rows = caps(real_widths, widths[:0], budget.limits)
        rows = np.minimum(rows, self.draws.max()) if budget.by_length and not first.width else rows
        self.shapes = dict(zip(widths.tolist(), rows.tolist()))

    def _usual_rows(self, lengths: np.ndarray) -> int:
        longest = lengths.max(keepdims=True)
        return int(caps(longest, longest[:0], self.budget.limits)[0])

    def _count_group(self, group: int, binding: Binding) -> dict[int, dict[str, int]]:
        self.items[group] = binding.gather.items.count
        if not self._is_drawn:
            self.draws[group] = self.items[group]
        if not self.draws[group]:
            return {}
        planner = self.planner(group, binding)
        self.places[group] = self.draws[group] if self.size else planner.count
        return {width: binding.builder.widths_for(width, self.sizing(binding)) for width in self.shapes or ()}

    @cached_property
    def rows(self) -> int:
        """Those of all the batches of an epoch."""
        if self.size or not (self.example.gather.items.pack or self.job.drop_last) or self._histogram is not None:
            return int(self.draws.sum())
        return int(self._total(lambda planner, _: schedule.rows_of_epoch(planner.epoch(0, 1))))

    @cached_property
    def targets(self) -> float:
        """The same for the targets."""
        known = self._targets_in_histogram()
        if known is not None:
            return known
        return self._total(lambda planner, each: schedule.targets_of_epoch(planner, each.gather, planner.epoch(0, 1)))

    def _total(self, count: Callable[[Planner, Binding], float]) -> float:
        return sum(self._each(lambda at, each: count(self.planner(at, each), each) if self.draws[at] else 0))

    def _targets_in_histogram(self) -> int | None:
        """They are known if each row has as many, or as many more than its length in one column."""
        histogram, dataset = self._histogram, self.example.dataset
        if histogram is None or any(dataset.field(name).kind in ("mask", "tags") for name in dataset.columns):
            return None
        targets = np.broadcast_to(self.example.gather.targets, len(histogram.rows))
        if all(
            np.array_equal(histogram.steps[name], each * histogram.rows) for name, each in histogram.longest.items()
        ):
            return int(targets @ histogram.rows)
        if isinstance(self.example.gather.targets, int):
            return self.example.gather.targets * int(histogram.rows.sum())
        # Any bin's rows may be shorter than its longest, so the same must hold at half the lengths.
        halves = {name: (each + 1) // 2 for name, each in histogram.longest.items()}
        with suppress(ValueError):
            of_halves = Binding(self.groups.stand_in(halves, len(targets)), self.job).gather.targets
            for name, lengths in histogram.longest.items():
                more = np.append(targets - lengths, of_halves - halves[name])
                if (more == more[0]).all():
                    return int(histogram.steps[name].sum() + more[0] * histogram.rows.sum())
        return None
