"""Encode rows as `Example` or `SequenceExample` records."""

import math

import numpy as np
import pyarrow as pa

from lengthwise.base import limits
from lengthwise.data import arrays
from lengthwise.data.column import Column
from lengthwise.data.merge import RAGGED
from lengthwise.data.rows import Rows
from lengthwise.formats.tfrecord import framing, schema
from lengthwise.formats.tfrecord.messages import BYTES, EXACT, FEATURE_LISTS, FEATURES, FLOATS, INTS, SCHEMA
from lengthwise.formats.tfrecord.protobuf import Messages, field, nested, side_by_side, tag, varints

_TEXT = {pa.large_string(): "string", pa.large_binary(): "bytes", pa.null(): "bytes"}


def decoding_of(name: str, column: Column) -> schema.Decoding:
    kind = column.type
    sequence = pa.types.is_large_list(kind)
    step = kind.value_type if sequence else kind
    if column.is_numeric or step in _TEXT:
        dtype = column.dtype.name if column.is_numeric else _TEXT[step]
        return schema.Decoding(dtype, (-1, *column.shape) if sequence else column.shape, column.stated)
    if sequence and pa.types.is_large_list(step) and (arrays.is_number(step.value_type) or step.value_type in _TEXT):
        return schema.Decoding("bytes", None, column.stated)
    raise ValueError(f"Column {name!r} holds {kind}, which TFRecord has no type for. Leave it out with `columns`.")


def records_of(piece: Rows, as_frames: bool, first: bool) -> np.ndarray:
    """The framed records of some rows. The `first` of a file carries the schema."""
    sections: dict[int, list[Messages]] = {FEATURES: [], FEATURE_LISTS: [], EXACT: []}
    decodings = {name: decoding_of(name, column) for name, column in piece.by_name.items()}
    for name, column in piece.by_name.items():
        width = math.prod(column.shape)
        values, rows, edges, steps = _flatten(arrays.whole_array(column.arrow()), width)
        entry = [tag(1), field(1, name.encode()) + tag(2)]
        if decodings[name].shape is None or RAGGED in column.stated.settings or (as_frames and column.is_sequence):
            data, ends = _features(values, np.arange(0, len(values) + 1, width) if edges is None else edges, [tag(1)])
            sections[FEATURE_LISTS].append(nested((data, ends[steps]), entry))
        else:
            sections[FEATURES].append(_features(values, rows, entry))
        if values.type == pa.float64():  # TFRecord has only float32, so the exact bytes go along
            exact = arrays.binaries(arrays.to_numpy(values), rows * 8, pa.large_binary())
            sections[EXACT].append(_features(exact, np.arange(len(rows)), entry))
    filled = [nested(side_by_side(parts), [tag(number)]) for number, parts in sections.items() if parts]
    data, offsets = side_by_side(filled)
    if first:
        note = np.frombuffer(field(SCHEMA, schema.encode(decodings)), np.uint8)
        data, offsets = np.concatenate([note, data]), np.append(0, offsets[1:] + len(note))
    if np.diff(offsets).max() > limits.RECORD_BYTES:
        raise ValueError(f"A row is over the limit of {limits.RECORD_BYTES >> 20} MiB a record. Export it as windows.")
    out = np.empty(offsets[-1] + len(piece) * (framing.HEADER + framing.FOOTER), np.uint8)
    framing.frame(data, offsets, out)
    return out


def _flatten(array: pa.Array, width: int) -> tuple[pa.Array, np.ndarray, np.ndarray | None, np.ndarray]:
    """All values; where each row starts among them; where each step does, if they differ; each row among the steps."""
    steps, rows = arrays.as_steps(array)
    if pa.types.is_large_list(steps.type):
        values, edges = arrays.steps_of(steps)
        return values, edges[rows], edges, rows
    values = arrays.from_numpy(arrays.to_numpy(steps).ravel()) if pa.types.is_fixed_size_list(steps.type) else steps
    return values, rows * width, None, rows


def _features(values: pa.Array, offsets: np.ndarray, heads: list[bytes]) -> Messages:
    """A Feature for each span of `values`, wrapped in `heads`."""
    if pa.types.is_floating(values.type):
        with np.errstate(over="ignore"):
            floats = arrays.to_numpy(values).astype("<f4", copy=False)
        return nested((floats, offsets * 4), [*heads, tag(FLOATS), tag(1)], skip_empty=True)
    if arrays.is_number(values.type):
        ints = varints(arrays.to_numpy(values).astype(np.int64, copy=False), offsets)
        return nested(ints, [*heads, tag(INTS), tag(1)], skip_empty=True)
    data, ends = nested(arrays.bytes_of(values.cast(pa.large_binary())), [tag(1)])
    return nested((data, ends[offsets]), [*heads, tag(BYTES)])
