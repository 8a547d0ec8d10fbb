"""Turn what users say about weights into one weight per item."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from lengthwise.base.checks import listed, one_of
from lengthwise.batch.base import Filler
from lengthwise.data.dataset import Dataset


@dataclass(frozen=True)
class Balance:
    """Weights that give each value of `column` an equal share of an epoch, or the share that is named.

    `shares` maps values (or label names) to shares, or lists them for the values 0, 1, ...
    They are shares of the items, or with `of="targets"` of the tokens that the loss sees.
    """

    column: str
    shares: Mapping[Any, float] | Sequence[float] | None = None
    _: KW_ONLY
    of: Literal["items", "targets"] = "items"

    def __post_init__(self) -> None:
        one_of("of", self.of, ("items", "targets"))


def item_weights(weights: Any, dataset: Dataset, filler: Filler) -> np.ndarray | None:
    if weights is None:
        return None
    items = np.arange(filler.items.count)
    rows = filler.rows_of(items)
    if not isinstance(weights, Balance):
        if isinstance(weights, str) or np.shape(weights) != (len(dataset),):
            raise ValueError(f"weights must be a `Balance`, or one number for each of the {len(dataset)} rows.")
        return np.asarray(weights, np.float64)[rows]
    codes = dataset.codes(weights.column)
    sizes = np.broadcast_to(filler.targets(items) if weights.of == "targets" else 1, len(items))
    totals = np.bincount(codes[rows], sizes, codes.max() + 1)
    return (_shares(weights, dataset, np.unique(codes, return_index=True)[1]) / np.maximum(totals, 1))[codes[rows]]


def _shares(balance: Balance, dataset: Dataset, examples: np.ndarray) -> np.ndarray:
    if balance.shares is None:
        return np.ones(len(examples))
    shares = balance.shares if isinstance(balance.shares, Mapping) else dict(enumerate(balance.shares))
    column = dataset.column(balance.column)
    values = [column[row] for row in examples]
    if column.vocab is not None and not all(np.ndim(value) == 0 and value in shares for value in values):
        values = [column.vocab.decode(value.argmax() if column.shape else value) for value in values]
    shares, values = {str(value): share for value, share in shares.items()}, list(map(str, values))
    if set(values) != set(shares):
        raise ValueError(f"Give a share for each of {listed(values)} in {balance.column!r}; got {listed(shares)}.")
    return np.array([shares[value] for value in values], np.float64)
