"""The planner: checks a job, picks its order, and gives any epoch for any number of ranks."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.base.checks import checksum, one_of, whole
from lengthwise.base.shuffle import key_of
from lengthwise.plan import orders
from lengthwise.plan.blocks import BlockSchedule
from lengthwise.plan.by_length import ByLength
from lengthwise.plan.cuts import caps
from lengthwise.plan.deal import spread
from lengthwise.plan.draws import Draws
from lengthwise.plan.orders import START, STOP, Batches
from lengthwise.plan.packing import Packs
from lengthwise.plan.spec import Blocks, Budget, Items, Nearby, Order

NO_ITEMS = "There is nothing to make batches of: the dataset has no items."
WAY_OUT = "Use fewer ranks, larger batches, or drop_last=True."


class Planner:
    def __init__(
        self,
        items: Items,
        budget: Budget,
        order: Order | None,
        seed: int,
        drop_last: bool,
        weights: np.ndarray | None = None,
        epoch_size: int | None = None,
        later: Sequence[Items] = (),
        shapes: dict[int, int] | None = None,
    ) -> None:
        """`later` has the items of epochs 1, 2 and so on, if their lengths differ. Then they come round again.

        `shapes` are given where these items are some of many that share them.
        """
        if not items.count:
            raise ValueError(NO_ITEMS)
        order = checked_order(order) or usual_order(budget)
        self.items, self.budget, self.drop_last = items, budget, bool(drop_last)
        self.order = Blocks() if order == "blocks" else order
        self.seed = whole("seed", seed, 0)
        self.budgeted = budgeted_items(items, budget)
        is_widened = self.budgeted is not items
        items = checked_fit(self.budgeted, budget, weights)
        blocks = BlockSchedule(items, self.order, self.seed) if isinstance(self.order, Blocks) else None
        self.groups = blocks.groups if blocks else 1
        self.draws = self._draws(weights, epoch_size)
        self._job = orders.Job(items, budget, self.draws, blocks, self.seed, shapes)
        self._arranged = self._choose(self._job)
        self._each_epoch = [self._arranged]
        for each in later:
            fitted = checked_fit(budgeted_items(each, budget), budget, weights)
            self._each_epoch.append(self._choose(replace(self._job, items=fitted)))
        self.shapes = self._arranged.shapes
        self._count = max(
            each.count for each in self._each_epoch
        )  # Every epoch has as many as the one that needs most.
        # A state is a place in an order, so it names this. Raise it for the jobs whose order a change moves.
        has_ties = isinstance(self._arranged, orders.AroundRandomRows) and len(self._arranged.runs) <= items.count
        self.version = 2 if is_widened or has_ties or self.draws.mixed else 1

    def _draws(self, weights: np.ndarray | None, epoch_size: int | None) -> Draws:
        total = self.items.count
        if weights is not None:
            check_weights(weights, weights.max())
        count = total if epoch_size is None else whole("epoch_size", epoch_size)
        is_drawn = weights is not None or count != total
        if isinstance(self.order, Nearby) and is_drawn:
            raise ValueError("`Nearby` draws rows in its own way, so it takes no weights and no epoch_size.")
        if self.drop_last and self.order == "length" and not self.budget.by_length and not self.items.pack:
            # Otherwise the shortest rows would be the ones to go in every epoch.
            count = count - count % (self.budget.batch_size or 1) or count
        return Draws(count, np.ones(total) if weights is None and count != total else weights, self.seed, is_drawn)

    def _choose(self, job: orders.Job) -> orders.Arrangement:
        items, budget, order = job.items, self.budget, self.order
        mixed = order != "sequential"
        self._full = None if budget.by_length else budget.batch_size  # The rows of a batch that is not short.
        if items.width:
            if isinstance(order, Nearby):
                raise ValueError("`Nearby` needs rows of different lengths, and this layout's are all alike.")
            width = np.array([items.width])
            self._full = size = int(caps(width, width[:0], budget.limits)[0])
            return Packs(job, mixed, size) if items.pack else orders.Consecutive(job, mixed, size)
        if isinstance(order, Nearby):
            self._full = None
            return orders.AroundRandomRows(job, order.width)
        if order == "length" or (job.blocks and budget.by_length):
            self._full = None if job.draws.count >= (self._full or 0) else self._full
            return ByLength(job)
        return orders.Consecutive(job, mixed, self._full)

    @property
    def count(self) -> int:
        """The batches of an epoch on one rank."""
        return len(self.epoch(0, 1).table) if self.drop_last and self._full else self._count

    def fit_into(self, count: int) -> None:
        """Give each epoch so many batches by length. Sorting the items by their first length must not need more."""
        job = replace(self._job, items=replace(self._job.items, second=None))
        for looseness in (1 / 4, 1 / 16, 0):
            if self._arranged.count > count:
                self._arranged = ByLength(job, looseness)
        if self._arranged.count > count:
            raise ValueError(
                "This layout makes some longer rows shorter than others, so it cannot be planned in groups."
            )
        self._each_epoch, self._count = [self._arranged], count

    def settings(self) -> dict[str, Json]:
        """Those that a state must agree with."""
        settings = {"seed": self.seed, "order": str(self.order), "drop_last": self.drop_last}
        return (
            settings | {"weights": checksum(self.draws.weights), "epoch_size": self.draws.count} | asdict(self.budget)
        )

    def epoch(self, epoch: int, ranks: int, done: Sequence[Sequence[int]] = ()) -> Batches:
        """What is left of an epoch, with a table of shape (steps, ranks, 4).

        `done` lists, as (ranks, steps), the stretches of it that were run on other numbers of ranks.
        """
        batches = self._each_epoch[epoch % len(self._each_epoch)].batches(epoch)
        table = batches.table
        table = orders.split(table, self._count)
        if self.drop_last and self._full:
            table = table[table[:, STOP] - table[:, START] == self._full]
        for number, (then, steps) in enumerate(done):
            table = self._deal(table, then, key_of(self.seed, epoch, "deal", number))[steps * then :]
        way_out = f"Use fewer ranks, or skip the rest of this epoch with set_epoch({epoch + 1})." if done else WAY_OUT
        table = self._deal(table, ranks, key_of(self.seed, epoch, "deal", len(done)), way_out)
        if not len(table) and not done:
            raise nothing_left(ranks)
        return batches._replace(table=table.reshape(-1, ranks, 4))

    def _deal(self, table: np.ndarray, ranks: int, key: int, way_out: str = WAY_OUT) -> np.ndarray:
        over = len(table) % ranks
        if over and self.drop_last:
            dropped = len(table) - 1 - np.arange(over)
            if self._arranged.by_length:  # there the last are always the shortest
                dropped = (key % len(table) + np.arange(over) * (len(table) // over)) % len(table)
            table = np.delete(table, dropped, axis=0)
        elif over:
            rows, needed = int((table[:, STOP] - table[:, START]).sum()), len(table) - over + ranks
            if rows < needed:
                raise too_few(rows, len(table), ranks, way_out)
            table = orders.split(table, needed)
        if self._arranged.by_length and len(table):
            return spread(table, ranks, self.budget, self.groups, key)
        return table


def checked_order(order: Order | None) -> Order | None:
    if not isinstance(order, Nearby | Blocks | None):
        one_of("order", order, ("shuffle", "length", "sequential", "blocks"))
    return order


def usual_order(budget: Budget) -> Order:
    return "length" if budget.by_length else "shuffle"


def check_weights(weights: np.ndarray, total: float) -> None:
    if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0 < total):
        raise ValueError("Weights must be finite and not negative, and some must be above 0.")


def nothing_left(ranks: int) -> ValueError:
    return ValueError(f"drop_last leaves nothing: there is not one full batch for each of {ranks} rank(s).")


def too_few(items: int, batches: int, ranks: int, way_out: str) -> ValueError:
    return ValueError(
        f"{items:,} item(s) in {batches:,} batch(es) cannot be shared by {ranks} ranks with as many batches each and "
        f"none repeated. {way_out}"
    )


def budgeted_items(items: Items, budget: Budget) -> Items:
    """The items, with the lengths that the budget has to hold."""
    return replace(items, lengths=items.widest) if items.widest is not None and budget.by_length else items


def checked_fit(items: Items, budget: Budget, weights: np.ndarray | None) -> Items:
    """The items with their lengths rounded up as the budget says, once each is known to fit on its own."""
    items = _rounded(items, budget.pad_to_multiple or 1)
    _check_fit(items, budget, weights)
    return items


def _rounded(items: Items, multiple: int) -> Items:
    if multiple == 1 or items.width == 1:
        return items
    if items.width and items.width % multiple:
        raise ValueError(
            f"This layout's rows are all {items.width} long, which pad_to_multiple={multiple} cannot change."
        )
    if items.width:
        return items
    second = None if items.second is None else items.second + -items.second % multiple
    return replace(items, lengths=items.lengths + -items.lengths % multiple, second=second)


def _check_fit(items: Items, budget: Budget, weights: np.ndarray | None) -> None:
    """Raise if an item is over the budget on its own."""
    lengths = np.atleast_1d(items.width or items.lengths)
    if weights is not None and not items.width:
        lengths = np.where(weights > 0, lengths, 0)
    seconds = np.broadcast_to(1, len(lengths)) if items.second is None else items.second
    for name in budget.shares(lengths[:0], lengths[:0], lengths[:0]):
        item = int((np.multiply(lengths, seconds, dtype=np.int64) if name == "max_lattice" else lengths).argmax())
        length = int(lengths[item])
        need = length * {"max_tokens": 1, "max_attention": length, "max_lattice": int(seconds[item])}[name]
        if need > getattr(budget, name):
            raise ValueError(
                f"{'Each row' if items.width else f'Row {item}'} needs {need} on its own (its length in a batch is "
                f"{length}), which is over {name}={getattr(budget, name)}. Set {name} to {need} or more, or leave such "
                "rows out with `select`."
            )
