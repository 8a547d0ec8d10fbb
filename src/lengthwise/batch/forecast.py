"""A stretch of the past, and the stretch that follows it."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.checks import whole
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import column_key
from lengthwise.batch.layout import Layout, float_type
from lengthwise.batch.parts import EvenParts
from lengthwise.batch.windows import left_over, refuse_short
from lengthwise.data.dataset import Dataset


@dataclass(frozen=True)
class Forecast(Layout):
    """`past` (B, past, ...) and `future` (B, future, ...), which follows it at once: a pair every `step` samples.

    A row that is too short for one pair is an error, unless `drop_short` leaves it out. After `split_time`, the
    context of a part is only ever past.
    """

    column: str
    past: int
    future: int
    step: int = 1
    _: KW_ONLY
    drop_short: bool = False
    dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        for name in ("past", "future", "step"):
            object.__setattr__(self, name, whole(name, getattr(self, name)))
        object.__setattr__(self, "dtype", float_type(self.dtype))

    def bind(self, dataset: Dataset) -> Gather:
        column, floats = dataset.sequence(self.column), float_type(self.dtype)
        key = replace(column_key(self.column, column, floats), lengths_if_filled=True)
        past = replace(key, name="past", width=self.past, lengths="past_lengths", masks=())
        future = replace(key, name="future", width=self.future, lengths="future_lengths", shift=self.past)
        first, size = max(column.field.context - self.past, 0), self.past + self.future
        lengths = column.lengths.astype(np.int64) - first
        counts = np.maximum((lengths - size) // self.step + 1, 0)
        if not self.drop_short:
            way_out = "drop_short=True to leave them out. Where there is no future yet, use Windows(column, past)"
            refuse_short(dataset, lengths, size, way_out)
        gather = Gather(dataset, [past, future], targets=future, parts=EvenParts(counts, self.step, first=first))
        gather.floats = floats
        gather.takes_filler = False
        gather.left_out = left_over(counts, (lengths - (counts - 1) * self.step - size) * (counts > 0))
        return gather
