"""The planner: checks a job, picks its order, and gives any epoch for any number of ranks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lengthwise.base.checks import brief, one_of, whole
from lengthwise.plan import orders
from lengthwise.plan.by_length import ByLength
from lengthwise.plan.cuts import caps
from lengthwise.plan.deal import spread
from lengthwise.plan.draws import Draws, Turns
from lengthwise.plan.orders import START, STOP, Batches
from lengthwise.plan.packing import Packs
from lengthwise.plan.shuffle import key_of
from lengthwise.plan.spec import Blocks, Budget, Items, Nearby, Order

_WAY_OUT = "Use fewer ranks, larger batches, or drop_last=True."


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
    ) -> None:
        if not items.count:
            raise ValueError("There is nothing to make batches of: the dataset has no items.")
        if order is None:
            order = "length" if budget.by_length else "shuffle"
        if not isinstance(order, Nearby | Blocks):
            one_of("order", order, ("shuffle", "length", "sequential", "blocks"))
        self.items, self.budget, self.drop_last = items, budget, drop_last
        self.order, self.seed = Blocks() if order == "blocks" else order, whole("seed", seed, 0)
        items = _rounded(items, budget.pad_to_multiple or 1)
        _check_fit(items, budget, weights)
        turns = Turns(items, self.order, self.seed) if isinstance(self.order, Blocks) else None
        self.windows = turns.windows if turns else 1
        self.draws = self._draws(weights, epoch_size)
        self._arranged = self._choose(orders.Task(items, budget, self.draws, turns, self.seed))
        self.shapes = self._arranged.shapes

    def _draws(self, weights: np.ndarray | None, epoch_size: int | None) -> Draws:
        total = self.items.count
        if weights is not None and not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
            raise ValueError("Weights must be finite and not negative, and some must be above 0.")
        count = total if epoch_size is None else whole("epoch_size", epoch_size)
        if isinstance(self.order, Nearby) and (weights is not None or count != total):
            raise ValueError("`Nearby` draws rows in its own way, so it takes no weights and no epoch_size.")
        if self.drop_last and self.order == "length" and not self.budget.by_length and not self.items.pack:
            # Otherwise the shortest rows would be the ones to go in every epoch.
            count = count - count % (self.budget.batch_size or 1) or count
            if weights is None and epoch_size is None and count != total:
                return Draws(count, np.ones(total), self.seed, stretch=0)
        return Draws(count, np.ones(total) if weights is None and count != total else weights, self.seed)

    def _choose(self, task: orders.Task) -> orders.Arrangement:
        items, budget, order = task.items, self.budget, self.order
        mixed = order != "sequential"
        self._full = None if budget.by_length else budget.batch_size  # the rows of a batch that is not short
        if items.pack or isinstance(items.lengths, int):
            if isinstance(order, Nearby):
                raise ValueError("`Nearby` needs rows of different lengths, and this layout's are all alike.")
            width = np.array([items.pack or items.lengths])
            self._full = size = int(caps(width, width[:0], budget.limits)[0])
            return Packs(task, mixed, size) if items.pack else orders.InTurn(task, mixed, size)
        if isinstance(order, Nearby):
            self._full = None
            return orders.Near(task, order.width)
        if order == "length" or (task.turns and budget.by_length):
            self._full = None if task.draws.count >= (self._full or 0) else self._full
            return ByLength(task)
        return orders.InTurn(task, mixed, self._full)

    def epoch(self, epoch: int, ranks: int, done: Sequence[Sequence[int]] = ()) -> Batches:
        """What is left of an epoch, with a table of shape (steps, ranks, 4).

        `done` lists, as (ranks, steps), the stretches of it that were run on other numbers of ranks.
        """
        batches = self._arranged.batches(epoch)
        table = batches.table
        if self.drop_last and self._full:
            table = table[table[:, STOP] - table[:, START] == self._full]
        for number, (then, steps) in enumerate(done):
            table = self._deal(table, then, key_of(self.seed, epoch, "deal", number))[steps * then :]
        way_out = f"Use fewer ranks, or skip the rest of this epoch with set_epoch({epoch + 1})." if done else _WAY_OUT
        table = self._deal(table, ranks, key_of(self.seed, epoch, "deal", len(done)), way_out)
        if not len(table) and not done:
            raise ValueError(f"drop_last leaves nothing: there is not one full batch for each of {ranks} rank(s).")
        return batches._replace(table=table.reshape(-1, ranks, 4))

    def _deal(self, table: np.ndarray, ranks: int, key: int, way_out: str = _WAY_OUT) -> np.ndarray:
        over = len(table) % ranks
        if over and self.drop_last:
            dropped = len(table) - 1 - np.arange(over)
            if self._arranged.by_length:  # there the last are always the shortest
                dropped = (key % len(table) + np.arange(over) * (len(table) // over)) % len(table)
            table = np.delete(table, dropped, axis=0)
        elif over:
            rows, needed = int((table[:, STOP] - table[:, START]).sum()), len(table) - over + ranks
            if rows < needed:
                raise ValueError(
                    f"{rows:,} item(s) in {len(table):,} batch(es) cannot be shared by {ranks} ranks with as many "
                    f"batches each and none repeated. {way_out}"
                )
            table = orders.split(table, needed)
        return (
            spread(table, ranks, self.budget, self.windows, key) if self._arranged.by_length and len(table) else table
        )


def _rounded(items: Items, multiple: int) -> Items:
    if multiple == 1:
        return items
    if items.pack or isinstance(items.lengths, int):
        if (width := items.pack or items.lengths) % multiple and width != 1:
            raise ValueError(
                f"This layout's rows are all {width} long, which pad_to_multiple={multiple} cannot change."
            )
        return items
    up = [None if x is None else -(-x // multiple) * multiple for x in (items.lengths, items.second)]
    return replace(items, lengths=up[0], second=up[1])  # type: ignore[arg-type]


def _check_fit(items: Items, budget: Budget, weights: np.ndarray | None) -> None:
    """Raise if an item is over the budget on its own."""
    t: Any = np.atleast_1d(items.pack or items.lengths)
    if weights is not None and len(t) == len(weights):
        t = np.where(weights > 0, t, 0)
    u = np.broadcast_to(1, len(t)) if items.second is None else items.second
    for name in budget.shares(t[:0], t[:0], t[:0]):
        item = int((np.multiply(t, u, dtype=np.int64) if name == "max_lattice" else t).argmax())
        length = int(t[item])
        need = length * {"max_tokens": 1, "max_attention": length, "max_lattice": int(u[item])}[name]
        if need > getattr(budget, name):
            raise ValueError(
                f"{'Each row' if items.pack else items.name(item)} needs {need} on its own (its length in a batch "
                f"is {length}), which is over {name}={brief(getattr(budget, name))}. Set {name} to {need} or more, "
                "or leave such rows out with `select`."
            )
