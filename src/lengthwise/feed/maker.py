"""Make one batch of a plan: the layout's keys, the kept columns, then the transforms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lengthwise.base.checks import as_list, brief
from lengthwise.batch.base import Batch, Filler, Frame
from lengthwise.batch.gather import Gather
from lengthwise.data.dataset import Dataset
from lengthwise.plan.orders import Batches
from lengthwise.plan.planner import Planner
from lengthwise.plan.shuffle import key_of

Transform = Callable[[Batch, np.random.Generator], Batch]


class Maker:
    def __init__(
        self,
        dataset: Dataset,
        filler: Filler,
        planner: Planner,
        keep: str | Sequence[str] | None,
        transform: Transform | Sequence[Transform] | None,
        floats: np.dtype | None,
    ) -> None:
        self._filler, self._planner = filler, planner
        self._transforms = [transform] if callable(transform) else as_list(transform)
        if not all(map(callable, self._transforms)):
            raise ValueError(f"transform must be one or more functions f(batch, rng), got {brief(transform)}")
        for each in self._transforms:
            if hasattr(each, "check"):
                each.check(dataset)
        self._kept = [Gather(name, dataset.column(name), floats) for name in dict.fromkeys(as_list(keep))]
        if self._kept and filler.items.pack:
            raise ValueError("A pack holds several rows, so `keep` has no one row to take a column from.")
        self._kept = [gather for gather in self._kept if not filler.gives(gather.name, gather.column)]
        self.padded = filler.padded | {each.name: each.column.lengths for each in self._kept if each.column.is_sequence}
        self._widths = {width: self._widths_for(width) for width in planner.shapes or ()}
        self._sorted_by = filler.items.lengths if filler.longest_first and planner.order != "sequential" else None

    def _widths_for(self, width: int) -> dict[str, int]:
        """Under max_shapes, each other column is as wide as it is in any row that fits `width`."""
        first = next(iter(self._filler.padded), None)
        fits = slice(None) if first is None else self.padded[first] <= width
        return {name: width if name == first else int(each[fits].max(initial=0)) for name, each in self.padded.items()}

    def of_epoch(self, epoch: int, batches: Batches, empty: Any) -> Callable[[Sequence[int]], Batch]:
        """A function from a row of the plan's table to its batch."""
        planner, (order, _, packs) = self._planner, batches
        key, multiple = key_of(planner.seed, epoch, "values"), planner.budget.pad_to_multiple or 1
        plain = Frame(empty, 0, {}, multiple, key)
        frames = {
            width: Frame(empty, rows, self._widths[width], multiple, key)
            for width, rows in (planner.shapes or {}).items()
        }

        def make(row: Sequence[int]) -> Batch:
            start, stop, width, _ = row
            if packs is None:
                return self.make(order[start:stop], frames.get(width, plain), None, start)
            return self.make(
                order[packs[start] : packs[stop]], frames.get(width, plain), packs[start : stop + 1], start
            )

        return make

    def make(self, items: np.ndarray, frame: Frame, packs: np.ndarray | None, place: int) -> Batch:
        if self._sorted_by is not None:
            items = items[np.argsort(-self._sorted_by[items], kind="stable")]  # type: ignore[index]
        batch = self._filler.fill(items, frame, packs)
        if self._kept:
            rows = self._filler.rows_of(items)
            for gather in self._kept:
                gather.into(batch, rows, frame)
        if self._transforms:
            # The place in the epoch, unlike the step, is the same for any number of ranks.
            rng = np.random.Generator(np.random.Philox(key=[frame.key, place]))
            for transform in self._transforms:
                batch = transform(batch, rng)
                if not isinstance(batch, Mapping):
                    raise TypeError(f"A transform must return the batch, and {brief(transform)} gave {brief(batch)}")
            batch = {key: _shareable(value) for key, value in batch.items()}
        return batch


def _shareable(value: Any) -> Any:
    """Frameworks share only plain, writable memory."""
    if isinstance(value, np.ndarray) and not (value.flags.c_contiguous and value.flags.writeable):
        return value.copy()
    return value
