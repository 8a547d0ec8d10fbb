"""Windows of one size, cut from the rows as each batch is made."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import get_args

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Batch, Names
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import as_list, listed, one_of, whole
from lengthwise.batch.gather import FillBatch, Gather
from lengthwise.batch.key import BatchShape, Key, column_key
from lengthwise.batch.layout import Layout, float_type
from lengthwise.batch.parts import EvenParts, ListedParts, Parts
from lengthwise.batch.targets import named_key
from lengthwise.batch.window_labels import Rule, WindowLabels, source_of
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column, Values
from lengthwise.data.dataset import Dataset
from lengthwise.data.field import Field
from lengthwise.data.vocab import IGNORE


@dataclass(frozen=True)
class Windows(Layout):
    """`<col>` (B, size, ...): a window every `step` samples (by default `size`), never across rows.

    `pad_last` adds a padded window for the samples after the last whole one, and `<col>_lengths`.
    `random_offset` moves each row's windows anew each epoch, by up to the samples that they leave over.
    A row shorter than a window is an error, unless `pad_last` or `drop_short` says what to do with it.
    Several columns of equal lengths, such as a signal and its labels, are cut alike. `targets` is as in `Padded`.
    `label` adds `label` (B,), from the classes of a window's samples: that of the "majority", or the "last" one. With
    "pure", windows that hold several are left out, and counted.
    """

    column: Names
    size: int
    step: int | None = None
    _: KW_ONLY
    label: Rule | None = None
    pad_last: bool = False
    drop_short: bool = False
    random_offset: bool = False
    dtype: DTypeLike | None = None
    targets: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("size", self.size))
        object.__setattr__(self, "step", self.size if self.step is None else whole("step", self.step))
        object.__setattr__(self, "dtype", float_type(self.dtype))
        one_of("label", self.label, (*get_args(Rule), None))
        if self.pad_last and self.random_offset:
            raise ValueError("pad_last leaves no samples over for random_offset to move by. Choose one.")
        if self.label == "pure" and self.random_offset:
            raise ValueError("random_offset would move pure windows over other classes. Choose one.")

    def bind(self, dataset: Dataset) -> Gather:
        floats, step = float_type(self.dtype), self.step or self.size
        keys = [column_key(name, dataset.sequence(name), floats) for name in dict.fromkeys(as_list(self.column))]
        keys = [replace(key, width=self.size, lengths_if_filled=not self.pad_last) for key in keys]
        source = self.label and source_of(dataset, self.targets)
        labels = None
        if self.label and source and dataset.column(source).is_sequence:
            labels = WindowLabels(dataset, source, self.size, self.label)
        cut = {key.name: key.column for key in keys} | ({labels.name: labels.column} if labels else {})
        if not all(np.array_equal(column.lengths, keys[0].column.lengths) for column in cut.values()):
            raise ValueError(f"The columns {listed(cut)} differ in length, so no window fits them all.")
        first = 0
        if labels:  # No label may come from the context.
            first = max(labels.column.field.context - (self.size - 1 if self.label == "last" else 0), 0)
        lengths = keys[0].column.lengths.astype(np.int64) - first
        counts = self._counts(dataset, lengths, step)
        spare = np.maximum(lengths - (counts - 1) * step - self.size, 0) * (counts > 0)
        parts: Parts = EvenParts(counts, step, spare if self.random_offset else None, first)
        left_out = left_over(counts, spare)
        if labels and self.label == "pure":
            rows, starts = parts.find(np.arange(len(parts)))
            _, are_pure = labels(rows, starts)
            parts = ListedParts(rows[are_pure], starts[are_pure], step)
            left_out["windows with several labels"] = len(rows) - len(parts)
        gather = _Windows(dataset, keys, None if labels else named_key(dataset, keys, self.targets), parts, labels)
        gather.floats, gather.left_out = floats, left_out
        if source and not labels:  # Each window has the class of its row.
            gather.keep_key(column_key("label", dataset.column(source), floats))
        return gather

    def _counts(self, dataset: Dataset, lengths: np.ndarray, step: int) -> np.ndarray:
        """The windows of each row."""
        counts = np.maximum((lengths - self.size) // step + 1, 0)
        if self.pad_last:
            covered = np.where(counts, (counts - 1) * step + self.size, 0)
            counts += (covered < lengths) & (counts * step < lengths)
        elif not self.drop_short:
            refuse_short(dataset, lengths, self.size, "pad_last=True to pad them, or drop_short=True to leave them out")
        if self.drop_short:
            counts[lengths < self.size] = 0
        return counts

    def as_rows(self, dataset: Dataset, others: list[str]) -> Dataset:
        """A view with one row for each window, and the `others` among the columns of the row that it is cut from."""
        gather = self.bind(dataset)
        rows, starts = gather.locate(np.arange(gather.items.count))
        columns: dict[str, Column] = {}
        for key in gather.keys:
            columns[key.name] = _Cut(key, gather)
            if self.pad_last:
                sizes = key.sizes(key.column.lengths[rows], starts)
                columns[f"{key.name}_lengths"] = ArrowColumn(arrays.from_numpy(sizes))
        if self.label and (labels := gather.item_column("label")) is not None:
            columns["label"] = labels
        whole_rows = dataset.select(rows)
        return Dataset(columns | {name: whole_rows.column(name) for name in others if name not in columns})


def refuse_short(dataset: Dataset, lengths: np.ndarray, size: int, ways_out: str) -> None:
    short = np.flatnonzero(lengths < size)
    if len(short):
        row = int(short[0])
        file = f" ({dataset.column('file')[row]!r})" if "file" in dataset.columns else ""
        raise ValueError(
            f"Row {row}{file} has {lengths[row]} samples, fewer than a window of {size}; {len(short)} row(s) are so "
            f"short. Pass {ways_out}."
        )


def left_over(counts: np.ndarray, spare: np.ndarray) -> dict[str, int]:
    return {"rows shorter than a window": int((counts == 0).sum()), "samples after the last window": int(spare.sum())}


class _Windows(Gather):
    parts: Parts

    def __init__(
        self, dataset: Dataset, keys: list[Key], targets: Key | None, parts: Parts, labels: WindowLabels | None
    ) -> None:
        super().__init__(dataset, keys, targets=targets, parts=parts)
        self._labels = labels
        self._reserve("label" if labels else None)

    def filler(self, shape: BatchShape) -> FillBatch:
        fill, labels = super().filler(shape), self._labels
        if labels is None:
            return fill

        def fill_with_labels(items: np.ndarray, packs: np.ndarray | None) -> Batch:
            batch = fill(items, packs)
            batch["label"] = np.full(shape.rows or len(items), IGNORE, arrays.INT64)
            batch["label"][: len(items)], _ = labels(*self.parts.find(items, shape.seed))
            return batch

        return fill_with_labels

    @cached_property
    def _item_labels(self) -> np.ndarray:
        assert self._labels is not None
        return self._labels(*self.parts.find(np.arange(len(self.parts))))[0]

    def item_column(self, name: str) -> Column | None:
        if self._labels is None or name not in ("label", self._labels.name):
            return None
        return ArrowColumn(arrays.from_numpy(self._item_labels), Field("class", vocab=self._labels.column.field.vocab))

    @cached_property
    def targets(self) -> np.ndarray | int:
        return super().targets if self._labels is None else (self._item_labels != IGNORE).astype(np.int64)

    def keep(self, name: str) -> None:
        if not (name == "label" and self._labels):
            super().keep(name)

    def keep_key(self, key: Key) -> None:
        """Tags and masks with a step for each sample are cut with the samples."""
        first = self.keys[0]
        if key.column.field.kind in ("tags", "mask") and np.array_equal(key.column.lengths, first.column.lengths):
            self.keys.append(replace(key, width=first.width, lengths_if_filled=first.lengths_if_filled))
            self._reserve(key.name, key.lengths)
        else:
            super().keep_key(key)


class _Cut(Column):
    """The windows of one column, cut as they are fetched."""

    def __init__(self, key: Key, gather: Gather) -> None:
        steps = arrays.from_numpy(np.empty((0, *key.column.shape), key.out_dtype))
        super().__init__(pa.large_list(steps.type), key.column.stated)
        self.lengths = np.full(gather.items.count, key.width)
        self._name, self._fill = key.name, gather.filler(BatchShape())

    def fetch(self, rows: np.ndarray) -> Values:
        return self.hold(rows, self._fill(rows, None)[self._name])
