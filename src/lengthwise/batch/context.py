"""A fixed context and the token that follows it, cut from the rows as each batch is made."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numba
import numpy as np

from lengthwise.base.checks import whole
from lengthwise.base.jit import kernel, pointer, prefetch
from lengthwise.batch.base import IGNORE, Batch, Filler, Frame, Layout, special_id, token_column
from lengthwise.batch.parts import Parts
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items

_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class Context(Layout):
    """`inputs` (B, size), filled on the left with BOS, and `targets` (B,): one item per token and per EOS."""

    column: str
    size: int
    _: KW_ONLY
    bos_id: int | None = None
    eos_id: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("size", self.size))

    def bind(self, dataset: Dataset) -> Filler:
        return _Positions(self, dataset)


class _Positions(Filler):
    keys = "inputs", "targets"

    def __init__(self, layout: Context, dataset: Dataset) -> None:
        self._column = column = token_column(dataset, layout.column)
        self._ids = special_id(column, "bos", layout.bos_id), special_id(column, "eos", layout.eos_id)
        self._size, self._like = layout.size, np.empty(0, column.dtype)
        self._parts = Parts(column.lengths + 1)
        items = Items(
            self._parts.count, layout.size, step_bytes=column.step_bytes / layout.size, name="A context".format
        )
        super().__init__(items, [column])

    def rows_of(self, items: np.ndarray) -> np.ndarray:
        return self._parts.find(items)[0]

    def spans(self, items: np.ndarray, column: Column) -> tuple[np.ndarray, np.ndarray]:
        rows, places = self._parts.find(items)
        firsts = np.maximum(places - self._size, 0)
        return column.addresses[rows] + firsts * column.step_bytes, places - firsts

    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        count, column = frame.rows or len(items), self._column
        inputs, targets = frame.empty((count, self._size), _INT64), frame.empty((count,), _INT64)
        _cut_contexts(
            column.addresses, column.lengths, *self._parts.find(items), self._like, *self._ids, inputs, targets
        )
        return {"inputs": inputs, "targets": targets}


@kernel
def _cut_contexts(
    addresses: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    like: np.ndarray,
    bos: int,
    eos: int,
    inputs: np.ndarray,
    targets: np.ndarray,
) -> None:
    size = inputs.shape[1]
    for b in range(len(rows)):  # these misses overlap here, and would not in the loop below
        prefetch(addresses[np.uint64(rows[b])] + places[b] * like.itemsize)
        prefetch(np.int64(lengths.ctypes.data) + rows[b] * lengths.itemsize)
    for b in range(len(rows)):
        row, place = np.uint64(rows[b]), places[b]
        tokens = numba.carray(pointer(addresses[row]), lengths[row], like.dtype)
        if not len(tokens):
            inputs[b], targets[b] = bos, eos
            continue
        # Reading a token that is then not used is cheaper than a branch that cannot be predicted.
        for at in range(size):
            source = place - size + at
            token = tokens[np.uint64(max(source, 0))]
            inputs[b, at] = token if source >= 0 else bos
        token = tokens[np.uint64(min(place, len(tokens) - 1))]
        targets[b] = token if place < len(tokens) else eos
    for b in range(len(rows), len(targets)):
        inputs[b], targets[b] = bos, IGNORE
