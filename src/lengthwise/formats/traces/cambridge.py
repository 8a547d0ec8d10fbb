"""The Cambridge walk traces (Brajdic and Harle, UbiComp 2013): time, sensor, x, y, z, as bytes or as text."""

import numpy as np
import pyarrow as pa

from lengthwise.formats import files
from lengthwise.formats.table.numbers import cells_of, joined
from lengthwise.formats.table.table import Table
from lengthwise.formats.traces.clock import from_numbers
from lengthwise.formats.traces.stream import Stream

_RECORD = np.dtype([("nanos", ">i8"), ("sensor", "u1"), ("values", ">f4", 3)])
_SENSORS = {1: "accelerometer", 2: "gyroscope", 3: "magnetometer"}


def from_bytes(path: str) -> list[Stream]:
    data = b"".join(files.chunks(path, 16 << 20))
    if not data or len(data) % _RECORD.itemsize:
        raise ValueError(
            f"{path}, offset {len(data) - len(data) % _RECORD.itemsize}: it is cut, or is not a Cambridge trace, "
            f"whose records have {_RECORD.itemsize} bytes."
        )
    records = np.frombuffer(data, _RECORD)
    return _streams(path, records["nanos"].astype(np.int64), records["sensor"], records["values"].T.astype(np.float32))


def is_text(table: Table) -> bool:
    if files.suffix(table.path) != ".dat" or table.names or not table.dialect.sample:
        return False
    return all(len(row) == 5 and row[0].isdigit() and row[1] in ("1", "2", "3") for row in table.dialect.sample)


def from_table(table: Table) -> list[Stream]:
    types = {at: pa.float32() if at > 1 else pa.int64() for at in range(5)}
    nanos, sensors, *values = joined(table.path, list(cells_of(table, types))).values()
    return _streams(str(table.path), nanos, sensors, np.array(values, np.float32))


def _streams(path: str, nanos: np.ndarray, sensors: np.ndarray, values: np.ndarray) -> list[Stream]:
    good = (sensors >= 1) & (sensors <= 3) & np.isfinite(nanos) & np.isfinite(values).all(axis=0)
    if not good.all():
        raise ValueError(f"{path}, record {good.argmin()}: its sensor is not 1, 2 or 3, or a value is not finite.")
    streams = []
    for code, sensor in _SENSORS.items():
        if len(rows := np.flatnonzero(sensors == code)):
            names = tuple(f"{sensor}.{axis}" for axis in "xyz")
            streams.append(Stream(path, names, values.take(rows, axis=1), *from_numbers(nanos[rows], "ns")))
    return streams
