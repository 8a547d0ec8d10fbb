"""Build one batch of a plan: gather its items, and then run the transforms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from lengthwise.base.aliases import Batch, Transform
from lengthwise.base.checks import as_list, brief
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import BatchShape
from lengthwise.data.field import Field
from lengthwise.plan.orders import Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.shuffle import key_of


@runtime_checkable
class FieldAware(Protocol):
    """A transform that depends on the field of each key."""

    def for_keys(self, fields: Mapping[str, Field]) -> Transform: ...


class BatchBuilder:
    def __init__(self, gather: Gather, planner: Planner, transform: Transform | Sequence[Transform] | None) -> None:
        self.gather = gather
        self._planner = planner
        given = [transform] if callable(transform) else as_list(transform)
        if not all(map(callable, given)):
            raise ValueError(f"transform must be one or more functions f(batch, rng), got {brief(transform)}")
        fields = {key.name: key.column.field for key in gather.keys + gather.kept}
        self._transforms = [each.for_keys(fields) if isinstance(each, FieldAware) else each for each in given]
        self._widths = {width: self._widths_for(width) for width in planner.shapes or ()}
        is_sorted = gather.longest_first and planner.order != "sequential"
        self._sorted_by = np.asarray(gather.items.lengths) if is_sorted else None

    def _widths_for(self, width: int) -> dict[str, int]:
        """Under max_shapes, each key is as wide as it is in any row that fits `width`."""
        items = self._planner.budgeted
        fits = slice(None) if items.width else np.asarray(items.lengths) <= width
        return {key.name: int(key.row_lengths[fits].max(initial=0)) for key in self.gather.padded}

    def of_epoch(self, epoch: int, batches: Batches, memory: BatchShape) -> Callable[[Sequence[int]], Batch]:
        """A function from a row of the plan's table to its batch."""
        planner, (items, _, packs), sorted_by = self._planner, batches, self._sorted_by
        seed = key_of(planner.seed, epoch, "values")
        free = replace(memory, multiple=planner.budget.pad_to_multiple or 1, seed=seed)
        fill_free = self.gather.filler(free)
        fill_fixed = {
            width: self.gather.filler(replace(free, rows=rows, widths=self._widths[width]))
            for width, rows in (planner.shapes or {}).items()
        }

        def build(row: Sequence[int]) -> Batch:
            start, stop, width, _ = row
            fill = fill_fixed[width] if fill_fixed else fill_free
            if packs is not None:
                batch = fill(items[packs[start] : packs[stop]], packs[start : stop + 1])
            elif sorted_by is None:
                batch = fill(items[start:stop], None)
            else:
                batch = fill(items[start:stop][np.argsort(-sorted_by[items[start:stop]], kind="stable")], None)
            # The place in the epoch, unlike the step, is the same for any number of ranks.
            return self.transformed(batch, [seed, start]) if self._transforms else batch

        return build

    def transformed(self, batch: Batch, key: list[int]) -> Batch:
        rng = np.random.Generator(np.random.Philox(key=key))
        for transform in self._transforms:
            batch = transform(batch, rng)
            if not isinstance(batch, Mapping):
                raise TypeError(f"A transform must return the batch, and {brief(transform)} gave {brief(batch)}")
        return {name: _shareable(value) for name, value in batch.items()}


def _shareable(value: object) -> object:
    """Frameworks share only plain, writable memory."""
    if isinstance(value, np.ndarray) and not (value.flags.c_contiguous and value.flags.writeable):
        return value.copy()
    return value
