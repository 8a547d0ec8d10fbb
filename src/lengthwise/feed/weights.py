"""Turn what users say about weights into one weight per item."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Foreign
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import listed, one_of
from lengthwise.batch.gather import Gather
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.split import value_codes
from lengthwise.data.vocab import IGNORE, Vocab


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


class Weigher:
    """`Balance` has to `tally` all of a dataset, in one gather or in several, before it can weigh any of it."""

    def __init__(self, weights: Balance | ArrayLike | None, rows: int) -> None:
        self.balance = weights if isinstance(weights, Balance) else None
        self._by_row = None
        if weights is not None and self.balance is None:
            if isinstance(weights, str) or np.shape(weights) != (rows,):  # type: ignore[arg-type]
                raise ValueError(f"weights must be a `Balance`, or one number for each of the {rows} rows.")
            self._by_row = np.asarray(weights, np.float64)
        self._classes: dict[Hashable, _Class] = {}

    def weights(self, gather: Gather) -> np.ndarray | None:
        """One for each item."""
        if self.balance is not None:
            return self._balanced(*self._classes_in(gather))
        if self._by_row is None:
            return None
        rows, _ = gather.locate(np.arange(gather.items.count))
        return self._by_row[rows if gather.row_numbers is None else gather.row_numbers[rows]]

    def weights_of_all(self, gather: Gather) -> np.ndarray | None:
        """The same for a gather of the whole dataset, which has not been tallied."""
        return self.weights(gather) if self.balance is None else self._balanced(*self.tally(gather))

    def tally(self, gather: Gather) -> tuple[list[_Class], np.ndarray]:
        assert self.balance is not None
        classes, codes = self._classes_in(gather)
        sizes = np.broadcast_to(gather.targets if self.balance.of == "targets" else 1, len(codes))
        for each, total in zip(classes, np.bincount(codes, sizes, len(classes)).tolist()):
            each.total += total
        return classes, codes

    def _classes_in(self, gather: Gather) -> tuple[list[_Class], np.ndarray]:
        """The classes that the rows have, and the place among those of each item's."""
        assert self.balance is not None
        name = self.balance.column
        column = gather.item_column(name)
        rows = slice(None) if column is not None else gather.locate(np.arange(gather.items.count))[0]
        column = gather.dataset.column(name) if column is None else column
        if column.is_sequence and column.field.kind != "class":
            raise ValueError(
                f"`Balance` needs one value for each item, and {name!r} has one for each step. Pass "
                "label='majority' to `Windows`, or make a column with one for each row in `map`."
            )
        codes = value_codes(column)
        is_class = column.field.kind == "class" and column.holds_ids and not column.is_sequence
        classes = []
        for value in ArrowColumn(column.take(np.unique(codes, return_index=True)[1]), column.stated).tolist():
            key = value.tobytes() if isinstance(value, np.ndarray) else repr(value)
            # What has no label belongs to no class, and so gets no share.
            found = _Class(value, column.field.vocab, is_labelled=not is_class or value != IGNORE)
            classes.append(self._classes.setdefault(key, found))
        return classes, codes[rows]

    def _balanced(self, classes: list[_Class], codes: np.ndarray) -> np.ndarray:
        shares = self._shares
        return np.array([shares.get(each, 0) / max(each.total, 1) for each in classes])[codes]

    @cached_property
    def _shares(self) -> dict[_Class, float]:
        balance = self.balance
        assert balance is not None
        labelled = [each for each in self._classes.values() if each.is_labelled]
        shares = dict(zip(labelled, _shares(balance, labelled)))
        for each, share in shares.items():
            if share > 0 and not each.total:
                raise ValueError(
                    f"The rows with {each.name!r} in {balance.column!r} give no {balance.of}, so they cannot get a "
                    "share of those. Give them the share 0, or leave them out with `select`."
                )
        return shares


@dataclass(eq=False)
class _Class:
    value: Foreign
    vocab: Vocab | None
    is_labelled: bool
    total: float = 0  # Of its items or targets.

    @property
    def name(self) -> str:
        if self.vocab is None or self.value is None:
            return str(self.value)
        return str(self.vocab.decode(self.value.argmax() if np.ndim(self.value) else self.value))


def _shares(balance: Balance, classes: list[_Class]) -> list[float]:
    if balance.shares is None:
        return [1.0] * len(classes)
    given = balance.shares if isinstance(balance.shares, Mapping) else dict(enumerate(balance.shares))
    are_ids = all(np.ndim(each.value) == 0 and each.value in given for each in classes)
    names = [str(each.value) if are_ids else each.name for each in classes]
    shares = {str(value): share for value, share in given.items()}
    if set(names) != set(shares):
        raise ValueError(f"Give a share for each of {listed(names)} in {balance.column!r}; got {listed(shares)}.")
    return [float(shares[name]) for name in names]
