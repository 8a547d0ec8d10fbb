"""Windows of one size, cut from the rows as each batch is made."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from lengthwise.base.checks import as_list, listed, whole
from lengthwise.base.jit import kernel
from lengthwise.batch.base import Batch, Filler, Frame, Layout, float_type
from lengthwise.batch.gather import Gather
from lengthwise.batch.parts import Parts
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.plan.shuffle import draw_below
from lengthwise.plan.spec import Items


@dataclass(frozen=True)
class Windows(Layout):
    """`<col>` (B, size, ...): a window every `step` samples (by default `size`), never across rows.

    `pad_last` adds a zero-padded window for the samples after the last whole one, and `<col>_lengths`.
    `random_offset` moves each row's windows anew each epoch, by up to the samples that they leave over.
    A row shorter than a window is an error, unless `pad_last` or `drop_short` says what to do with it.
    Several columns of equal lengths, such as a signal and its labels, are cut alike.
    """

    column: str | Sequence[str]
    size: int
    step: int | None = None
    _: KW_ONLY
    pad_last: bool = False
    drop_short: bool = False
    random_offset: bool = False
    dtype: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("size", self.size))
        object.__setattr__(self, "step", self.size if self.step is None else whole("step", self.step))
        object.__setattr__(self, "dtype", float_type(self.dtype))
        if self.pad_last and self.random_offset:
            raise ValueError("pad_last leaves no samples over for random_offset to move by. Choose one.")

    def bind(self, dataset: Dataset) -> Filler:
        return _Cut(self, dataset)


class _Cut(Filler):
    def __init__(self, layout: Windows, dataset: Dataset) -> None:
        self._layout, size, step = layout, layout.size, layout.step or 0
        self._gathers = [Gather(name, dataset.sequence(name), layout.dtype) for name in as_list(layout.column)]
        columns = [gather.column for gather in self._gathers]
        lengths = columns[0].lengths.astype(np.int64)
        if not all(np.array_equal(column.lengths, lengths) for column in columns):
            raise ValueError(f"The columns {listed(layout.column)} differ in length, so no window fits them all.")
        counts = np.maximum((lengths - size) // step + 1, 0)
        short = np.flatnonzero(counts == 0)
        if layout.pad_last:
            ends = np.where(counts, (counts - 1) * step + size, 0)
            counts += (ends < lengths) & (counts * step < lengths)
            counts[short] *= not layout.drop_short
        elif len(short) and not layout.drop_short:
            row = int(short[0])
            file = f" ({dataset[row]['file']!r})" if "file" in dataset.columns else ""
            raise ValueError(
                f"Row {row}{file} has {lengths[row]} samples, fewer than a window of {size}; {len(short)} row(s) are "
                "so short. Pass pad_last=True to pad them, or drop_short=True to leave them out."
            )
        self._spare = np.maximum(lengths - (counts - 1) * step - size, 0) * (counts > 0)
        self._parts = Parts(counts)
        step_bytes = columns[0].step_bytes * step / size
        super().__init__(Items(self._parts.count, size, step_bytes=step_bytes, name="A window".format), columns)
        self.left_out = {
            "rows shorter than a window": (counts == 0).sum(),
            "samples after the last window": self._spare.sum(),
        }

    def rows_of(self, items: np.ndarray) -> np.ndarray:
        return self._parts.find(items)[0]

    def spans(self, items: np.ndarray, column: Column) -> tuple[np.ndarray, np.ndarray]:
        return self._locate(column, *self._parts.find(items), self._spare[:0], 0)

    def _locate(self, column: Column, rows: np.ndarray, numbers: np.ndarray, offsets: np.ndarray, count: int) -> Any:
        addresses, lengths = np.zeros(count or len(rows), np.int64), np.zeros(count or len(rows), np.int64)
        sizes = self._layout.size, self._layout.step, column.step_bytes
        _place(column.addresses, column.lengths, rows, numbers, offsets, *sizes, addresses, lengths)
        return addresses, lengths

    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        layout, (rows, numbers) = self._layout, self._parts.find(items)
        offsets = draw_below(self._spare[rows] + 1, rows, frame.key) if layout.random_offset else rows[:0]
        batch = {}
        for gather in self._gathers:
            addresses, lengths = self._locate(gather.column, rows, numbers, offsets, frame.rows)
            batch[gather.name] = gather.copy(addresses, lengths, layout.size, frame)
            if layout.pad_last or frame.rows:
                batch[f"{gather.name}_lengths"] = lengths
        return batch


@kernel
def _place(
    addresses: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    numbers: np.ndarray,
    offsets: np.ndarray,
    size: int,
    step: int,
    step_bytes: int,
    starts: np.ndarray,
    sizes: np.ndarray,
) -> None:
    for at in range(len(rows)):
        first = numbers[at] * step + (offsets[at] if len(offsets) else 0)
        starts[at], sizes[at] = addresses[rows[at]] + first * step_bytes, min(lengths[rows[at]] - first, size)
