"""Turn what users say about weights into one weight per item."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.checks import listed, one_of
from lengthwise.batch.gather import Gather
from lengthwise.data.column import Column
from lengthwise.data.split import value_codes
from lengthwise.data.vocab import IGNORE


@dataclass(frozen=True)
class Balance:
    """Weights that give each value of `column` an equal share of an epoch, or the share that is named.

    `shares` maps values (or label names) to shares, or lists them for the values 0, 1, ...
    They are shares of the items, or with `of="targets"` of the tokens that the loss sees.
    """

    column: str
    shares: Mapping[str, float] | Mapping[int, float] | Sequence[float] | None = None
    _: KW_ONLY
    of: Literal["items", "targets"] = "items"

    def __post_init__(self) -> None:
        one_of("of", self.of, ("items", "targets"))


def item_weights(weights: Balance | ArrayLike | None, gather: Gather) -> np.ndarray | None:
    if weights is None:
        return None
    dataset = gather.dataset
    rows, _ = gather.locate(np.arange(gather.items.count))
    if not isinstance(weights, Balance):
        if isinstance(weights, str) or np.shape(weights) != (len(dataset),):
            raise ValueError(f"weights must be a `Balance`, or one number for each of the {len(dataset)} rows.")
        return np.asarray(weights, np.float64)[rows]
    column = gather.item_column(weights.column)
    if column is None:
        column = dataset.column(weights.column)
    else:
        rows = np.arange(len(column))
    if column.is_sequence and column.field.kind != "class":
        raise ValueError(
            f"`Balance` needs one value for each item, and {weights.column!r} has one for each step. Pass "
            "label='majority' to `Windows`, or make a column with one for each row in `map`."
        )
    codes = value_codes(column)
    examples = np.unique(codes, return_index=True)[1]
    # What has no label belongs to no class, and so gets no share.
    is_class = column.field.kind == "class" and column.holds_ids and not column.is_sequence
    labelled = np.array([not is_class or column[row] != IGNORE for row in examples], bool)
    shares = np.zeros(len(examples))
    shares[labelled] = _shares(weights, column, examples[labelled])
    sizes = np.broadcast_to(gather.targets if weights.of == "targets" else 1, len(rows))
    totals = np.bincount(codes[rows], sizes, len(examples))
    lacking = np.flatnonzero((totals == 0) & (shares > 0))
    if len(lacking):
        raise ValueError(
            f"The rows with {_name(column, examples[lacking[0]])!r} in {weights.column!r} give no {weights.of}, so "
            "they cannot get a share of those. Give them the share 0, or leave them out with `select`."
        )
    return (shares / np.maximum(totals, 1))[codes[rows]]


def _name(column: Column, row: int) -> str:
    value, vocab = column[row], column.field.vocab
    if vocab is None or value is None:
        return str(value)
    return str(vocab.decode(value.argmax() if column.shape else value))


def _shares(balance: Balance, column: Column, examples: np.ndarray) -> np.ndarray:
    """The share of each value, of which `examples` has one row each."""
    if balance.shares is None:
        return np.ones(len(examples))
    given = balance.shares if isinstance(balance.shares, Mapping) else dict(enumerate(balance.shares))
    values = [column[row] for row in examples]
    are_ids = all(np.ndim(value) == 0 and value in given for value in values)
    names = list(map(str, values)) if are_ids else [_name(column, row) for row in examples]
    shares = {str(value): share for value, share in given.items()}
    if set(names) != set(shares):
        raise ValueError(f"Give a share for each of {listed(names)} in {balance.column!r}; got {listed(shares)}.")
    return np.array([shares[name] for name in names], np.float64)
