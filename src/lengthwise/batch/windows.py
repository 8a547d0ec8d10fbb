"""Windows of one size, cut from the rows as each batch is made."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Names
from lengthwise.base.checks import as_list, listed, whole
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import BatchShape, Key, column_key
from lengthwise.batch.layout import Layout, float_type
from lengthwise.batch.parts import EvenParts
from lengthwise.batch.targets import named_key
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column, Values
from lengthwise.data.dataset import Dataset


@dataclass(frozen=True)
class Windows(Layout):
    """`<col>` (B, size, ...): a window every `step` samples (by default `size`), never across rows.

    `pad_last` adds a padded window for the samples after the last whole one, and `<col>_lengths`.
    `random_offset` moves each row's windows anew each epoch, by up to the samples that they leave over.
    A row shorter than a window is an error, unless `pad_last` or `drop_short` says what to do with it.
    Several columns of equal lengths, such as a signal and its labels, are cut alike. `targets` is as in `Padded`.
    """

    column: Names
    size: int
    step: int | None = None
    _: KW_ONLY
    pad_last: bool = False
    drop_short: bool = False
    random_offset: bool = False
    dtype: DTypeLike | None = None
    targets: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("size", self.size))
        object.__setattr__(self, "step", self.size if self.step is None else whole("step", self.step))
        object.__setattr__(self, "dtype", float_type(self.dtype))
        if self.pad_last and self.random_offset:
            raise ValueError("pad_last leaves no samples over for random_offset to move by. Choose one.")

    def bind(self, dataset: Dataset) -> Gather:
        floats, step = float_type(self.dtype), self.step or self.size
        keys = [column_key(name, dataset.sequence(name), floats) for name in dict.fromkeys(as_list(self.column))]
        keys = [replace(key, width=self.size, lengths_if_filled=not self.pad_last) for key in keys]
        lengths = keys[0].column.lengths.astype(np.int64)
        if not all(np.array_equal(key.column.lengths, lengths) for key in keys):
            raise ValueError(f"The columns {listed(self.column)} differ in length, so no window fits them all.")
        counts = self._counts(dataset, lengths, step)
        spare = np.maximum(lengths - (counts - 1) * step - self.size, 0) * (counts > 0)
        parts = EvenParts(counts, step, spare if self.random_offset else None)
        gather = _Windows(dataset, keys, targets=named_key(dataset, keys, self.targets), parts=parts)
        gather.floats = floats
        gather.left_out = {
            "rows shorter than a window": (counts == 0).sum(),
            "samples after the last window": spare.sum(),
        }
        return gather

    def _counts(self, dataset: Dataset, lengths: np.ndarray, step: int) -> np.ndarray:
        """The windows of each row."""
        counts = np.maximum((lengths - self.size) // step + 1, 0)
        short = np.flatnonzero(counts == 0)
        if self.pad_last:
            covered = np.where(counts, (counts - 1) * step + self.size, 0)
            counts += (covered < lengths) & (counts * step < lengths)
        elif len(short) and not self.drop_short:
            row = int(short[0])
            file = f" ({dataset[row]['file']!r})" if "file" in dataset.columns else ""
            raise ValueError(
                f"Row {row}{file} has {lengths[row]} samples, fewer than a window of {self.size}; {len(short)} row(s) "
                "are so short. Pass pad_last=True to pad them, or drop_short=True to leave them out."
            )
        if self.drop_short:
            counts[short] = 0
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
        whole_rows = dataset.select(rows)
        return Dataset(columns | {name: whole_rows.column(name) for name in others if name not in columns})


class _Windows(Gather):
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
