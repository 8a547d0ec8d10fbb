"""From the items of one optimizer step to its batches on all ranks."""

from copy import copy

import numpy as np

from lengthwise.base.jit import kernel
from lengthwise.plan import step_cuts
from lengthwise.plan.cuts import caps, even_parts
from lengthwise.plan.orders import START, STOP, WIDTH, Batches, split
from lengthwise.plan.planner import budgeted_items, checked_fit
from lengthwise.plan.shapes import best_widths
from lengthwise.plan.spec import Budget, Items
from lengthwise.plan.step_cuts import BUDGETED_LENGTH, FIXED_ROWS, LENGTH, SECOND_LENGTH, Costs

_SAMPLED_STEPS = 256
_FEWEST_BATCHES = 1e15  # At this price, only the budget cuts a step.


class StepCutter:
    """Sorts a step's items, and cuts them where padding plus `price` for each batch is least.

    `price` is in steps of the first column. `weights` say which items can be drawn.
    """

    def __init__(
        self, items: Items, budget: Budget, price: float, weights: np.ndarray | None = None, checks: bool = True
    ) -> None:
        self.items, self.budget = items, budget
        self.budgeted = budgeted_items(items, budget)
        self.shapes: dict[int, int] | None = None
        if checks:
            checked_fit(self.budgeted, budget, weights)
        self._weights = weights
        seconds = items.second if items.lattice and items.count else None
        scale = 0 if seconds is None else 1 / max(seconds.mean(), 1)
        self._costs = Costs(*map(float, (*budget.limits, price, scale)))

    def with_items(self, items: Items) -> StepCutter:
        """For the same items in an epoch in which they are shorter."""
        cutter = copy(self)
        cutter.items, cutter.budgeted = items, budgeted_items(items, self.budget)
        return cutter

    def fit_shapes(self, steps: Batches, ranks: int) -> None:
        """Under max_shapes, choose the widths, and the rows that go with each, from some steps of a plan."""
        samples = [steps.items[start:stop] for start, stop in steps.table[:_SAMPLED_STEPS, 0, :2]]
        if self.items.width:
            widths = np.array([0])
            counts = np.array([[len(self._packs(each)[1]) - 1 if self.items.pack else len(each)] for each in samples])
        else:
            lengths = self._rounded(np.asarray(self.budgeted.lengths))
            drawn = lengths if self._weights is None else lengths[self._weights > 0]
            widths = best_widths(drawn, self.budget, grouped=False)
            counts = np.array([np.bincount(widths.searchsorted(lengths[each]), None, len(widths)) for each in samples])
        real_widths = np.array([self.items.width]) if self.items.width else widths
        most = np.minimum(caps(real_widths, widths[:0], self.budget.limits), -(-counts.max(axis=0) // ranks))
        rows = [self._best_rows(*each, ranks) for each in zip(counts.T, real_widths, np.maximum(most, 1))]
        # A batch may always take narrower rows, so a narrower shape must not hold fewer.
        self.shapes = dict(zip(widths.tolist(), np.maximum.accumulate(rows[::-1])[::-1].tolist()))

    def _best_rows(self, counts: np.ndarray, width: int, most: int, ranks: int) -> int:
        """The rows of the shape that holds so many items of each step most cheaply."""
        choices = np.unique(-(-most // np.arange(1, min(most, 1024) + 1)))
        batches = -(-counts[:, None] // (choices * ranks))
        return int(choices[(batches.sum(axis=0) * (choices * float(width) + self._costs.price)).argmin()])

    def _rounded(self, lengths: np.ndarray) -> np.ndarray:
        multiple = self.budget.pad_to_multiple
        return lengths + -lengths % multiple if multiple else lengths

    def cut(self, items: np.ndarray, ranks: int) -> Batches:
        """The step's items in a new order, and a table of shape (batches on each rank, ranks, 4).

        A batch is empty only if there are fewer items than batches.
        """
        if self.items.width:
            return self._cut_evenly(items, ranks)
        sizes = self._sizes(items)
        order = np.lexsort((-sizes[:, LENGTH], -sizes[:, LENGTH] - sizes[:, SECOND_LENGTH]))
        sizes = sizes[order]
        spans = step_cuts.share_out(sizes, self._costs, ranks)
        table = np.zeros((*spans.shape[:2], 4), np.int64)
        table[..., :2] = spans
        if self.shapes:
            table[..., WIDTH] = sizes[:, LENGTH].take(spans[..., 0], mode="clip")
        return Batches(items[order], table)

    def cut_apart(self, lanes: list[np.ndarray]) -> list[Batches]:
        """For ranks that each have their own items of a step: a plan for each, all with as many batches."""
        cuts = [self.cut(items, 1) if len(items) else Batches(items, np.zeros((0, 1, 4), np.int64)) for items in lanes]
        count, fewest = max(len(cut.table) for cut in cuts), max(min(map(len, lanes)), 1)
        if count > fewest and not self.items.width:  # Rather a little more padding than a rank with an empty batch.
            thrifty = copy(self)
            thrifty._costs = self._costs._replace(price=_FEWEST_BATCHES)
            cuts = [thrifty.cut(items, 1) if len(cut.table) > fewest else cut for items, cut in zip(lanes, cuts)]
            count = max(len(cut.table) for cut in cuts)
        return [self._with_batches(cut, count) for cut in cuts]

    def _with_batches(self, cut: Batches, count: int) -> Batches:
        if len(cut.table) == count:
            return cut
        if self.items.width and len(cut.items):
            return self._cut_evenly(cut.items, 1, count)
        table = np.zeros((count, 4), np.int64)
        table[:, WIDTH] = min(self.shapes or [0])
        filled = min(count, len(cut.items))
        table[:filled] = split(cut.table[:, 0], filled)
        return Batches(cut.items, table[:, None], np.zeros(1, np.int64) if self.items.pack else None)

    def _sizes(self, items: np.ndarray) -> np.ndarray:
        sizes = np.zeros((len(items), 4), np.int64)
        sizes[:, LENGTH] = np.asarray(self.items.lengths)[items]
        sizes[:, BUDGETED_LENGTH] = np.asarray(self.budgeted.lengths)[items]
        if self.items.second is not None and not self.shapes:
            sizes[:, SECOND_LENGTH] = self.items.second[items]
        sizes = self._rounded(sizes)
        if self.shapes:
            widths, rows = np.array(list(self.shapes.items())).T
            shape = widths.searchsorted(sizes[:, BUDGETED_LENGTH])
            sizes[:, LENGTH] = widths[shape]
            sizes[:, FIXED_ROWS] = rows[shape]
        return sizes

    def _packs(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items, pack after pack, and the edges of the packs."""
        lengths = np.asarray(self.items.lengths)[items]
        falling = np.argsort(-lengths, kind="stable")
        pack_of = _first_fit(lengths[falling], self.items.pack)
        return items[falling[np.argsort(pack_of, kind="stable")]], np.append(0, np.cumsum(np.bincount(pack_of)))

    def _cut_evenly(self, items: np.ndarray, ranks: int, least: int = 0) -> Batches:
        """Where all rows of a batch have one width, the fewest batches are the cheapest."""
        items, packs = self._packs(items) if self.items.pack else (items, None)
        rows = len(items) if packs is None else len(packs) - 1
        width = np.array([self.items.width])
        most = self.shapes[0] if self.shapes else int(caps(width, width[:0], self.budget.limits)[0])
        count = max(-(-rows // (most * ranks)) * ranks, least)
        if packs is not None and rows < count:  # Items leave their packs, so that no rank is left without one.
            packs = np.union1d(packs, np.setdiff1d(np.arange(len(items)), packs)[rows - count :])
            rows = len(packs) - 1
        table = np.zeros((count, 4), np.int64)
        _, table[:, START], table[:, STOP] = even_parts(np.array([0]), np.array([rows]), np.array([count]))
        return Batches(items, table.reshape(-1, ranks, 4), packs)


@kernel
def _first_fit(lengths: np.ndarray, length: int) -> np.ndarray:
    pack_of = np.empty(len(lengths), np.int64)
    room = np.full(len(lengths), length)
    first_open = 0
    for item in range(len(lengths)):
        while room[first_open] < lengths[-1]:
            first_open += 1
        pack = first_open
        while room[pack] < lengths[item]:
            pack += 1
        pack_of[item] = pack
        room[pack] -= lengths[item]
    return pack_of


def joined(steps: list[Batches]) -> Batches:
    """The batches of many steps as one plan."""
    items = np.concatenate([step.items for step in steps])
    tables, packs = [], [np.zeros(1, np.int64)]
    items_before = rows_before = 0
    for step in steps:
        tables.append(step.table + np.array([rows_before, rows_before, 0, 0]))
        if step.packs is not None:
            packs.append(step.packs[1:] + items_before)
        items_before += len(step.items)
        rows_before += len(step.items) if step.packs is None else len(step.packs) - 1
    return Batches(items, np.concatenate(tables), None if steps[0].packs is None else np.concatenate(packs))
