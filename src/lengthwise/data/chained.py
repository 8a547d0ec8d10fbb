"""Columns end to end, none of which is copied."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from lengthwise.base.cached import cached_property
from lengthwise.data import arrays
from lengthwise.data.column import Column, Draw, Origin, ReadStored, Values, View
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
        self.is_blank = any(part.is_blank for part in parts)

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

    def _listed[T](self, rows: np.ndarray, ask: Callable[[Column, np.ndarray, np.ndarray], list[T]]) -> list[T]:
        """One answer for each row, in their order. `ask` takes what `_by_part` gives."""
        found: dict[int, T] = {}
        for part, places, own_rows in self._by_part(rows):
            found.update(zip(places.tolist(), ask(part, places, own_rows)))
        return [found[place] for place in range(len(rows))]

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        return self._listed(rows, lambda part, places, some: part.stretches(some, starts[places], counts[places]))

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        return self._listed(rows, lambda part, _, some: part.excerpts(some))

    def drawn(self, draw: Draw) -> Column:
        parts = [part.drawn(draw) for part in self.parts]
        return self if all(new is old for new, old in zip(parts, self.parts)) else Chained(parts, self.stated)

    def origin(self) -> Origin | None:
        found = [part.origin() for part in self.parts]
        if not any(found):
            return None
        origins = [origin or Origin([range(len(part))]) for origin, part in zip(found, self.parts)]
        sources = [source for origin in origins for source in origin.sources]
        if all(origin.rows is None for origin in origins):
            return Origin(sources)
        counts = [sum(map(len, origin.sources)) for origin in origins]
        rows = [np.arange(count) if origin.rows is None else origin.rows for origin, count in zip(origins, counts)]
        return Origin(sources, np.concatenate([some + first for some, first in zip(rows, arrays.starts_of(counts))]))

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        found = list(self._by_part(rows))
        joined = Chained([part.within(own_rows, read) for part, _, own_rows in found], self.stated)
        return View(joined, np.argsort(np.concatenate([places for _, places, _ in found])), self.stated)

    def _from_parts(self, rows: np.ndarray, take_from: Callable[[Column, np.ndarray], pa.Array]) -> pa.Array:
        if not len(rows):
            return take_from(self.parts[0], rows)
        return arrays.take(self._firsts, rows, lambda part, some: take_from(self.parts[part], some))

    def take(self, rows: np.ndarray) -> pa.Array:
        return self._from_parts(rows, lambda part, some: part.take(some))

    def encoded(self, rows: np.ndarray, held: set[int]) -> pa.Array:
        return self._from_parts(rows, lambda part, some: part.encoded(some, held))

    def row_bytes(self) -> np.ndarray | int:
        return super().row_bytes() if self.is_numeric else max(int(np.max(part.row_bytes())) for part in self.parts)

    def missing(self) -> np.ndarray | None:
        found = [part.missing() for part in self.parts]
        if all(each is None for each in found):
            return None
        return np.concatenate([np.zeros(len(p), bool) if each is None else each for each, p in zip(found, self.parts)])
