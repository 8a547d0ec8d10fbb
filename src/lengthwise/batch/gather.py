"""The one gather: it fetches the rows of some items, and fills each key of their batch."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

import numpy as np

from lengthwise.base.aliases import Batch
from lengthwise.base.cached import cached_property
from lengthwise.batch import targets as counting
from lengthwise.batch.key import BatchShape, Key, column_key
from lengthwise.batch.parts import Parts
from lengthwise.data.column import Column, Values
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import IGNORE
from lengthwise.plan.spec import Items

FillBatch = Callable[[np.ndarray, np.ndarray | None], Batch]
ROW_NUMBER = "row_number"  # `keep` takes this name, though no column has it.


class Gather:
    """What a layout makes of a dataset: the keys of its batches, and the one among them that holds the targets.

    Without `targets`, the fields of the batch's columns say what they are. The items are the rows, or `parts` of them.
    Batches are planned by the lengths of the first two padded keys, or of those in `planned_by`.
    """

    # A preset may change these.
    floats: np.dtype | None = None  # The type of the kept columns that hold floats.
    left_out: Mapping[str, int] = {}
    refuses: Mapping[str, str] = {}  # Loader options, each with the reason.
    longest_first = False
    takes_filler = True  # A row of length 0 adds nothing to the loss.
    max_lattice: int | None = None
    order_version = 1  # It is 2 where the items differ from those that version 1 of the planner got.

    row_numbers: np.ndarray | None = None  # Where the dataset is a group of a larger one, those of its rows there.

    def __init__(
        self,
        dataset: Dataset,
        keys: Sequence[Key],
        *,
        targets: Key | None = None,
        parts: Parts | None = None,
        planned_by: Sequence[Key] | None = None,
    ) -> None:
        self.dataset = dataset
        self.keys = list(keys)
        self.parts = parts
        self.kept: list[Key] = []
        self._target_key = targets
        self._planned_by = planned_by or [key for key in keys if key.is_padded]
        self._listed: list[tuple[str, Column]] = []
        self._names: set[str] = set()
        self._numbers_rows = False
        for key in keys:
            self._reserve(key.name, key.lengths)

    def _reserve(self, *names: str | None) -> None:
        for name in filter(None, names):
            if name in self._names:
                raise ValueError(f"A batch would have two keys {name!r}. Leave one column out, or rename it in `map`.")
            self._names.add(name)

    def keep(self, name: str) -> None:
        """Add a column of each item's row, under its own name. One that holds no numbers becomes a list."""
        if name == ROW_NUMBER and name not in self.dataset.by_name:
            self._numbers_rows = True
            return
        column = self.dataset.column(name)
        if (name, column) in self._listed or any(
            key.name == name and key.column is column for key in self.keys + self.kept
        ):
            return
        if column.is_numeric:
            self.keep_key(column_key(name, column, self.floats))
        else:
            self._listed.append((name, column))
            self._reserve(name)

    def keep_key(self, key: Key) -> None:
        self.kept.append(key)
        self._reserve(key.name, key.lengths)

    @property
    def padded(self) -> list[Key]:
        return [key for key in self.keys + self.kept if key.is_padded]

    @cached_property
    def items(self) -> Items:
        count = len(self.dataset if self.parts is None else self.parts)
        if not self._planned_by:
            width = self.keys[0].width or 1 if self.keys else 1
            advance = width if self.parts is None else self.parts.step
            return Items(count, width, step_bytes=self.keys[0].column.step_bytes * advance / width if self.keys else 1)
        first, *others = self._planned_by
        # A budget holds the first column and every column of tokens.
        widest = first.row_lengths
        for key in others + self.kept:
            if key.is_padded and key.column.field.kind in ("tokens", "tags") and (key.row_lengths > widest).any():
                widest = np.maximum(widest, key.row_lengths)
        second = others[0].row_lengths if others else None
        longer = None if widest is first.row_lengths else widest
        return Items(count, first.row_lengths, second, widest=longer, step_bytes=first.column.step_bytes)

    def locate(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The row of each item and, if it is a part of that, where it starts."""
        return (items, None) if self.parts is None else self.parts.find(items)

    def item_column(self, name: str) -> Column | None:
        """A key that the layout works out for each item, if it has one of this name."""
        return None

    def _fetcher(self, keys: list[Key]) -> tuple[Callable[..., Values], tuple[int, int] | None]:
        """A window of a long recording must not decode all of it. So this also gives the steps that the keys read."""
        column = keys[0].column
        if self.parts is None or not column.is_computed or any(key.width is None for key in keys):
            return column.fetch, None
        firsts = [key.shift - len(key.before) for key in keys]
        return column.fetch_between, (min(firsts), max(first + (key.width or 1) for first, key in zip(firsts, keys)))

    def filler(self, shape: BatchShape) -> FillBatch:
        """A function from some items, and the edges of their packs if the layout has any, to their batch."""
        parts, listed = self.parts, self._listed
        # Keys in a row that show one column share its values.
        runs = [list(keys) for _, keys in groupby(self.keys, lambda key: key.column)]
        columns = [(self._fetcher(keys), [key.filler(shape, parts is not None) for key in keys]) for keys in runs]
        kept = [(key.column.fetch, key.filler(shape, False)) for key in self.kept]
        classes = [key for key in self.keys + self.kept if key.column.field.kind == "class" and key.column.holds_ids]
        ignored = [key.name for key in classes if shape.ignores_filler and shape.rows]
        numbers_rows, row_numbers = self._numbers_rows, self.row_numbers

        def fill(items: np.ndarray, packs: np.ndarray | None) -> Batch:
            rows, starts = (items, None) if parts is None else parts.find(items, shape.seed)
            batch: Batch = {}
            for (fetch, reach), fillers in columns:
                values = (
                    fetch(rows)
                    if reach is None or starts is None
                    else fetch(rows, starts + reach[0], starts + reach[1])
                )
                for fill_key in fillers:
                    fill_key(batch, rows, values, starts)
            for fetch, fill_key in kept:
                fill_key(batch, rows, fetch(rows), None)
            for name, column in listed:
                batch[name] = column.take(rows).to_pylist() + [""] * (shape.rows - len(rows))
            for name in ignored:
                batch[name][len(rows) :] = IGNORE
            if numbers_rows:
                numbers = rows if row_numbers is None else row_numbers[rows]
                batch[ROW_NUMBER] = np.append(numbers, np.full(max(shape.rows - len(rows), 0), -1))
            return batch

        return fill

    @cached_property
    def targets(self) -> np.ndarray | int:
        """The terms that each item adds to the loss."""
        key = self._target_key or counting.key_by_fields(self.dataset, self.keys + self.kept)
        if key is None or not key.column.is_sequence or key.width == 0:
            return 1
        rows, starts = self.locate(np.arange(self.items.count))
        starts = None if key.width is None else starts
        return counting.count(key, rows, starts, key.sizes(key.column.lengths[rows], starts))
