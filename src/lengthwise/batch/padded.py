"""Rows as they are, padded to the longest of the batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lengthwise.base.checks import listed
from lengthwise.batch.base import IGNORE, Batch, Filler, Frame, Layout, float_type, own_labels
from lengthwise.batch.gather import Gather
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items


@dataclass(frozen=True, init=False)
class Padded(Layout):
    """`<col>` (B, T, ...) and `<col>_lengths` for each sequence column, and (B, ...) for each other one.

    With no names, it takes all numeric columns. The first sequence column sets the budget.
    """

    columns: tuple[str, ...]
    dtype: np.dtype | None

    def __init__(self, *columns: str, dtype: Any = None) -> None:
        if not all(isinstance(name, str) for name in columns):
            raise ValueError(f"Give column names one by one, as in Padded('audio', 'text'); got {listed(columns)}")
        object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))
        object.__setattr__(self, "dtype", float_type(dtype))

    def bind(self, dataset: Dataset) -> Filler:
        names = self.columns or [name for name in dataset.columns if dataset.column(name).is_numeric]
        if not names:
            dataset.sequence(next(iter(dataset.columns), None))  # raises, and says how to tokenize
        for name in names:
            if f"{name}_lengths" in names and dataset.column(name).is_sequence:
                raise ValueError(f"The lengths of {name!r} would hide the column '{name}_lengths'. Leave one out.")
        gathers = {name: Gather(name, dataset.column(name), self.dtype) for name in names}
        if "labels" in gathers and own_labels(dataset, "input_ids") is not None:
            gathers["labels"].fill = IGNORE
        return _Rows(list(gathers.values()), len(dataset))


class _Rows(Filler):
    def __init__(self, gathers: list[Gather], count: int) -> None:
        self._gathers = gathers
        sequences = [gather for gather in gathers if gather.column.is_sequence]
        padded = {gather.name: gather.column.lengths for gather in sequences}
        first, second, *_ = *padded.values(), None, None
        step_bytes = (sequences or gathers)[0].column.step_bytes
        items = Items(count, 1 if first is None else first, second, step_bytes=step_bytes)
        super().__init__(items, [gather.column for gather in gathers if gather.column.is_numeric], padded)

    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        batch: Batch = {}
        for gather in self._gathers:
            gather.into(batch, items, frame)
        return batch
