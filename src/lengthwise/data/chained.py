"""Columns end to end, none of which is copied."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.column import Column, Draw, Values
from lengthwise.data.field import Field


class Chained(Column):
    """The parts have one type."""

    def __init__(self, parts: Sequence[Column], field: Field) -> None:
        super().__init__(parts[0].type, field)
        self.parts = parts
        self._firsts = arrays.starts_of(list(map(len, parts)))
        self.period = math.lcm(*(part.period for part in parts))
        self.is_computed = any(part.is_computed for part in parts)
        self.is_encoded = all(part.stays_encoded(field) for part in parts)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        return np.concatenate([part.lengths for part in self.parts])

    def _by_part(self, rows: np.ndarray) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
        """Each part that has some of the rows: their places among `rows`, and their numbers in it."""
        numbers = self._firsts.searchsorted(rows, "right") - 1
        for number in np.unique(numbers).tolist():
            places = np.flatnonzero(numbers == number)
            yield self.parts[number], places, rows[places] - self._firsts[number]

    def fetch(self, rows: np.ndarray) -> Values:
        addresses, lengths, owners = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), []
        for part, places, own_rows in self._by_part(rows):
            addresses[places], lengths[places], _, owner = part.fetch(own_rows)
            owners.append(owner)
        return addresses, lengths, int(lengths.max(initial=0)), owners

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        found: dict[int, np.ndarray] = {}
        for part, places, own_rows in self._by_part(rows):
            found.update(zip(places.tolist(), part.stretches(own_rows, starts[places], counts[places])))
        return [found[place] for place in range(len(rows))]

    def drawn(self, draw: Draw) -> Column:
        parts = [part.drawn(draw) for part in self.parts]
        return self if all(new is old for new, old in zip(parts, self.parts)) else Chained(parts, self.stated)

    def encoded(self, rows: np.ndarray, held: set[int]) -> pa.Array:
        found = [(part.encoded(own_rows, held), places) for part, places, own_rows in self._by_part(rows)]
        if not found:
            return self.parts[0].encoded(rows, held)
        order = np.argsort(np.concatenate([places for _, places in found]))
        return pa.concat_arrays([each for each, _ in found]).take(arrays.from_numpy(order))
