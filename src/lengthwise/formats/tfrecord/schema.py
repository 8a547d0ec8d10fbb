"""The note in the first record of our own files that keeps the types, shapes and vocabularies of the columns."""

import json
from typing import Any, NamedTuple

import numpy as np

from lengthwise.base.checks import brief
from lengthwise.data.vocab import Vocab
from lengthwise.formats.tfrecord.messages import SCHEMA, varint_value

TAG = SCHEMA << 3 | 2
MAGIC = b"lengthwise 1 "
TEXT_TYPES = ("string", "bytes")


class Spec(NamedTuple):
    """How the values of a feature become a column."""

    dtype: str
    shape: tuple[int, ...] | None  # of a row, with -1 first for a sequence; None for frames of any width
    vocab: Vocab | None = None
    settings: dict[str, Any] | None = None

    @classmethod
    def of(cls, name: str, given: Any) -> "Spec":
        """From a dtype, or a dtype and a shape."""
        try:
            dtype, shape = given if isinstance(given, tuple | list) else (given, (-1,))
            shape = (shape,) if isinstance(shape, int) else tuple(shape)
            dtype = dtype if dtype in TEXT_TYPES else "string" if dtype is str else np.dtype(dtype)
            numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8
            sizes = shape[1:] if shape[:1] == (-1,) else shape
            if all(isinstance(size, int) and 0 < size < 1 << 31 for size in sizes) and (
                numeric or (isinstance(dtype, str) and not sizes)
            ):
                return cls(dtype if isinstance(dtype, str) else dtype.str, shape)
        except (TypeError, ValueError):
            pass
        raise ValueError(
            f"decode[{name!r}] must be a dtype and a shape such as ('float32', (-1, 10)), not {brief(given)}"
        )


def encode(specs: dict[str, Spec]) -> bytes:
    return (
        MAGIC
        + json.dumps(
            {name: [*spec[:2], spec.vocab and spec.vocab.to_json(), spec.settings] for name, spec in specs.items()}
        ).encode()
    )


def find(record: np.ndarray) -> dict[str, Spec] | None:
    """The specs in the first record of a file, if we wrote it."""
    head = record[:32].tobytes()
    start = head.find(MAGIC)
    if start < 2 or head[0] != TAG:
        return None
    size = varint_value(head[1:start])
    try:
        specs = {}
        for name, (dtype, shape, vocab, settings) in json.loads(
            record[start + len(MAGIC) : start + size].tobytes()
        ).items():
            spec = Spec.of(name, (dtype, shape or ()))._replace(
                vocab=vocab and Vocab.from_json(vocab), settings=dict(settings)
            )
            specs[name] = spec._replace(shape=None) if shape is None else spec
        return specs
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None  # the records still read as anyone's would
