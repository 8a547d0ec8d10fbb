"""Cut each row in time, without copying its samples."""

from dataclasses import replace

import numpy as np

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column, Draw, Origin, ReadStored, Values
from lengthwise.data.field import Field
from lengthwise.data.rows import Rows
from lengthwise.data.split import inner_ends


class Stretch(Column):
    """A range of steps of each row of another column."""

    def __init__(self, base: Column, starts: np.ndarray, stops: np.ndarray, field: Field) -> None:
        super().__init__(base.type, field)
        self.lengths = stops - starts
        self._base = base
        self.is_computed = base.is_computed
        self._starts, self._stops = starts, stops
        self._skipped_bytes = starts * base.step_bytes

    def fetch(self, rows: np.ndarray) -> Values:
        addresses, _, _, owner = self._base.fetch(rows)
        lengths = self.lengths.take(rows)
        return addresses + self._skipped_bytes.take(rows), lengths, int(lengths.max(initial=0)), owner

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        return self._base.stretches(rows, starts + self._starts[rows], counts)

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        starts = self._starts[rows].tolist()
        return [str(start).encode() + excerpt for start, excerpt in zip(starts, self._base.excerpts(rows))]

    def drawn(self, draw: Draw) -> Column:
        base = self._base.drawn(draw)
        return self if base is self._base else Stretch(base, self._starts, self._stops, self.stated)

    def origin(self) -> Origin | None:
        origin = self._base.origin()
        return origin and origin.chosen(np.arange(len(self)))

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        return Stretch(self._base.within(rows, read), self._starts[rows], self._stops[rows], self.stated)


def parts_in_time(rows: Rows, first: Column, fractions: tuple[float, ...], context: int) -> list[dict[str, Column]]:
    """The columns of each part. Every list is cut as `first` is, and other columns are repeated."""
    lengths, own_context = first.lengths.astype(np.int64), first.field.context
    lists = [name for name, column in rows.by_name.items() if arrays.describe(column.type).is_list]
    if others := [name for name in lists if not np.array_equal(_lengths(rows.column(name)), lengths)]:
        raise ValueError(f"The rows of {listed(others)} have other lengths, so no one cut fits. Drop them with `map`.")
    # The small term keeps 0.7 + 0.1 of 10 samples from rounding down to 7.
    cuts = [own_context + (end * (lengths - own_context) + 1e-6).astype(np.int64) for end in inner_ends(fractions)]
    if cuts and (cuts[0] < context).any():
        row = cuts[0].argmin()
        raise ValueError(
            f"Row {row} has {cuts[0][row]} samples before its first cut, fewer than context={context}. Leave out such "
            "rows with `select`, or pass a smaller context."
        )
    starts = [np.zeros_like(lengths), *(cut - context for cut in cuts)]
    contexts = [own_context] + [context] * len(cuts)
    return [
        rows.by_name | {name: _cut(rows.column(name), start, stop, early) for name in lists}
        for start, stop, early in zip(starts, [*cuts, lengths], contexts)
    ]


def _lengths(column: Column) -> np.ndarray:
    return column.lengths if column.is_sequence else np.diff(arrays.offsets_of(arrays.whole_array(column.arrow())))


def _cut(column: Column, starts: np.ndarray, stops: np.ndarray, context: int) -> Column:
    field = replace(column.stated, context=context)
    if column.period > 1:
        raise ValueError("These rows have other lengths in each epoch. Call `split_time` before `apply`.")
    if column.is_sequence:
        return Stretch(column, starts, stops, field)
    steps, offsets = arrays.steps_of(arrays.whole_array(column.arrow()))
    chosen = arrays.from_numpy(arrays.ranges(offsets[:-1] + starts, offsets[:-1] + stops))
    return ArrowColumn(arrays.sequences(steps.take(chosen), arrays.starts_of(stops - starts)), field)
