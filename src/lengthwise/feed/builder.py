"""Build one batch of a plan: gather its items, and then run the transforms."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from lengthwise.base.aliases import Batch, Transform
from lengthwise.base.checks import as_list, brief
from lengthwise.base.shuffle import key_of
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import BatchShape
from lengthwise.data.effects import Effect
from lengthwise.data.field import Field
from lengthwise.plan.spec import Sizing

# It takes the items of a plan, the edges of their packs, the place of those items in the epoch, and a row of the table.
Build = Callable[[np.ndarray, np.ndarray | None, int, Sequence[int]], Batch]


@runtime_checkable
class FieldAware(Protocol):
    """A transform that depends on the field of each key."""

    def for_keys(self, fields: Mapping[str, Field]) -> Transform: ...


class BatchBuilder:
    """`longest` is the gather of rows that are as long as their effects can make them."""

    def __init__(
        self,
        gather: Gather,
        longest: Gather,
        seed: int,
        transform: Transform | Sequence[Transform] | None,
        may_sort: bool,
    ) -> None:
        self.gather, self._longest = gather, longest
        self._seed, self._may_sort = seed, may_sort
        given = [transform] if callable(transform) else as_list(transform)
        if effects := [each for each in given if isinstance(each, Effect)]:
            name = type(effects[0]).__name__
            raise ValueError(f"{name} is an effect on rows, and no transform. Use dataset.apply(column, {name}(...)).")
        if not all(map(callable, given)):
            raise ValueError(f"transform must be one or more functions f(batch, rng), got {brief(transform)}")
        fields = {key.name: key.column.field for key in gather.keys + gather.kept}
        self._transforms = [each.for_keys(fields) if isinstance(each, FieldAware) else each for each in given]
        self.widths: dict[int, dict[str, int]] = {}  # What `widths_for` gives. Groups of one dataset share theirs.

    def with_gather(self, gather: Gather) -> BatchBuilder:
        builder = copy(self)
        builder.gather = gather
        return builder

    @property
    def _sorted_by(self) -> np.ndarray | None:
        return np.asarray(self.gather.items.lengths) if self.gather.longest_first and self._may_sort else None

    def widths_for(self, width: int, sizing: Sizing) -> dict[str, int]:
        """Under max_shapes, each key is as wide as it is in any row that fits `width`."""
        if width not in self.widths:
            items = sizing.budgeted
            fits = slice(None) if items.width else np.asarray(items.lengths) <= width
            self.widths[width] = {key.name: int(key.row_lengths[fits].max(initial=0)) for key in self._longest.padded}
        return self.widths[width]

    def in_batch_order(self, items: np.ndarray) -> np.ndarray:
        """The items of one batch, as its rows hold them."""
        lengths = self._sorted_by
        return items if lengths is None else items[np.argsort(-lengths[items], kind="stable")]

    def of_epoch(self, epoch: int, sizing: Sizing, memory: BatchShape) -> Build:
        seed, is_sorted = key_of(self._seed, epoch, "values"), self._sorted_by is not None
        free = replace(memory, multiple=sizing.budget.pad_to_multiple or 1, seed=seed)
        fill_free = self.gather.filler(free)
        fill_fixed = {
            width: self.gather.filler(replace(free, rows=rows, widths=self.widths_for(width, sizing)))
            for width, rows in (sizing.shapes or {}).items()
        }

        def build(items: np.ndarray, packs: np.ndarray | None, place: int, row: Sequence[int]) -> Batch:
            start, stop, width, _ = row
            if fill_fixed:
                fill = fill_fixed[width]
            elif stop > start:
                fill = fill_free
            else:  # One filler row, as wide as a real one, so that the model takes it.
                widths = {key.name: max(int(key.row_lengths[items[-1]]), 1) for key in self.gather.padded}
                fill = self.gather.filler(replace(free, rows=1, widths=widths))
            if packs is not None:
                batch = fill(items[packs[start] : packs[stop]], packs[start : stop + 1])
            else:
                batch = fill(self.in_batch_order(items[start:stop]) if is_sorted else items[start:stop], None)
            # The place in the epoch, unlike the step, is the same for any number of ranks.
            return self.transformed(batch, [seed, place + start]) if self._transforms else batch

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
