"""Carry vocabularies and settings over to the columns that `map` makes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lengthwise.base.threads import in_turn
from lengthwise.data import arrays
from lengthwise.data.column import Column


class _Id(int):
    """Equal numbers are often one object. Each of these is its own, so it can be told where it came from."""


def results(function: Callable[..., Any], rows: Iterator[dict[str, Any]], origins: dict[str, str]) -> Iterator[Any]:
    """`function` of each row. `origins` learns from the first which keys are old columns, or slices of them."""
    for row in rows:
        row = {k: _Id(v) if type(v) is int else v.copy() if isinstance(v, np.ndarray) else v for k, v in row.items()}
        given = {id(value): (name, value) for name, value in row.items() if isinstance(value, _Id | np.ndarray)}
        result = function(row)
        for key, value in result.items() if isinstance(result, Mapping) else ():
            if found := given.get(id(value)) or given.get(id(getattr(value, "base", None))):
                origins[key] = found[0]
        yield result
        break
    yield from in_turn(function, rows)


def inheriting(old: Column, new: Column, name: str) -> Column:
    """A mapped column, with the vocabulary and settings of the one that it came from, where they still apply."""
    blank = new.data.type == arrays.UNTYPED
    kinds = {(each.is_sequence, each.shape, each.dtype.kind in "iu") for each in (old, new)}
    if not blank and len(kinds) > 1:
        return new
    if old.vocab is not None and not blank and not old.shape:
        for id in pc.min_max(pc.list_flatten(new.data) if new.is_sequence else new.data).as_py().values():
            if id is not None and not 0 <= id < len(old.vocab):
                raise ValueError(
                    f"`map` put the id {id} in column {name!r}, whose vocabulary has {len(old.vocab)} ids. "
                    "Return such values as a new array, under a new name."
                )
    return Column(new.data, old.vocab, old.settings)
