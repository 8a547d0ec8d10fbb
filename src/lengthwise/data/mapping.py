"""Give fields to the columns that `map` makes, and check those that users state."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from lengthwise.base.checks import brief, listed
from lengthwise.data import arrays, names
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column, View, base_of
from lengthwise.data.field import Field
from lengthwise.data.python_values import arrays_of_rows
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import IGNORE

_COMPARED_ROWS = 32


def mapped(
    source: Rows, results: Iterable[Mapping[str, object]], drop: Collection[str], stated: Mapping[str, Field]
) -> Iterator[Rows]:
    """`source` in pieces, with the columns of `results` added or replaced."""
    first = 0
    held: set[int] = set()
    origins: dict[str, str | None] = {}
    inherited: dict[str, Field] = {}
    for table in arrays_of_rows(results):
        made = {name: ArrowColumn(array) for name, array in table.items()}
        rows = np.arange(first, first + len(Rows(made)))
        old = _piece(source, rows)
        if not first:
            origins = {name: _origin(name, column, old) for name, column in made.items()}
            inherited = {name: _inherited(made[name], old.column(was)) for name, was in origins.items() if was}
        columns = {name: column for name, column in (old.by_name | made).items() if name not in drop}
        if absent := stated.keys() - columns.keys():
            raise ValueError(f"`fields` names {listed(sorted(absent))}, and the columns are {listed(columns)}.")
        renamed = {origin: name for name, origin in origins.items() if origin in drop}
        for name, column in columns.items():
            field = stated.get(name, _relinked(inherited.get(name, column.stated), renamed))
            columns[name] = restated(name, column, field)
        yield Rows(columns, old.notes).piece(0, len(rows), held)
        first += len(old)
    if not first:
        yield source.piece(0, 0, held)


def _piece(source: Rows, rows: np.ndarray) -> Rows:
    """Encoded audio is only viewed, so that it stays encoded if it is left as it is."""
    plain = Rows({name: column for name, column in source.by_name.items() if not column.is_encoded}, source.notes)
    piece = plain.piece(int(rows[0]), int(rows[-1]) + 1) if len(rows) else plain.piece(0, 0)
    columns = {}
    for name, column in source.by_name.items():
        base_rows = column.rows[rows] if isinstance(column, View) and column.is_encoded else rows
        columns[name] = View(base_of(column), base_rows, column.stated) if column.is_encoded else piece.column(name)
    return Rows(columns, piece.notes)


def _origin(name: str, new: Column, old: Rows) -> str | None:
    """The old column whose field a new one takes."""
    alike = [each for each, column in old.by_name.items() if _is_alike(new, column)]
    if name in alike and _repeats(new, old.column(name)):
        return name
    others = [each for each in alike if _may_take(name, old.column(each).field)]
    repeated = (each for each in others if _repeats(new, old.column(each)))
    return next(repeated, name if name in alike else None)


def _may_take(name: str, field: Field) -> bool:
    """A copy of the ids that is named "labels" holds labels. It takes along only class names or special tokens."""
    entry = names.beside_ids(name)
    return entry is None or field.kind in ("tags", "class") or (entry == "labels" and field.bare)


def _is_alike(new: Column, old: Column) -> bool:
    if new.type == arrays.UNTYPED:
        return old.is_sequence
    same_form = (new.is_sequence, new.shape, new.holds_ids) == (old.is_sequence, old.shape, old.holds_ids)
    return same_form and new.is_numeric and old.is_numeric


def _repeats(new: Column, old: Column) -> bool:
    """Whether the values of a new column are those of an old one or, in sequences, a stretch of them."""
    if not new.is_sequence and not new.shape:
        return new.tolist() == old.tolist()
    filled = np.flatnonzero(new.lengths)
    dtype = np.result_type(new.dtype, old.dtype)
    for row in filled[:: len(filled) // _COMPARED_ROWS + 1]:
        at = old[row].astype(dtype).tobytes().find(new[row].astype(dtype).tobytes())
        if at < 0 or at % dtype.itemsize:
            return False
    return len(filled) > 0


def _inherited(new: Column, old: Column) -> Field:
    """Resampled values must not keep their old rate, and a text that was given special tokens needs no more."""
    field = old.stated
    if field.rate is not None and not np.array_equal(new.lengths, old.lengths) and not _repeats(new, old):
        return replace(field, rate=None)
    if field.bare and field.vocab is not None and new.holds_ids:
        before, after = field.vocab.ends
        if _occurrences(before + after, new) > _occurrences(before + after, old):
            return replace(field, bare=False)
    return field


def _occurrences(ids: list[int], column: Column) -> int:
    steps, _ = arrays.steps_of(arrays.whole_array(column.arrow()))
    return int(np.isin(arrays.to_numpy(steps), ids).sum())


def _relinked(field: Field, renamed: Mapping[str | None, str]) -> Field:
    targets = tuple(renamed.get(name, name) for name in field.targets)
    return replace(field, targets=targets, attention=renamed.get(field.attention, field.attention))


def restated(name: str, column: Column, field: Field) -> Column:
    """The column with another field, which must fit its values."""
    if not isinstance(field, Field):
        raise TypeError(f"The field of {name!r} must be a Field, such as Field('tags'), not {brief(field)}")
    if field.kind in ("tokens", "tags") and not (column.is_sequence and column.holds_ids):
        raise ValueError(f"Column {name!r} holds {column.type}, and {field.kind} are sequences of whole numbers.")
    if field.kind in ("mask", "signal", "audio") and not column.is_sequence:
        raise ValueError(f"Column {name!r} holds {column.type}, and a {field.kind!r} is a sequence of numbers.")
    is_new_vocab = field.vocab is not None and field.vocab is not column.stated.vocab
    restated = column.with_field(field)
    if is_new_vocab and column.holds_ids:
        check_ids(name, restated, "State what the column holds with `fields`.")
    return restated


def check_ids(name: str, column: Column, way_out: str, first_row: int = 0) -> None:
    """Raise if a column holds an id that its vocabulary lacks."""
    size = len(column.stated.vocab or ())
    for piece in Rows({name: column}).pieces():
        data = arrays.whole_array(piece.column(name).arrow())
        steps, offsets = arrays.steps_of(data) if column.is_sequence else (data, np.arange(len(data) + 1))
        ids = arrays.to_numpy(steps.fill_null(0) if steps.null_count else steps)
        wrong = (ids < 0) | (ids >= size)
        if column.field.kind in ("tags", "class"):
            wrong &= ids != IGNORE
        if wrong.any():
            row = first_row + arrays.row_at(offsets, wrong.argmax())
            raise ValueError(
                f"Column {name!r}, row {row}: it has the id {ids[wrong.argmax()]}, and its vocabulary has {size} "
                f"ids. {way_out}"
            )
        first_row += len(piece)
