"""What the planner is told: the items, the limits on a batch, and the order."""

from dataclasses import dataclass, fields
from typing import Literal, Protocol

import numpy as np

from lengthwise.base.checks import whole


@dataclass(frozen=True)
class Items:
    """The things that batches are made of: rows, positions, windows or pieces of rows."""

    count: int
    lengths: np.ndarray | int  # The steps that each takes in a batch.
    second: np.ndarray | None = None  # The same for a second sequence column.
    lattice: bool = False  # The work is the product of the two lengths, not their sum.
    pack: int | None = None  # Items are packed into rows of this length.
    step_bytes: float = 1  # Of stored data, for each step of an item.
    widest: np.ndarray | None = None  # What a budget has to hold, where another column can be longer than the first.

    @property
    def width(self) -> int | None:
        """That of every batch, if it is fixed."""
        return self.pack or (self.lengths if isinstance(self.lengths, int) else None)


@dataclass(frozen=True, kw_only=True)
class Budget:
    batch_size: int | None = None  # rows
    max_tokens: int | None = None  # rows x longest row
    max_attention: int | None = None  # rows x longest row squared
    max_lattice: int | None = None  # rows x longest row x longest second row
    pad_to_multiple: int | None = None
    max_shapes: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, whole(field.name, value))
        if not (self.batch_size or self.by_length):
            raise ValueError("Give batch_size (rows a batch), or max_tokens or max_seconds (rows x longest row).")

    @property
    def by_length(self) -> bool:
        """Whether the number of rows in a batch depends on their lengths."""
        return bool(self.max_tokens or self.max_attention or self.max_lattice)

    @property
    def limits(self) -> tuple[int, ...]:
        """The four caps, as kernels take them."""
        caps = self.batch_size, self.max_tokens, self.max_attention, self.max_lattice
        return tuple(min(cap or 1 << 62, 1 << 62) for cap in caps)

    def shares(self, rows: np.ndarray, widths: np.ndarray, second_widths: np.ndarray) -> dict[str, np.ndarray]:
        """How much of each cap by length some batches use."""
        tokens = rows * widths.astype(np.float64)
        used = {"max_tokens": tokens, "max_attention": tokens * widths, "max_lattice": tokens * second_widths}
        return {name: work / getattr(self, name) for name, work in used.items() if getattr(self, name)}

    def costs(self, rows: np.ndarray, widths: np.ndarray, second_widths: np.ndarray) -> np.ndarray:
        """The work in some batches: their share of the cap that binds most or, with no such cap, their size."""
        return np.max(list(self.shares(rows, widths, second_widths).values()) or [rows * widths], axis=0)


class Sizing(Protocol):
    """How a plan sizes its batches."""

    items: Items
    budgeted: Items  # The same, with the lengths that the budget has to hold.
    budget: Budget
    shapes: dict[int, int] | None  # Under max_shapes, the rows that go with each width.


@dataclass(frozen=True)
class Nearby:
    """Draw a random row of the length-sorted data, then the batch from `width` batches either side of it.

    Rows are drawn with replacement, so an epoch repeats some and misses others.
    """

    width: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", whole("width", self.width))


@dataclass(frozen=True)
class Blocks:
    """An order for large stores: read up to `size` bytes from one place, and mix rows within groups of `window` bytes.

    With the defaults, these are upper bounds: a store that is read in groups gets at least 40, of at most 131,072 rows
    on average.
    """

    size: int = 8 << 20
    window: int = 1 << 30

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("size", self.size))
        object.__setattr__(self, "window", whole("window", self.window, self.size))


Order = Literal["shuffle", "length", "sequential", "blocks"] | Nearby | Blocks
