"""Check what users pass, in the same words everywhere."""

import importlib
import operator
import os
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np


def whole(name: str, value: object, least: int = 1) -> int:
    """`value` as an int of at least `least`. A float such as 4e6 will do."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    with suppress(TypeError):
        if not isinstance(value, bool) and (number := operator.index(value)) >= least:  # type: ignore[arg-type]
            return number
    raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {listed(choices)}, got {value!r}")


def listed(values: Iterable[object], most: int = 20) -> str:
    """Values for a message, quoted, so that control characters in them stay text."""
    shown = [brief(value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return (", ".join(shown[:most]) or "none") + rest


def brief(value: object, most: int = 80) -> str:
    text = repr(value)
    return text if len(text) <= most else text[:most] + "..."


def as_list(value: object) -> list[Any]:
    """One value, several, or None, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def optional(module: str, extra: str | None = None) -> ModuleType:
    """Import a library that is not a dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        how = f"lengthwise with its `{extra}` extra" if extra else "it"
        raise ImportError(f"This needs {error.name}, which is not installed. Install {how}.") from None


def checksum(*arrays: np.ndarray | int | None) -> str:
    total = 0
    for array in arrays:
        if isinstance(array, np.ndarray):
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return f"{total:08x}"


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
