"""Bring the lines of each group together, however they are interleaved, in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays

_RUN_BYTES = 16 << 20
_BATCH_LINES = 4096  # A run on disk is read in batches of so many lines.


def by_group(table: pa.Table) -> pa.Table:
    """Sorted, stably, by its first column, which holds the numbers of groups."""
    groups = arrays.to_numpy(arrays.whole_array(table.column(0)))
    if (groups[1:] >= groups[:-1]).all():
        return table.combine_chunks()
    low = groups.min()
    narrow = (groups - low).astype(np.min_scalar_type(groups.max() - low))  # NumPy sorts 16 bits in linear time.
    return table.take(arrays.from_numpy(np.argsort(narrow, kind="stable")))


class Sorter:
    """Lines are sorted in runs, which wait in `folder` if there is one. Each range of groups is then read from all."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = self._bytes = 0
        self._runs: list[tuple[pa.Table | Path, np.ndarray]] = []  # Each with the first group of each of its batches.
        self._sizes = np.zeros(0, np.int64)  # The lines of each group.

    def add(self, table: pa.Table) -> None:
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes >= _RUN_BYTES:
            self._end_run()

    def _end_run(self) -> None:
        run = by_group(pa.concat_tables(self._waiting, promote_options="permissive"))
        self._bytes += self._waiting_bytes
        self._waiting, self._waiting_bytes = [], 0
        groups = arrays.to_numpy(arrays.whole_array(run.column(0)))
        sizes = np.bincount(groups, minlength=len(self._sizes))
        sizes[: len(self._sizes)] += self._sizes
        self._sizes = sizes
        if self._folder is not None:
            path = self._folder / f"{len(self._runs)}.arrow"
            with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, run.schema) as writer:
                writer.write_table(run, _BATCH_LINES)
        self._runs.append((run if self._folder is None else path, groups[::_BATCH_LINES].copy()))

    def ranges(self) -> Iterator[pa.Table]:
        """The lines of some groups at a time, in the order in which they came within each group. See `by_group`."""
        if self._waiting:
            self._end_run()
        lines = int(self._sizes.sum())
        for part in arrays.spans_of(self._sizes, len(self._sizes), _RUN_BYTES * lines // max(self._bytes, 1)):
            found = [_lines_of(run, firsts, part) for run, firsts in self._runs]
            yield pa.concat_tables(found, promote_options="permissive")


def _lines_of(run: pa.Table | Path, firsts: np.ndarray, groups: slice) -> pa.Table:
    if isinstance(run, Path):
        start, stop = firsts.searchsorted([groups.start, groups.stop])
        with pa.OSFile(str(run)) as file:
            reader = pa.ipc.open_file(file)
            run = pa.Table.from_batches(map(reader.get_batch, range(max(start - 1, 0), stop)), reader.schema)
    start, stop = arrays.to_numpy(arrays.whole_array(run.column(0))).searchsorted([groups.start, groups.stop])
    return run[start:stop]
