"""Bring any Arrow array to a column type, and refuse sequences with gaps or uneven steps."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.data import arrays
from lengthwise.data.arrays import first_true, is_list, is_number, to_numpy


def conform(array: pa.Array, name: str, first_row: int = 0) -> pa.Array:
    """Any Arrow array as a column type: 64-bit offsets outside, fixed-size lists inside."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return conform(array.storage, name, first_row)
    if pa.types.is_dictionary(kind):
        return conform(array.dictionary_decode(), name, first_row)
    if pa.types.is_string(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary())
    if not is_list(kind):
        return array
    leaf = kind
    while is_list(leaf):
        leaf = leaf.value_type
    if not (is_number(leaf) or pa.types.is_null(leaf)):
        inner = kind.value_type
        return array.cast(pa.large_list(conform(pa.nulls(0, inner), name).type if inner == leaf else inner))
    if array.null_count:
        row = first_row + first_true(array.is_null())
        raise ValueError(f"Column {name!r}, row {row}: the sequence is missing. Give an empty one instead.")
    levels = []  # the offsets at each depth
    steps = array
    while is_list(steps.type):
        levels.append(arrays.starts_of(to_numpy(pc.list_value_length(steps))))
        steps = steps.flatten()
        fault = _uneven(steps)
        if fault:
            at, cause = fault
            for offsets in reversed(levels):
                at = arrays.row_at(offsets, at)
            raise ValueError(f"Column {name!r}, row {first_row + at}: {cause}")
    shape = [int(offsets[1]) if len(offsets) > 1 else 0 for offsets in levels[1:]]
    if not len(steps) and (0 in shape or pa.types.is_null(leaf)):  # only empty rows, which say nothing of the width
        return arrays.empty_rows(len(array)) if arrays.describe(kind).dtype is None else array
    values = to_numpy(steps).reshape(levels[0][-1], *shape)
    if pa.types.is_fixed_size_list(kind):
        return arrays.from_numpy(values.reshape(len(array), kind.list_size, *shape))
    return arrays.sequences(values, levels[0])


def _uneven(steps: pa.Array) -> tuple[int, str] | None:
    """The first step that is missing or has another width than the first one, and which of the two."""
    if steps.null_count:
        return first_true(steps.is_null()), "a value inside the sequence is missing. Fill it in."
    if is_list(steps.type):
        widths = to_numpy(pc.list_value_length(steps))
        odd = np.flatnonzero(widths != widths[:1])
        if len(odd):
            return int(odd[0]), arrays.width_fault(widths[odd[0]], widths[0])
    return None
