"""The `.ts` files of the UEA and UCR archives: a header, then one labelled series a line."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import brief
from lengthwise.data import arrays
from lengthwise.formats.lines import line_blocks, numbered_lines

_BLOCK_CHARS = 1 << 18  # The first block is read twice, since it settles the channels.
_LAST_VALUE = {"label": "classlabel", "target": "targetlabel"}  # What ends each line, by the tag that says so.


def header_of(path: str, encoding: str) -> dict[str, list[str]]:
    """The words after each tag; the tags are in lower case."""
    header: dict[str, list[str]] = {}
    for where, line in numbered_lines(path, encoding):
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


def series_of(
    path: str, encoding: str, left_out: Counter[str]
) -> Iterator[tuple[np.ndarray, dict[str, str | float], str]]:
    """The (channels, T) values of each line, its label or target, and where it stands."""
    header = header_of(path, encoding)
    if is_set(header, "timestamps"):
        raise ValueError(f"{path}: .ts files with time stamps are not read. Save the series as tables with a clock.")
    field = next((name for name, tag in _LAST_VALUE.items() if is_set(header, tag)), None)
    for block in line_blocks(path, encoding, _BLOCK_CHARS):
        found = enumerate(block.data.translate(None, b" \t").replace(b"?", b"nan").split(b"\n"))
        lines = [(block.where(at), line) for at, line in found if line and line[0] not in b"#%@"]
        parts = [line.rpartition(b":")[::2] if field else (line, b"") for _, line in lines]
        values, start = _numbers([body for body, _ in parts], [where for where, _ in lines]), 0
        for (where, _), (body, last) in zip(lines, parts):
            sizes = [channel.count(b",") + 1 for channel in body.split(b":")]
            if len(set(sizes)) != 1:
                raise ValueError(f"{where}: it has channels of different lengths.")
            series = values[start : start + sum(sizes)].reshape(len(sizes), -1)
            start += series.size
            value = _numbers([last], [where])[0] if field == "target" else last.decode()
            fields: dict[str, str | float] = {field: value} if field else {}
            yield bridged(series, where, left_out), fields, where


def _numbers(texts: list[bytes], places: list[str]) -> np.ndarray:
    """All values of some lines, in one call."""
    data = b",".join([b"", *texts, b""]).replace(b":", b",")
    commas = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(","))
    cells = arrays.binaries(data.replace(b",", b""), commas - np.arange(len(commas)), pa.large_string())
    try:
        return arrays.to_numpy(cells.cast(pa.float32()))
    except pa.ArrowInvalid as error:
        if len(texts) > 1:  # Try them one by one, to learn which it is.
            for text, where in zip(texts, places):
                _numbers([text], [where])
        raise ValueError(f"{places[0]}: {error}. Fix or remove the line.") from None


def bridged(values: np.ndarray, where: str, left_out: Counter[str]) -> np.ndarray:
    """Missing values inside a series are interpolated; those at its end are the archive's padding."""
    known = np.isfinite(values)
    if known.all() and known.size:
        return values
    if np.isinf(values).any():
        raise ValueError(f"{where}: a value is not finite. Fix or remove the line.")
    if not known.size or not known.any(axis=1).all():
        raise ValueError(f"{where}: a channel has no values. Remove the line.")
    end = np.flatnonzero(known.any(axis=0))[-1] + 1
    left_out["missing values, bridged"] += int((~known[:, :end]).sum())
    return np.array(
        [np.interp(np.arange(end), np.flatnonzero(ok), each[ok]) for each, ok in zip(values, known)], np.float32
    )
