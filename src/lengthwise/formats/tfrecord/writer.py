"""Write a dataset, or its windows, as TFRecord files."""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from lengthwise.base.checks import as_list, cores, one_of, whole
from lengthwise.base.threads import on_threads
from lengthwise.batch.base import Frame
from lengthwise.batch.windows import Windows
from lengthwise.data import arrays
from lengthwise.data.dataset import COLUMN_BYTES, Dataset, of_arrays
from lengthwise.data.store.folder import locked, write_synced
from lengthwise.formats.tfrecord.examples import records_of, spec_of
from lengthwise.formats.tfrecord.reader import is_ours
from lengthwise.formats.tfrecord.shards import READY, files_of, shard_name, stage_of

_PIECE_BYTES = 1 << 20
_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}


def write_tfrecord(
    dataset: Dataset,
    path: str | PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    windows: Windows | None = None,
    one_hot: str | Sequence[str] | None = None,
    sequence_example: bool = False,
    compression: str | None = None,
    shards: int | None = None,
    overwrite: bool = False,
) -> list[str]:
    path = Path(path).expanduser()
    compression = compression.upper() if compression else "GZIP" if path.suffix.lower() == ".gz" else None
    one_of("compression", compression, (*_WINDOW_BITS, None))
    names = as_list(columns) or dataset.columns
    for name in names:
        spec_of(name, dataset.column(name))
    source = _Rows(dataset, names, windows, as_list(one_hot))
    count = 1 if shards is None else whole("shards", shards)
    if not source.count:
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
                pieces = source.pieces(source.count * number // count, source.count * (number + 1) // count)
                _write(stage / name, pieces, sequence_example, compression)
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


def _write(path: Path, pieces: Iterator[Dataset], as_frames: bool, compression: str | None) -> None:
    encoded = on_threads(lambda task: records_of(task[1], as_frames, not task[0]), enumerate(pieces), cores())
    with closing(encoded):
        write_synced(path, _packed(encoded, compression) if compression else encoded)


def _packed(parts: Iterator[np.ndarray], compression: str) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=_WINDOW_BITS[compression])
    yield from (packer.compress(part.data) for part in parts)
    yield packer.flush()


class _Rows:
    """What is written: the rows, or their windows with the other columns of each one's row."""

    def __init__(self, dataset: Dataset, names: list[str], windows: Windows | None, one_hot: list[str]) -> None:
        self._dataset = Dataset({name: dataset.column(name) for name in dict.fromkeys(names + one_hot)})
        self._windows, self._one_hot = windows, {name: len(dataset.vocab(name)) for name in one_hot}
        self._filler = None if windows is None else replace(windows, random_offset=False).bind(dataset)
        self.count = len(dataset) if self._filler is None else self._filler.items.count

    def pieces(self, start: int, stop: int) -> Iterator[Dataset]:
        if self._filler is None:
            size = max(_PIECE_BYTES, COLUMN_BYTES * len(self._dataset.columns))
            whole_set = (start, stop) == (0, self.count)
            rows = self._dataset if whole_set else self._dataset.select(slice(start, stop))
            return map(self._with_one_hot, rows.pieces(size) if stop > start else ())
        size = _PIECE_BYTES // (self._filler.items.lengths * self._filler.columns[0].step_bytes) + 1
        return (self._with_one_hot(self._cut(np.arange(at, min(at + size, stop)))) for at in range(start, stop, size))

    def _cut(self, items: np.ndarray) -> Dataset:
        assert self._filler is not None
        batch = self._filler.fill(items, Frame(), None)
        others = Dataset({name: column for name, column in self._dataset.by_name.items() if name not in batch})
        others = others.select(self._filler.rows_of(items)).piece(0, len(items)) if others.columns else others
        cut = {
            name: (
                arrays.sequences(values.reshape(-1, *values.shape[2:]), np.arange(len(items) + 1) * values.shape[1])
                if values.ndim > 1
                else arrays.from_numpy(values)
            )
            for name, values in batch.items()
        }
        return of_arrays(cut | others.by_name)

    def _with_one_hot(self, piece: Dataset) -> Dataset:
        columns: dict[str, object] = dict(piece.by_name)
        for name, classes in self._one_hot.items():
            column = piece.column(name)
            if column.is_sequence:
                raise ValueError(f"one_hot takes a column of labels, and {name!r} holds sequences.")
            if not column.shape:
                ids = arrays.to_numpy(arrays.whole_array(column.data))
                columns[name] = (
                    arrays.from_numpy((ids[:, None] == np.arange(classes)).astype(np.float32)),
                    column.vocab,
                )
        return of_arrays(columns)
