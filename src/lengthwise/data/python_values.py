"""Turn Python values into columns."""

import copy
from array import array as FlatArray
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import brief, listed
from lengthwise.data import arrays
from lengthwise.data.conform import conform

_PIECE_ROWS = 4096
_PIECE_BYTES = 8 << 20
_SCALAR = "one number"
_Row = Mapping[str, object]


@runtime_checkable
class _Array(Protocol):
    """An array or a tensor of any library."""

    def __array__(self) -> np.ndarray: ...


def arrays_of_rows(rows: Iterable[_Row]) -> Iterator[dict[str, pa.Array]]:
    """Dicts, which must all have the same keys, as a stream of small tables."""
    names: list[str] = []
    widths: dict[str, object] = {}
    first = 0
    for some in _sliced(rows) if isinstance(rows, list | tuple) else _copied(rows):
        names = names or list(_checked(some[0], 0))
        try:
            if set(map(type, some)) != {dict} or set(map(len, some)) != {len(names)}:
                _check_keys(some, names, first)
            values = {name: list(map(itemgetter(name), some)) for name in names}
        except KeyError:
            _check_keys(some, names, first)
        table = {name: from_values(found, name, first) for name, found in values.items()}
        _check_widths(table, widths, first)
        yield table
        first += len(some)


def _checked(row: object, number: int) -> _Row:
    if not (isinstance(row, (dict, Mapping)) and row):
        raise ValueError(f"Row {number} is {brief(row)}, not a dict of columns. For a table, use `from_arrow`.")
    return row


def _check_keys(rows: Sequence[_Row], names: list[str], first: int) -> None:
    for number, row in enumerate(rows, first):
        if _checked(row, number).keys() != set(names):
            raise ValueError(f"Row {number} has the keys {listed(row)}, but the first row has {listed(names)}.")


def _sliced(rows: Sequence[_Row]) -> Iterator[Sequence[_Row]]:
    """Rows that are in memory already, in pieces whose size is judged by a few of them."""
    start = 0
    while start < len(rows):
        sample = range(start, min(start + _PIECE_ROWS, len(rows)), _PIECE_ROWS // 8)
        size = max(_copy(rows[number], number)[1] for number in sample)
        stop = start + min(_PIECE_BYTES // (size + 1) + 1, _PIECE_ROWS)
        yield rows[start:stop]
        start = stop


def _copied(rows: Iterable[_Row]) -> Iterator[Sequence[_Row]]:
    """Copies of the rows, since a generator may fill the same objects again."""
    some, total = [], 0
    for number, row in enumerate(rows):
        row, size = _copy(row, number)
        some.append(row)
        if (total := total + size) > _PIECE_BYTES or len(some) == _PIECE_ROWS:
            yield some
            some, total = [], 0
    if some:
        yield some


def _copy(given: _Row, number: int) -> tuple[_Row, int]:
    """A row of our own, and about how many bytes it takes."""
    row = dict(_checked(given, number))
    size = 0
    for name, value in row.items():
        kind = type(value)
        if kind is int or kind is float or isinstance(value, np.generic):
            continue
        if isinstance(value, (str, bytes)):
            size += len(value)
        elif kind is np.ndarray or (kind is not list and issubclass(kind, _Array)):
            row[name] = array = _as_array(value, name, number).copy()
            size += array.nbytes
        else:
            row[name] = _own(value)
            size += 32 * len(value) if isinstance(value, list) else 0
    return row, size


def _own(value: object) -> object:
    """A deep copy. A column's steps are all alike, so the first one tells whether a list holds more containers."""
    if not isinstance(value, list):
        return copy.deepcopy(value)
    if not value or type(value[0]) in (int, float, str, bool):
        return value.copy()
    return [_own(step) for step in value]


def _as_array(value: object, name: str, row: int) -> np.ndarray:
    try:
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError("some values are masked; fill them in")
        return np.asarray(value)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"Column {name!r}, row {row}: NumPy cannot hold this ({error}).") from None


def _check_widths(table: dict[str, pa.Array], widths: dict[str, object], first: int) -> None:
    """`widths` remembers the width of each column, so that a later piece cannot differ."""
    for name, array in table.items():
        is_list, shape, dtype = arrays.describe(array.type)
        width = shape if is_list else _SCALAR
        if dtype is not None and array.type != arrays.UNTYPED and width != widths.setdefault(name, width):
            raise ValueError(f"Column {name!r}, row {first}: {arrays.width_fault(width, widths[name])}")


def from_values(values: list[Any], name: str, first_row: int = 0) -> pa.Array:
    """A column from one Python value, list, array or tensor per row."""
    try:
        kinds = set(map(type, values))
        head = next(chain.from_iterable(values), None) if kinds == {list} else None
        if type(head) in (int, float) and (plain := _from_lists(values, "q" if type(head) is int else "d")):
            return plain
        if issubclass(type(head), _Array):  # lists of arrays or tensors
            kinds = {np.ndarray}
        if any(issubclass(kind, _Array) for kind in kinds) and kinds.isdisjoint((type(None), str, bytes)):
            numbered = enumerate(values, first_row)
            rows = [value if type(value) is np.ndarray else _as_array(value, name, at) for at, value in numbered]
            if all(dtype.kind in "biuf" for dtype in {row.dtype for row in rows}):
                return _from_arrays(rows, name, first_row)
        array = pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        first = next((type(value) for value in values if value is not None), None)
        row = next((at for at, value in enumerate(values) if value is not None and type(value) is not first), None)
        where = "" if row is None else f", row {first_row + row} ({brief(values[row])})"
        raise ValueError(
            f"Column {name!r}{where}: {error}. Give all rows one type: numbers, arrays of them, or text."
        ) from None
    return conform(arrays.whole_array(array), name, first_row)


def _from_lists(lists: list[list[Any]], code: str) -> pa.Array | None:
    """Lists that hold only numbers of one kind. Arrow would go through them twice."""
    flat = FlatArray(code)
    try:
        deque(map(flat.fromlist, lists), maxlen=0)
    except TypeError, OverflowError:
        return None
    return arrays.sequences(np.asarray(flat), arrays.starts_of(list(map(len, lists))))


def _from_arrays(rows: list[np.ndarray], name: str, first_row: int) -> pa.Array:
    # An empty list has no type or width of its own, so it takes those of the others.
    typed = [row for row in rows if row.shape != (0,)] or [row for row in rows if row.dtype != np.float64]
    if not typed:
        return arrays.empty_rows(len(rows))
    is_scalar = not typed[0].ndim
    if len({row.shape[1:] if row.ndim else None for row in (rows if is_scalar else typed)}) > 1:
        expected = _width(typed[0])
        at = next(at for at, row in enumerate(rows) if _width(row) != expected and (is_scalar or row.shape != (0,)))
        raise ValueError(f"Column {name!r}, row {first_row + at}: {arrays.width_fault(_width(rows[at]), expected)}")
    dtype = arrays.common_dtype({row.dtype for row in typed}, name)
    if is_scalar:
        return arrays.from_numpy(np.array(rows, dtype))
    values = np.concatenate(typed, dtype=dtype, casting="unsafe")
    return arrays.sequences(values, arrays.starts_of(list(map(len, rows))))


def _width(row: np.ndarray) -> object:
    return row.shape[1:] if row.ndim else _SCALAR
