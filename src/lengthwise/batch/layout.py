"""What every layout is, and the checks that several of them make."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import whole
from lengthwise.batch import targets
from lengthwise.batch.gather import Gather
from lengthwise.batch.key import Key
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset


class Layout(ABC):
    """A frozen description of a batch. Its `repr` goes into a loader's state."""

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"

    @abstractmethod
    def bind(self, dataset: Dataset) -> Gather:
        """Check the layout against a dataset, and give the keys of its batches."""


def token_column(dataset: Dataset, name: str) -> Column:
    """A column of ids that holds no padding, which would become targets."""
    column = dataset.sequence(name)
    if not column.holds_ids:
        raise ValueError(f"Column {name!r} holds {column.type}, and this layout needs token ids.")
    if column.field.context:
        raise ValueError(f"The context of {name!r} would become targets here. Call `split_time` without `context`.")
    mask = column.field.attention
    if mask is not None:
        attended = Key(name, column, masks=[dataset.sequence(mask)])
        padded = targets.count(attended, np.arange(len(column)), None, column.lengths) < column.lengths
        if padded.any():
            raise ValueError(
                f"Row {padded.argmax()}: its {mask} says that {name} hold padding, which would become targets. "
                "Tokenize with padding=False."
            )
    return column


def has_special_tokens(column: Column) -> bool:
    """Whether rows hold the tokens that their tokenizer puts around a text. A store of version 1 does not say."""
    vocab = column.field.vocab
    if vocab is None or not any(vocab.ends):
        return False
    before, after = vocab.ends
    rows = (row.tolist() for row in column.samples())
    return all(ids[: len(before)] == before and ids[len(ids) - len(after) :] == after for ids in rows)


def special_id(column: Column, role: Literal["bos", "eos"], given: int | None) -> int:
    """The id as it is given, or else the vocabulary's."""
    if given is not None:
        return whole(f"{role}_id", given, 0)
    vocab = column.field.vocab
    if vocab is None:
        raise ValueError(
            f"These ids have no vocabulary, so their {role.upper()} is not known. Pass {role}_id to the layout, or "
            "their tokenizer to `from_rows` or `from_arrow`."
        )
    id = vocab.bos_id if role == "bos" else vocab.eos_id
    if id is None:
        raise ValueError(f"The tokenizer names no {role.upper()} token. Pass {role}_id to the layout.")
    return id


def float_type(dtype: Foreign) -> np.dtype | None:
    """A layout's `dtype`, checked. That of a framework will do."""
    if dtype is None:
        return None
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    if name not in ("float16", "float32", "float64"):
        raise ValueError(f"dtype must be float16, float32 or float64, got {dtype!r}")
    return np.dtype(name)
