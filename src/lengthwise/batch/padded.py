"""Rows as they are, padded to the longest of the batch."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.checks import listed
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import Key, column_key
from lengthwise.batch.layout import Layout, float_type, has_special_tokens
from lengthwise.batch.targets import named_key
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset


@dataclass(frozen=True, init=False)
class Padded(Layout):
    """`<col>` (B, T, ...) and `<col>_lengths` for each sequence column, and (B, ...) for each other one.

    With no names, it takes all numeric columns. Text gets the special tokens that its Hugging Face tokenizer adds,
    unless `special_tokens` is False. `targets` names the column that the loss is over, where the fields leave a doubt.
    """

    columns: tuple[str, ...]
    dtype: np.dtype | None
    targets: str | None
    special_tokens: bool

    def __init__(
        self, *columns: str, dtype: DTypeLike | None = None, targets: str | None = None, special_tokens: bool = True
    ) -> None:
        if not all(isinstance(name, str) for name in columns):
            raise ValueError(f"Give column names one by one, as in Padded('audio', 'text'); got {listed(columns)}")
        object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))
        object.__setattr__(self, "dtype", float_type(dtype))
        object.__setattr__(self, "targets", targets)
        object.__setattr__(self, "special_tokens", special_tokens)

    def bind(self, dataset: Dataset) -> Gather:
        names = self.columns or [name for name in dataset.columns if dataset.column(name).is_numeric]
        if not names:
            dataset.sequence(next(iter(dataset.columns), None))  # This raises, and says how to tokenize.
        keys = [column_key(name, dataset.column(name), self.dtype) for name in names if dataset.column(name).is_numeric]
        gather = _Rows(self, dataset, keys)
        for name in names:
            gather.keep(name)  # This adds those that hold no numbers.
        return gather


class _Rows(Gather):
    """Every text in the batch gets its special tokens, also one in `keep`."""

    def __init__(self, layout: Padded, dataset: Dataset, keys: list[Key]) -> None:
        self._adds_tokens = layout.special_tokens
        self._texts = [key.column for key in keys if self._is_bare(key)]
        keys = [_with_special_tokens(key, self._texts) for key in keys]
        super().__init__(dataset, keys, targets=named_key(dataset, keys, layout.targets))
        self.floats = layout.dtype
        self.order_version = 2 if self._texts else 1

    def _is_bare(self, key: Key) -> bool:
        field = key.column.field
        has_ends = field.bare and field.vocab is not None and any(field.vocab.ends)
        return self._adds_tokens and has_ends and not has_special_tokens(key.column)

    def keep_key(self, key: Key) -> None:
        super().keep_key(_with_special_tokens(key, [key.column] if self._is_bare(key) else self._texts))


def _with_special_tokens(key: Key, texts: list[Column]) -> Key:
    """A text gets its special tokens. Tags and masks that go with it get as many places, to stay aligned."""
    if key.column in texts:
        before, after = key.column.field.vocab.ends  # type: ignore[union-attr]
        return replace(key, before=before, after=after)
    for text in texts:
        if key.column.is_sequence and np.array_equal(key.column.lengths, text.lengths):
            before, after = text.field.vocab.ends  # type: ignore[union-attr]
            value = 1 if key.name == text.field.attention else key.column.field.padding
            return replace(key, before=[value] * len(before), after=[value] * len(after))
    return key
