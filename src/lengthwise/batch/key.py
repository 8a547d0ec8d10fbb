"""One array of a batch, and how it comes of a column."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Batch
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import one_of
from lengthwise.base.jit import without_dispatch
from lengthwise.batch.copy import Copy, copier
from lengthwise.data import arrays
from lengthwise.data.column import Column, Values
from lengthwise.data.field import Field
from lengthwise.data.vocab import IGNORE

Empty = Callable[[tuple[int, ...], np.dtype], np.ndarray]
# It takes the batch, the items' rows, the values that were fetched for those, and where in them the items start.
Fill = Callable[[Batch, np.ndarray, Values, np.ndarray | None], None]


@dataclass(frozen=True, slots=True)
class BatchShape:
    """How a batch is sized, and where its memory comes from."""

    empty: Empty = np.empty
    rows: int = 0  # Under max_shapes, filler rows make up this many.
    widths: dict[str, int] = field(default_factory=dict)  # Under max_shapes, the width of each padded key.
    multiple: int = 1
    least_values: int = 0  # An array of fewer values comes from NumPy, and not from `empty`.
    seed: int | None = None  # It is new each epoch.
    ignores_filler: bool = False  # The class of a filler row is -100, and not 0.


@dataclass(eq=False)
class Key:
    """The array `name` of a batch. Each of its rows shows `before`, a row of `column` and `after`, then padding.

    Without a `width`, it is as wide as the batch's longest row. Ids become int64, and other values keep their type.

    Args:
        shift: The steps to skip at the start. A negative number puts padding there.
        width: With 0, each item has one step, and the array has no axis for it.
        pad: By default, that of the column's field.
        side: Where the padding goes.
        dtype: The array's type, if it is to be another.
        masks: Where one of these columns is 0 (or, if it holds tags, -100), the key has -100.
        lengths: The name of another array, for the length of each row without its padding.
        lengths_if_filled: Give that array only under `max_shapes`.
    """

    name: str
    column: Column
    _: KW_ONLY
    before: Sequence[float] = ()
    after: Sequence[float] = ()
    shift: int = 0
    width: int | None = None
    pad: float | None = None
    side: Literal["right", "left"] = "right"
    dtype: DTypeLike | None = None
    masks: Sequence[Column] = ()
    lengths: str | None = None
    lengths_if_filled: bool = False

    def __post_init__(self) -> None:
        one_of("side", self.side, ("right", "left"))
        column, meaning = self.column, self.column.field
        if (missing := column.missing()) is not None and missing.any():
            row = missing.argmax()
            raise ValueError(f"Column {self.name!r}, row {row}: the value is missing. Leave out the row or the column.")
        are_ids = meaning.kind in ("tokens", "tags", "class") and column.holds_ids
        self.out_dtype = np.dtype(self.dtype or (arrays.INT64 if are_ids else column.dtype))
        if not column.is_numeric or (column.dtype.kind == "f") != (self.out_dtype.kind == "f"):
            raise ValueError(f"The key {self.name!r} cannot make numbers of {self.out_dtype} from {column.type}.")
        self.padding = meaning.padding if self.pad is None else self.pad
        self.is_padded = column.is_sequence and self.width is None
        self._extra = len(self.before) + len(self.after) - self.shift
        if self.is_padded and self._extra < 0 and len(column) and column.lengths.min() < -self._extra:
            raise ValueError(
                f"Row {column.lengths.argmin()} is too short to skip {self.shift} step(s) in {self.name!r}."
            )
        self._mask_keys = [Key(self.name, mask, shift=self.shift - len(self.before), pad=1) for mask in self.masks]
        ends = self.before, self.after, self.padding
        self._copy = copier(self.name, column, self.out_dtype, *ends, self.shift, may_lead=self.side == "left")

    @cached_property
    def row_lengths(self) -> np.ndarray:
        """The steps that each whole row takes in this key."""
        return self.column.lengths + self._extra if self._extra else self.column.lengths

    def sizes(self, lengths: np.ndarray, starts: np.ndarray | None) -> np.ndarray:
        """The steps that items take in this key, from the lengths of their rows."""
        lengths = lengths + (self._extra if starts is None else self._extra - starts)
        return lengths.clip(0, self.width)

    @cached_property
    def _axes(self) -> tuple[int, ...]:
        """Those of one item, after its padded one if it has any."""
        return (self.width, *self.column.shape) if self.column.is_sequence and self.width else self.column.shape

    @cached_property
    def _copy_rows(self) -> Copy:
        """`_copy` for the usual arguments, whose types it then need not check."""
        numbers, out = np.empty(0, arrays.INT64), np.empty((0,) * (1 + self.is_padded) + self._axes, self.out_dtype)
        starts = None if self.width is None else numbers
        return without_dispatch(self._copy, numbers, numbers, starts, None, out)

    def filler(self, shape: BatchShape, has_starts: bool) -> Fill:
        """A function that adds this key to a batch. A small batch takes microseconds, so all else is settled here."""
        name, dtype, is_padded, extra, axes = self.name, self.out_dtype, self.is_padded, self._extra, self._axes
        copy = self._copy_rows if has_starts == (self.width is not None) else self._copy
        empty, fixed_rows, multiple = shape.empty, shape.rows, shape.multiple
        fixed_width = shape.widths.get(name)
        lengths_name = self.lengths if fixed_rows or not self.lengths_if_filled else None
        many_steps = shape.least_values / max(math.prod(axes), 1)
        extra_steps = np.array(extra)  # NumPy adds this in half the time of an int.
        no_steps = np.zeros(fixed_rows, arrays.INT64)
        is_plain = self.side == "right" and not self.masks

        def fill(batch: Batch, rows: np.ndarray, values: Values, starts: np.ndarray | None) -> None:
            addresses, lengths, longest, _ = values
            count = fixed_rows or len(rows)
            if is_padded:
                width = longest + extra if fixed_width is None else fixed_width
                width += -width % multiple
                size = (count, width) + axes  # noqa: RUF005 (Unpacking takes twice as long.)
            else:
                width, size = 1, (count, *axes)
            allocate = empty if count * width >= many_steps else np.empty
            batch[name] = out = allocate(size, dtype)
            if lengths_name:
                sizes = lengths + extra_steps if is_padded else self.sizes(lengths, starts)
                batch[lengths_name] = (
                    np.concatenate((sizes, no_steps[len(rows) :])) if len(rows) < fixed_rows else sizes
                )
            if is_plain:
                copy(addresses, lengths, starts, None, out)
                return
            if self.side == "left":
                starts = (0 if starts is None else starts) + self.sizes(lengths, starts) - out.shape[1]
            self.write(rows, values, starts, None, out)

        return fill

    def write(
        self, rows: np.ndarray, values: Values, starts: np.ndarray | None, spans: np.ndarray | None, out: np.ndarray
    ) -> None:
        """Write each item into its row of `out` or, with `spans`, between two places of the flattened `out`."""
        self._copy(values[0], values[1], starts, spans, out)
        for key in self._mask_keys:
            marks = np.ones(out.shape, key.out_dtype)
            key.write(rows, key.column.fetch(rows), starts, spans, marks)
            out[marks == (IGNORE if key.column.field.kind == "tags" else 0)] = IGNORE

    def end_to_end(self, rows: np.ndarray, starts: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
        """So many steps of each item, in one array."""
        offsets = arrays.starts_of(sizes)
        out = np.empty((1, offsets[-1]), self.out_dtype)
        self.write(rows, self.column.fetch(rows), starts, np.column_stack([offsets[:-1], offsets[1:]]), out)
        return out[0]


def column_key(name: str, column: Column, floats: np.dtype | None) -> Key:
    """A column under its own name, with `<name>_lengths` if it is a sequence."""
    dtype = floats if column.dtype.kind == "f" else None
    masks = []
    if column.field.context and column.field.kind == "tags" and column.holds_ids:
        masks = [Constant(np.minimum(column.lengths, column.field.context), 0)]  # After its end, a mask counts as 1.
    return Key(name, column, dtype=dtype, masks=masks, lengths=f"{name}_lengths" if column.is_sequence else None)


class Constant(Column):
    """Rows of these lengths that hold one small number. All are the start of one array."""

    def __init__(self, lengths: np.ndarray, value: int) -> None:
        super().__init__(pa.large_list(pa.uint8()), Field("mask"))
        self.lengths = lengths
        self._values = np.full(lengths.max(initial=0), value, np.uint8)
        self._address = self._values.ctypes.data

    def fetch(self, rows: np.ndarray) -> Values:
        lengths = self.lengths[rows].astype(np.int64)
        return np.full(len(rows), self._address), lengths, int(lengths.max(initial=0)), self
