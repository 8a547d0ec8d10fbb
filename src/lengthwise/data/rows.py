"""Turn Python values into columns."""

from array import array as FlatArray
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import brief, listed
from lengthwise.data.arrays import (
    UNTYPED,
    common_dtype,
    describe,
    empty_rows,
    from_numpy,
    sequences,
    starts_of,
    whole_array,
    width_fault,
)
from lengthwise.data.conform import conform

_PIECE_ROWS, _PIECE_BYTES = 4096, 8 << 20
_SCALAR = "one number"


def arrays_of_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, pa.Array]]:
    """Dicts, which must all have the same keys, as a stream of small tables."""
    names: list[str] = []
    forms: dict[str, Any] = {}
    first = 0
    for some in _sliced(rows) if isinstance(rows, list | tuple) else _copied(rows):
        names = names or list(_checked(some[0], 0))
        try:
            if set(map(type, some)) != {dict} or set(map(len, some)) != {len(names)}:
                _check_keys(some, names, first)
            values = {name: list(map(itemgetter(name), some)) for name in names}
        except KeyError:
            _check_keys(some, names, first)
        yield _columns(values, first, forms)
        first += len(some)


def _checked(row: Any, number: int) -> Mapping[str, Any]:
    if not ((type(row) is dict or isinstance(row, Mapping)) and row):
        raise ValueError(f"Row {number} is {brief(row)}, not a dict of columns. For a table, use `from_arrow`.")
    return row


def _check_keys(rows: Sequence[Any], names: list[str], first: int) -> None:
    for number, row in enumerate(rows, first):
        if _checked(row, number).keys() != set(names):
            raise ValueError(f"Row {number} has the keys {listed(row)}, but the first row has {listed(names)}.")


def _sliced(rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Rows that are in memory already, in pieces whose size is judged by a few of them."""
    start = 0
    while start < len(rows):
        sample = range(start, min(start + _PIECE_ROWS, len(rows)), _PIECE_ROWS // 8)
        size = max(_copy(rows[number], number)[1] for number in sample)
        stop = start + min(_PIECE_BYTES // (size + 1) + 1, _PIECE_ROWS)
        yield rows[start:stop]
        start = stop


def _copied(rows: Iterable[Any]) -> Iterator[Sequence[Any]]:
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


def _copy(row: Any, number: int) -> tuple[dict[str, Any], int]:
    """A row of our own, and about how many bytes it takes."""
    row, size = dict(_checked(row, number)), 0
    for name, value in row.items():
        kind = type(value)
        if kind is list:
            row[name], size = value.copy(), size + 32 * len(value)
        elif kind is str or kind is bytes:
            size += len(value)
        elif kind is not int and hasattr(value, "__array__") and not isinstance(value, np.generic):
            row[name] = value = _as_array(value, name, number).copy()
            size += value.nbytes
    return row, size


def _as_array(value: Any, name: str, row: int) -> np.ndarray:
    try:
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError("some values are masked; fill them in")
        return np.asarray(value)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"Column {name!r}, row {row}: NumPy cannot hold this ({error}).") from None


def _columns(values: dict[str, list[Any]], first: int, forms: dict[str, Any]) -> dict[str, pa.Array]:
    """`forms` remembers the width of each column, so that a later piece cannot differ."""
    columns = {name: from_values(found, name, first) for name, found in values.items()}
    for name, array in columns.items():
        sequence, shape, dtype = describe(array.type)
        if (
            dtype is not None
            and array.type != UNTYPED
            and (form := shape if sequence else _SCALAR) != forms.setdefault(name, form)
        ):
            raise ValueError(f"Column {name!r}, row {first}: {width_fault(form, forms[name])}")
    return columns


def from_values(values: list[Any], name: str, first_row: int = 0) -> pa.Array:
    """A column from one Python value, list, array or tensor per row."""
    try:
        kinds = set(map(type, values))
        head = next(chain.from_iterable(values), None) if kinds == {list} else None
        if type(head) in (int, float) and (plain := _from_lists(values, "q" if type(head) is int else "d")):
            return plain
        if hasattr(head, "__array__"):  # lists of arrays or tensors
            kinds = {np.ndarray}
        if any(hasattr(kind, "__array__") for kind in kinds) and kinds.isdisjoint((type(None), str, bytes)):
            arrays = [v if type(v) is np.ndarray else _as_array(v, name, at) for at, v in enumerate(values, first_row)]
            if all(dtype.kind in "biuf" for dtype in {array.dtype for array in arrays}):
                return _from_arrays(arrays, name, first_row)
        array = pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        first = next((type(value) for value in values if value is not None), None)
        row = next((at for at, value in enumerate(values) if value is not None and type(value) is not first), None)
        where = "" if row is None else f", row {first_row + row} ({brief(values[row])})"
        raise ValueError(
            f"Column {name!r}{where}: {error}. Give all rows one type: numbers, arrays of them, or text."
        ) from None
    return conform(whole_array(array), name, first_row)


def _from_lists(lists: list[list[Any]], code: str) -> pa.Array | None:
    """Lists that hold only numbers of one kind. Arrow would go through them twice."""
    flat = FlatArray(code)
    try:
        deque(map(flat.fromlist, lists), maxlen=0)
    except (TypeError, OverflowError):
        return None
    return sequences(np.asarray(flat), starts_of(list(map(len, lists))))


def _from_arrays(arrays: list[np.ndarray], name: str, first_row: int) -> pa.Array:
    # An empty list has no type or width of its own, so it takes those of the others.
    typed = [array for array in arrays if array.shape != (0,)]
    typed = typed or [array for array in arrays if array.dtype != np.float64]
    if not typed:
        return empty_rows(len(arrays))
    forms = [array.shape[1:] if array.ndim else _SCALAR for array in typed]
    if len(set(forms)) > 1 or (len(typed) < len(arrays) and not typed[0].ndim):
        odd = next((a for a, form in zip(typed, forms) if form != forms[0]), None)
        row = next(at for at, a in enumerate(arrays) if (a is odd if odd is not None else a.shape == (0,)))
        fault = width_fault(arrays[row].shape[1:] if arrays[row].ndim else _SCALAR, forms[0])
        raise ValueError(f"Column {name!r}, row {first_row + row}: {fault}")
    dtype = common_dtype({array.dtype for array in typed}, name)
    if not typed[0].ndim:
        return from_numpy(np.array(arrays, dtype))
    return sequences(np.concatenate(typed, dtype=dtype, casting="unsafe"), starts_of([len(a) for a in arrays]))
