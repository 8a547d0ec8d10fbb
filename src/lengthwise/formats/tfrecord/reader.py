"""Read TFRecord files into one column per feature."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa

from lengthwise.base.aliases import Names, PathLike
from lengthwise.base.checks import as_list, listed, one_of
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.dataset import Dataset
from lengthwise.data.rows import Rows
from lengthwise.formats import files
from lengthwise.formats.engines import Engine
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.runner import Run, run
from lengthwise.formats.tfrecord import framing, schema
from lengthwise.formats.tfrecord.columns import Malformed, columns_of
from lengthwise.formats.tfrecord.shards import base_of, whole_set
from lengthwise.formats.tfrecord.source import Records, blocks_of

_BlockOrFault = tuple[Records, schema.Schema | None] | ValueError


def read_tfrecord(
    path: files.Paths,
    decode: Mapping[str, schema.GivenDecoding] | None = None,
    *,
    columns: Names | None = None,
    raw: bool = False,
    on_error: OnError = "raise",
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """Read `Example` or `SequenceExample` records, plain, GZIP or ZLIB, with both CRCs checked.

    A feature with one value in every record is a scalar column; any other is a sequence, empty where it is
    missing. `decode={"x": ("float32", (-1, 10))}` reads raw bytes, or a flat list, as arrays. `raw` gives
    the records themselves, in the column `record`. `columns` names the features to keep. `on_error="skip"` passes
    over bad records, and lists them. See `read_with` for the other options.
    """
    decodings = {name: schema.Decoding.of(name, given) for name, given in (decode or {}).items()}
    paths = _files(path)

    def check(found: list[str]) -> None:
        if absent := [name for name in (*decodings, *as_list(columns)) if name not in found]:
            raise ValueError(f"{files.named(paths)} has no feature {listed(absent)}. It has {listed(found)}.")

    one_of("on_error", on_error, get_args(OnError))
    read = _Parse(decodings, as_list(columns), raw, on_error)
    options = Run(out, overwrite, shard_bytes, engine, workers, progress)
    return run(read, _tasks(paths), files.named(paths), options, check=check)


def _schema_at(block: Records, record: int) -> schema.Schema | None:
    return schema.find(block.data[block.spans[record, 0] : block.spans[record, 1]])


def is_ours(path: Path) -> bool:
    with suppress(ValueError):
        first = next(blocks_of(path, 1 << 16), None)
        return first is None or _schema_at(first, 0) is not None
    return False


def _files(paths: files.Paths) -> list[Path]:
    """With the shards of each name that is not itself a file. In a folder, our own sets must be whole."""
    names = files.as_paths(paths)
    for folder in filter(Path.is_dir, names):
        for base, shard in {base_of(each): each for each in files.files_in(folder)}.items():
            if base != shard and is_ours(shard):
                whole_set(base)
    sets = [[path] if path.exists() else whole_set(path) or [path] for path in names]
    return files.files_in([each for shards in sets for each in shards])


def _tasks(paths: list[Path]) -> Iterator[_BlockOrFault]:
    for path in paths:
        decodings = None
        try:
            for block in blocks_of(path):
                # Files that were joined end to end have a schema at the start of each.
                marked = np.flatnonzero(block.data[block.spans[:, 0]] == schema.TAG).tolist()
                starts = {record: found for record in marked if (found := _schema_at(block, record))}
                for start, stop in pairwise(sorted({0, *starts, len(block.spans)})):
                    decodings = starts.get(start, decodings)
                    yield block._replace(spans=block.spans[start:stop]), decodings
        except ValueError as error:
            yield error  # in its turn, so that the first fault in the file is the one reported


@dataclass(frozen=True)
class _Parse:
    decodings: schema.Schema
    only: list[str]
    raw: bool
    on_error: OnError

    def __call__(self, task: _BlockOrFault) -> Rows:
        if isinstance(task, ValueError):
            faults = Faults(self.on_error, "ends of files")
            faults.add(task)
            return Rows({}, faults)
        (block, own), faults = task, Faults(self.on_error, "records")
        bad, cause = ~framing.intact(block.data, block.spans), "the record's CRC is wrong, so it is damaged."
        while True:
            for record in np.flatnonzero(bad).tolist():
                faults.add(f"{block.where(record)}: {cause}")
            block = block._replace(spans=block.spans[~bad]) if bad.any() else block
            try:
                return Rows(self._columns(block, own), faults)
            except Malformed as found:
                bad = found.args[0]
                cause = "the record is not an Example or a SequenceExample. raw=True gives its bytes."

    def _columns(self, block: Records, own: schema.Schema | None) -> dict[str, ArrowColumn]:
        if not len(block.spans):
            return {}
        if self.raw:  # every other string lies between two records
            both = arrays.binaries(block.data, block.spans.ravel(), pa.large_binary())
            return {"record": ArrowColumn(both.take(arrays.from_numpy(np.arange(0, len(both), 2))))}
        return columns_of(block, (own or {}) | self.decodings, own is not None, self.only)
