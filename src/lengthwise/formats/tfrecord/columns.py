"""Turn the features of a block of records into columns."""

import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.field import Field
from lengthwise.data.merge import RAGGED
from lengthwise.formats.tfrecord import messages
from lengthwise.formats.tfrecord.schema import TEXT_TYPES, Decoding, Schema
from lengthwise.formats.tfrecord.source import Records

MAX_FEATURES = 4096
_KINDS = {messages.BYTES: "bytes", messages.FLOATS: "floats", messages.INTS: "ints"}


class Malformed(Exception):
    """Carries a mask of the records that are not what they should be."""


class _Feature(NamedTuple):
    values: pa.Array
    offsets: np.ndarray  # of each record among the values
    frames: tuple[np.ndarray, np.ndarray] | None  # in a feature list: each frame's values, each record's frames


def columns_of(block: Records, schema: Schema, ours: bool, only: list[str]) -> dict[str, ArrowColumn]:
    found = _find_features(block, ours)
    columns = {}
    for (section, name), spans in sorted(found.items(), key=lambda item: item[0][::-1]):
        if section == messages.FEATURE_LISTS and (messages.FEATURES, name) in found:
            name += "_frames"
        if (only and name not in only) or (section != messages.EXACT and (messages.EXACT, name) in found):
            continue
        feature = _read(block, name, spans, section == messages.FEATURE_LISTS)
        told = schema.get(name)
        if told is None or told.shape is None:
            columns[name] = ArrowColumn(_as_found(feature), Field(settings={RAGGED: True} if feature.frames else {}))
        else:
            columns[name] = ArrowColumn(_as_told(block, name, feature, told, ours), told.field)
    return {name: columns[name] for name in schema if ours and name in columns} | columns


def _find_features(block: Records, ours: bool) -> dict[tuple[int, str], np.ndarray]:
    """The span of each feature in each record."""
    room, count = 8, -1
    while count < 0:
        if room > MAX_FEATURES:
            raise ValueError(f"{block.where(0)}: the records from here have over {MAX_FEATURES} features, the limit.")
        keys, values = np.empty((room, 3), np.int64), np.zeros((room, len(block.spans), 2), np.int32)
        good = np.ones(len(block.spans), bool)
        count = messages.scan(block.data, block.spans, ours, keys, values, good)
        room *= 8
    if not good.all():
        raise Malformed(~good)
    names = [block.data[start:stop].tobytes().decode(errors="backslashreplace") for _, start, stop in keys[:count]]
    for name, (_, start, stop) in zip(names, keys):
        key = block.data[start:stop].tobytes()
        if not ours and (not name.isprintable() or name.encode() != key):  # It is a message that only parses alike.
            raise Malformed(np.array([key in block.data[first:last].tobytes() for first, last in block.spans]))
    return dict(zip(zip(keys[:count, 0].tolist(), names), values))


def _read(block: Records, name: str, spans: np.ndarray, is_list: bool) -> _Feature:
    records = len(spans)
    per_record = np.ones(records, np.int64)
    if is_list:
        messages.frames_of(block.data, spans, per_record, spans[:0])
        if per_record.min() < 0:
            raise Malformed(per_record < 0)
        spans, lists = np.empty((per_record.sum(), 2), np.int32), spans
        messages.frames_of(block.data, lists, per_record, spans)
    room = int(spans[:, 1].sum() - spans[:, 0].sum())
    kinds, counts = np.empty(len(spans), np.int8), np.empty(len(spans), np.int64)
    numbers, raw = np.empty(room, np.int64), np.empty(room, np.uint8)  # pages that are not written cost nothing
    used, filled = messages.read_features(block.data, spans, kinds, counts, numbers, raw)
    if kinds.min(initial=0) < 0:
        raise Malformed(np.bincount(np.repeat(np.arange(records), per_record), kinds < 0, records) > 0)
    holding = kinds[counts > 0]
    kind = int(holding[0] if len(holding) else kinds.max(initial=0))
    if (holding != kind).any():
        odd = int(((kinds != kind) & (counts > 0)).argmax())
        raise ValueError(
            f"{block.where(np.repeat(np.arange(records), per_record)[odd])}: {name!r} holds {_KINDS[kinds[odd]]}, "
            f"and {_KINDS[kind]} in earlier records. Leave it out with `columns`."
        )
    raw = raw[:filled] if 2 * filled > room else raw[:filled].copy()
    if kind == messages.BYTES:
        values = arrays.binaries(raw, np.append(0, numbers[:used]), pa.large_binary())
    elif kind:
        values = arrays.from_numpy(raw.view("<f4") if kind == messages.FLOATS else numbers[:used].copy())
    else:
        values = pa.nulls(0)
    offsets = arrays.starts_of(counts)
    if not is_list:
        return _Feature(values, offsets, None)
    frames = arrays.starts_of(per_record)
    return _Feature(values, offsets[frames], (offsets, frames))


def _as_found(feature: _Feature) -> pa.Array:
    """One value in every record is a scalar, and anything else a sequence. Frames of one width are its steps."""
    values, offsets, frames = feature
    if frames is None:
        return values if (np.diff(offsets) == 1).all() else arrays.sequences(values, offsets)
    widths = np.diff(frames[0])
    if not len(widths) or (widths == 1).all():
        return arrays.sequences(values, frames[1])
    if widths[0] and (widths == widths[0]).all() and arrays.is_number(values.type):
        return arrays.sequences(arrays.to_numpy(values).reshape(-1, widths[0]), frames[1])
    return arrays.sequences(arrays.sequences(values, frames[0]), frames[1])


def _serialized_by(value: bytes) -> str | None:
    if value.startswith(b"\x93NUMPY"):
        return "np.save"
    if (head := re.match(rb"(?s)\x08[\x01-\x17]\x12(.)", value)) and (start := 5 + head[1][0]) < len(value):
        size = re.match(rb"(?s)[\x80-\xff]{0,4}.", value[start : start + 5])[0]  # type: ignore[index]
        if start + len(size) + messages.varint_value(size) == len(value):
            return "tf.io.serialize_tensor"
    return None


def _as_told(block: Records, name: str, feature: _Feature, told: Decoding, ours: bool) -> pa.Array:
    assert told.shape is not None
    values, offsets, _ = feature
    sequence = told.shape[:1] == (-1,)
    shape, unit = told.shape[sequence:], 1
    if is_raw := told.dtype not in TEXT_TYPES and values.type == pa.large_binary():
        flat, ends = arrays.bytes_of(values)
        if len(values) and (maker := _serialized_by(flat[: ends[1]].tobytes())):
            raise ValueError(
                f"{block.where(0)}: {name!r} was written by {maker}, so its bytes start with a header. Leave it out "
                "of `decode`, and parse it in `map`."
            )
        offsets, unit = ends[offsets], np.dtype(told.dtype).itemsize
    size, counts = min(math.prod(shape) * unit, 1 << 62), np.diff(offsets)
    may_be_missing = ours and not told.shape
    wrong = counts % size if sequence else (counts != size) & ((counts > 0) | (not may_be_missing))
    if wrong.any():
        record = np.flatnonzero(wrong)[0]
        raise ValueError(
            f"{block.where(record)}: {name!r} has {counts[record]} {'bytes' if is_raw else 'values'}, which do not "
            f"make the shape {told.shape} of {told.dtype}. Check `decode`."
        )
    try:
        if told.dtype in TEXT_TYPES:
            steps = values.cast(pa.large_string() if told.dtype == "string" else pa.large_binary())
        elif is_raw:
            steps = arrays.from_numpy(np.require(flat.view(told.dtype), requirements="A").reshape(-1, *shape))
        else:
            kind = pa.from_numpy_dtype(np.dtype(told.dtype).newbyteorder("="))
            cast = values.view(kind) if (values.type, kind) == (pa.int64(), pa.uint64()) else values.cast(kind)
            steps = arrays.from_numpy(arrays.to_numpy(cast).reshape(-1, *shape))
    except pa.ArrowException as error:
        raise ValueError(f"{block.where(0)} or a later record: {name!r} is not {told.dtype} ({error}).") from None
    if sequence:
        return arrays.sequences(steps, offsets // size)
    return steps if counts.all() else steps.take(arrays.from_numpy(offsets[:-1] // size, counts > 0))
