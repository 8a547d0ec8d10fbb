"""Inputs and shifted targets for a language model."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numba
import numpy as np

from lengthwise.base.jit import kernel, pointer
from lengthwise.batch.base import IGNORE, Batch, Filler, Frame, Layout, special_id, token_column
from lengthwise.batch.gather import pick
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items

_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class NextToken(Layout):
    """`inputs` (BOS first), `targets` (EOS last, padded with -100) and `lengths`, all int64.

    A row of n tokens takes n + 1 places. The special ids are the vocabulary's or, without one, 0, 1 and 2.
    """

    column: str = "text"
    _: KW_ONLY
    pad_id: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None

    def bind(self, dataset: Dataset) -> Filler:
        return _Shifted(self, dataset)


class _Shifted(Filler):
    keys = "inputs", "targets", "lengths"

    def __init__(self, layout: NextToken, dataset: Dataset) -> None:
        self._name = layout.column
        self._column = column = token_column(dataset, layout.column)
        self._ids = [special_id(column, role, getattr(layout, f"{role}_id")) for role in ("pad", "bos", "eos")]
        self._like = np.empty(0, column.dtype)
        lengths = column.lengths + 1
        super().__init__(Items(len(dataset), lengths, step_bytes=column.step_bytes), [column], {self._name: lengths})

    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        count, empty = frame.rows or len(items), frame.empty
        addresses, lengths = np.empty(count, _INT64), empty((count,), _INT64)
        longest = pick(self._column.addresses, self._column.lengths, items, 1, addresses, lengths)
        shape = count, frame.width(self._name, longest)
        inputs, targets = empty(shape, _INT64), empty(shape, _INT64)
        _shift_rows(addresses, lengths, self._like, *self._ids, inputs, targets)
        return {"inputs": inputs, "targets": targets, "lengths": lengths}


@kernel
def _shift_rows(
    addresses: np.ndarray,
    lengths: np.ndarray,  # with the extra place; 0 for filler
    like: np.ndarray,
    pad: int,
    bos: int,
    eos: int,
    inputs: np.ndarray,
    targets: np.ndarray,
) -> None:
    for b in range(len(inputs)):
        given, wanted, size = inputs[b], targets[b], lengths[b]
        if size:
            tokens = numba.carray(pointer(addresses[b]), size - 1, like.dtype)
            given[0], wanted[size - 1] = bos, eos
            for at in range(size - 1):
                given[at + 1] = wanted[at] = tokens[at]
        given, wanted = given[size:], wanted[size:]
        for at in range(len(given)):
            given[at], wanted[at] = pad, IGNORE
