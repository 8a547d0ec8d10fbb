"""The `.ts` files of the UEA and UCR archives: a header, then one labelled series a line."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief
from lengthwise.dataset import arrays
from lengthwise.read import files


def header_of(path: str, encoding: str) -> dict[str, list[str]]:
    """The words after each tag; the tags are in lower case."""
    header: dict[str, list[str]] = {}
    for where, line in files.numbered_lines(path, encoding):
        tag, *words = line.split()
        if tag.lower() == "@data":
            return header
        if tag.startswith("@"):
            header[tag[1:].lower()] = words
        elif not line.startswith(("#", "%")):
            raise ValueError(f"{where}: {brief(line, 40)} stands before @data, and is no tag or comment.")
    raise ValueError(f"{path} has no @data line, so it is not a UEA .ts file.")


def is_set(header: dict[str, list[str]], tag: str) -> bool:
    return "".join(header.get(tag, [])[:1]).lower() == "true"


def series_of(path: str, encoding: str, left_out: Counter[str]) -> Iterator[tuple[np.ndarray, dict[str, object], str]]:
    """The (channels, T) values of each line, its label or target, and where it stands."""
    header = header_of(path, encoding)
    if is_set(header, "timestamps"):
        raise ValueError(f"{path}: .ts files with time stamps are not read. Save the series as tables with a clock.")
    field = "label" if is_set(header, "classlabel") else "target" if is_set(header, "targetlabel") else None
    for where, line in files.numbered_lines(path, encoding):
        if line.startswith(("#", "%", "@")):
            continue
        channels = line.replace("?", "nan").replace(" ", "").split(":")
        try:
            last = channels.pop() if field else ""
            fields: dict[str, object] = {field: float(last) if field == "target" else last} if field else {}
            cells = pc.split_pattern(arrays.strings(channels), ",")
            values = arrays.to_numpy(cells.values.cast(pa.float32()))
        except ValueError as error:
            raise ValueError(f"{where}: {error}. Fix or remove the line.") from None
        if len({channel.count(",") for channel in channels}) != 1:
            raise ValueError(f"{where}: it has no channels, or channels of different lengths.")
        yield _bridged(values.reshape(len(channels), -1), where, left_out), fields, where


def _bridged(values: np.ndarray, where: str, left_out: Counter[str]) -> np.ndarray:
    """Missing values inside a series are interpolated; those at its end are the archive's padding."""
    known = np.isfinite(values)
    if known.all():
        return values
    if not known.any(axis=1).all():
        raise ValueError(f"{where}: a channel has no values. Remove the line.")
    end = np.flatnonzero(known.any(axis=0))[-1] + 1
    left_out["missing values, bridged"] += int((~known[:, :end]).sum())
    return np.array(
        [np.interp(np.arange(end), np.flatnonzero(ok), each[ok]) for each, ok in zip(values, known)], np.float32
    )
