"""What every layout is, and what it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items

IGNORE = -100  # the target that losses skip
Batch = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Frame:
    """How a batch is sized and where its memory comes from."""

    empty: Callable[[tuple[int, ...], Any], np.ndarray] = np.empty
    rows: int = 0  # under max_shapes, filler makes up this many
    widths: dict[str, int] = field(default_factory=dict)  # and each sequence column is this wide
    multiple: int = 1
    key: int = 0  # random, and new each epoch

    def width(self, name: str, longest: int) -> int:
        return -(-self.widths.get(name, longest) // self.multiple) * self.multiple


class Layout(ABC):
    """A frozen description of a batch."""

    @abstractmethod
    def bind(self, dataset: Dataset) -> "Filler":
        """Check the layout against a dataset, and return what fills its batches."""


class Filler(ABC):
    items: Items
    columns: list[Column]  # those that it reads
    padded: dict[str, np.ndarray]  # the lengths of each column that is padded, the first one first
    max_lattice: int | None = None
    longest_first = False  # the order of rows that its users need
    refuses: Mapping[str, str] = {}  # loader options, and why
    left_out: dict[str, int]
    keys: tuple[str, ...] = ()  # those of its batches that are not named after a column

    def __init__(self, items: Items, columns: list[Column], padded: dict[str, np.ndarray] | None = None) -> None:
        self.items, self.columns, self.padded, self.left_out = items, columns, padded or {}, {}

    @abstractmethod
    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        """The batch of these items. `packs` are the edges of the packs among them, if the layout has any."""

    def gives(self, name: str, column: Column) -> bool:
        """Whether batches have this column under its own name already."""
        taken = {name, f"{name}_lengths"} if column.is_sequence else {name}
        if taken.intersection(self.keys) or taken & {f"{other}_lengths" for other in self.padded if not self.keys}:
            raise ValueError(f"The batch has a key like {name!r} already. Rename that column with `map` to keep it.")
        return not self.keys and any(column is each for each in self.columns)

    def rows_of(self, items: np.ndarray) -> np.ndarray:
        """The dataset row of each item."""
        return items

    def targets(self, items: np.ndarray) -> np.ndarray | int:
        """The terms that each item adds to the loss."""
        lengths = self.items.lengths
        return 1 if isinstance(lengths, int) else lengths[items]

    def spans(self, items: np.ndarray, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """The address and the number of steps of what each item reads of a column."""
        rows = self.rows_of(items)
        return column.addresses[rows], column.lengths[rows]


def token_column(dataset: Dataset, name: str) -> Column:
    column = dataset.sequence(name)
    if column.shape or column.dtype.kind not in "iu":
        raise ValueError(f"Column {name!r} holds {column.data.type}, and this layout needs token ids.")
    if name == "input_ids" and "attention_mask" in dataset.columns:
        _refuse_padding(dataset.column("attention_mask"))
    if column.vocab is None:  # ids that `map` made from another column's go by its special ones
        texts = (each.vocab for each in dataset.by_name.values() if each.vocab and each.vocab.kind == "huggingface")
        column = replace(column, vocab=vocab) if (vocab := next(texts, None)) else column
    return column


def _refuse_padding(mask: Column) -> None:
    """A tokenizer that pads does so in most rows, so a few tell."""
    for row in range(0, len(mask), len(mask) // 64 + 1):
        if not np.all(mask[row]):
            raise ValueError(
                f"Row {row}: its attention_mask says that input_ids hold padding, which would become targets. "
                "Tokenize with padding=False."
            )


def own_labels(dataset: Dataset, name: str) -> Column | None:
    """The `labels` that Hugging Face datasets keep beside `input_ids`, in which -100 is no target."""
    column = dataset.by_name.get("labels") if name == "input_ids" and name in dataset.columns else None
    return column if column is not None and column.is_sequence and column.dtype.kind == "i" else None


def special_id(column: Column, role: str, given: int | None) -> int:
    """The id of "pad", "bos" or "eos": as given, else the vocabulary's, else as in our own vocabularies."""
    if given is not None:
        return given
    if column.vocab is None:
        return ("pad", "bos", "eos").index(role)
    id = getattr(column.vocab, f"{role}_id")
    if id is None and role != "pad":
        raise ValueError(f"The tokenizer has no {role.upper()} token. Pass {role}_id to the layout.")
    return id or 0


def float_type(dtype: Any) -> np.dtype | None:
    """A layout's `dtype`, checked. That of a framework will do."""
    if dtype is None:
        return None
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    if name not in ("float16", "float32", "float64"):
        raise ValueError(f"dtype must be float16, float32 or float64, got {dtype!r}")
    return np.dtype(name)
