"""Write a dataset, or its windows, as TFRecord files."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import cores, one_of, whole
from lengthwise.base.threads import on_threads
from lengthwise.data import arrays
from lengthwise.data.column import Column, Values
from lengthwise.data.dataset import Cutter, Dataset
from lengthwise.data.rows import COLUMN_BYTES, Rows
from lengthwise.data.store.folder import locked, write_synced
from lengthwise.formats.tfrecord.examples import decoding_of, records_of
from lengthwise.formats.tfrecord.reader import is_ours
from lengthwise.formats.tfrecord.shards import READY, files_of, shard_name, stage_of

_PIECE_BYTES = 1 << 20
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}


def chosen(dataset: Dataset, columns: list[str], windows: Cutter | None, one_hot: list[str]) -> Dataset:
    """What is written: the rows, or their windows with the other columns of each one's row."""
    names = columns or dataset.columns
    changed = {name: _one_hot(dataset, name) for name in one_hot}
    dataset = Dataset(dataset.by_name | changed)
    if windows is not None:
        dataset = windows.as_rows(dataset, names + one_hot)
    else:
        dataset = Dataset({name: dataset.column(name) for name in names + one_hot})
    for name, column in dataset.by_name.items():
        decoding_of(name, column)
    return dataset


class _OneHot(Column):
    def __init__(self, labels: Column, classes: int) -> None:
        super().__init__(pa.list_(pa.float32(), classes), labels.stated)
        self.lengths, self._labels = labels.lengths, labels

    def fetch(self, rows: np.ndarray) -> Values:
        return self.hold(rows, arrays.to_numpy(self._labels.take(rows))[:, None] == np.arange(self.shape[0]))


def _one_hot(dataset: Dataset, name: str) -> Column:
    column, classes = dataset.column(name), len(dataset.vocab(name))
    if column.is_sequence:
        raise ValueError(f"one_hot takes a column of labels, and {name!r} holds sequences.")
    return column if column.shape else _OneHot(column, classes)


def write(
    dataset: Dataset, path: PathLike, as_frames: bool, compression: str | None, shards: int | None, overwrite: bool
) -> list[str]:
    path = Path(path).expanduser()
    if compression or path.suffix.lower() == ".gz":
        compression = (compression or "GZIP").upper()
    one_of("compression", compression or None, (*_WINDOW_BITS, None))
    count = 1 if shards is None else whole("shards", shards)
    if not len(dataset):
        raise ValueError("There are no rows to write.")
    names = [path.name] if shards is None else [shard_name(path, number, count) for number in range(count)]
    for each in files_of(path):
        if each.is_dir() or not (overwrite or is_ours(each)):
            raise FileExistsError(
                f"{each} exists, and is no export of ours. To replace it, pass overwrite=True (--overwrite)."
            )
    stage = stage_of(path)
    with locked(stage, wait=False):
        try:
            _publish(path)  # what a killed writer had ready
            for each in files_of(stage / path.name):
                each.unlink()
            for number, name in enumerate(names):
                part = slice(len(dataset) * number // count, len(dataset) * (number + 1) // count)
                _write(stage / name, dataset.select(part) if count > 1 else dataset, as_frames, compression)
            (stage / READY).touch()
            for each in set(files_of(path)) - {path.with_name(name) for name in names}:
                each.unlink()
            _publish(path)
        finally:
            if not (stage / READY).exists():
                shutil.rmtree(stage, ignore_errors=True)
    return [str(path.with_name(name)) for name in names]


def _publish(path: Path) -> None:
    stage = stage_of(path)
    if (stage / READY).exists():
        for each in files_of(stage / path.name):
            each.replace(path.with_name(each.name))
        (stage / READY).unlink()


def _write(path: Path, rows: Rows, as_frames: bool, compression: str | None) -> None:
    pieces = rows.pieces(max(_PIECE_BYTES, COLUMN_BYTES * len(rows.columns))) if len(rows) else []
    encoded = on_threads(lambda task: records_of(task[1], as_frames, not task[0]), enumerate(pieces), cores())
    with closing(encoded):
        write_synced(path, _packed(encoded, compression) if compression else (part.data for part in encoded))


def _packed(parts: Iterator[np.ndarray], compression: str) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=_WINDOW_BITS[compression])
    yield from (packer.compress(part.data) for part in parts)
    yield packer.flush()
