"""How features become columns: as the user says, or as the note in the first record of our own files does."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.data.field import Field
from lengthwise.formats.tfrecord.messages import SCHEMA, varint_value

TAG = SCHEMA << 3 | 2
TEXT_TYPES = ("string", "bytes")
_MAGIC = b"lengthwise "  # The format's version, a space and a JSON object follow.
GivenDecoding = DTypeLike | tuple[DTypeLike, int | Sequence[int]]


class Decoding(NamedTuple):
    dtype: str
    shape: tuple[int, ...] | None  # Of a row, with -1 first for a sequence. None stands for frames of any width.
    field: Field = Field()

    @classmethod
    def of(cls, name: str, given: GivenDecoding) -> Decoding:
        """From a dtype, or a dtype and a shape."""
        with suppress(TypeError, ValueError, SyntaxError):  # NumPy parses a name with commas as a literal.
            dtype, shape = given if isinstance(given, tuple | list) else (given, (-1,))
            shape = (shape,) if isinstance(shape, int) else tuple(shape)
            sizes = shape[1:] if shape[:1] == (-1,) else shape
            if (dtype is str or dtype in TEXT_TYPES) and not sizes:
                return cls("string" if dtype is str else str(dtype), shape)
            is_numeric = np.dtype(dtype).kind in "biuf" and np.dtype(dtype).itemsize <= 8
            if is_numeric and all(isinstance(size, int) and 0 < size < 1 << 31 for size in sizes):
                return cls(np.dtype(dtype).str, shape)
        raise ValueError(
            f"decode[{name!r}] must be a dtype and a shape such as ('float32', (-1, 10)), not {brief(given)}"
        )


Schema = dict[str, Decoding]


def encode(schema: Schema) -> bytes:
    entries = {name: [dtype, shape, field.to_json()] for name, (dtype, shape, field) in schema.items()}
    return _MAGIC + b"2 " + json.dumps(entries).encode()


def find(record: np.ndarray) -> Schema | None:
    """The schema in the first record of a file, if we wrote it. Without one, the records read as anyone's would."""
    head = record[:32].tobytes()
    start = head.find(_MAGIC)
    if start < 2 or head[0] != TAG:
        return None
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        _, version, text = record[start : start + varint_value(head[1:start])].tobytes().split(b" ", 2)
        return {name: _decoding(name, version, *entry) for name, entry in json.loads(text).items()}
    return None


def _decoding(name: str, version: bytes, dtype: str, shape: list[int] | None, *saved: Json) -> Decoding:
    field = Field.from_json({"vocab": saved[0], "settings": saved[1]} if version == b"1" else saved[0])
    checked = Decoding.of(name, (dtype, shape or ()))
    return Decoding(checked.dtype, None if shape is None else checked.shape, field)
