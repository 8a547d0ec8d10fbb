"""Read sensor recordings: check the options, settle the classes, and cut the work into tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import as_list, cores, one_of, whole
from lengthwise.data.dataset import Dataset
from lengthwise.data.vocab import Vocab
from lengthwise.formats import files
from lengthwise.formats.engines import Engine
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.paths import Pattern
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import plain
from lengthwise.formats.table.table import NameOrPosition, TableOptions
from lengthwise.formats.traces import clock, uea
from lengthwise.formats.traces.recordings import Recording, recordings_in
from lengthwise.formats.traces.rows import ReadRecordings, RecordingsTask
from lengthwise.formats.traces.tables import TableReader
from lengthwise.formats.vocabs import GivenLabels, label_ids, labels_of

_TASK_BYTES = 1 << 20


def read_traces(
    path: files.Paths,
    rate: float | None = None,
    *,
    pattern: str | None = None,
    vocab: GivenLabels | None = None,
    one_hot: bool = False,
    channels: Sequence[str] | None = None,
    time: NameOrPosition | Literal[False] | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    keep_time: bool = False,
    source_rate: float | None = None,
    max_gap: float | None = None,
    on_error: OnError = "raise",
    encoding: str = "utf-8",
    delimiter: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """Read recordings into `signal` (T, channels) float32 at `rate` Hz, `label` and `file`.

    The label is the folder's name, or a field of `pattern`, as in "{subject}-{label}-*". Channels are sorted
    by name unless `channels` lists them. `time` names the clock column, or is False for none; tables without
    one are at `source_rate`. A pause of over `max_gap` seconds ends a row.
    """
    for name, value in {"rate": rate, "source_rate": source_rate, "max_gap": max_gap}.items():
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be above 0, got {value!r}")
    one_of("time_unit", time_unit, (*clock.NANOS, None))
    faults, roots = Faults(on_error, "recordings"), files.given(path)
    recordings = recordings_in(roots, Pattern(pattern) if pattern else None, faults)
    wanted, tasks = tuple(as_list(channels)), _tasks(recordings, faults)
    spare = whole("workers", workers or cores()) // len(tasks)  # A corpus may be one long recording.
    table_options = TableOptions(encoding, delimiter, header, quoted)
    tables = TableReader(time, time_unit, time_format, rate, tuple(map(plain, wanted)), table_options, spare)
    classes = _classes(recordings, vocab, encoding)
    read = ReadRecordings(
        tables, wanted, bool(wanted), rate, source_rate, max_gap, keep_time, classes, one_hot, on_error
    )
    if engine == "threads" and sum(len(task.small) for task in tasks) > 32 * len(tasks):
        workers = workers or 1  # Tiny files are mostly Python, for which threads only queue.
    options = Run(out, overwrite, shard_bytes, engine, workers, progress)
    return run(read.settled(recordings), tasks, files.named(roots), options)


def _classes(recordings: list[Recording], vocab: GivenLabels | None, encoding: str) -> Vocab | None:
    found: dict[str, str] = {}
    for recording in recordings:
        path = recording.parts[0][1]
        if files.suffix(path) == ".ts":
            found |= dict.fromkeys(uea.header_of(path, encoding).get("classlabel", [])[1:], path)
        elif "label" in recording.fields:
            found[recording.fields["label"]] = path
    return label_ids(list(found), labels_of(vocab), list(found.values()).__getitem__)[1] if found else None


def _tasks(recordings: list[Recording], faults: Faults) -> list[RecordingsTask]:
    tasks, total = [RecordingsTask([], [], faults.left_out, faults.skipped)], 0
    for recording in recordings:
        if total >= _TASK_BYTES:
            tasks.append(RecordingsTask([], [], Counter(), []))
            total = 0
        tasks[-1].recordings.append(recording)
        for path, size, _ in filter(None, (files.stamp(path) for _, path in recording.parts)):
            total += size
            if size < _TASK_BYTES // 4 and files.suffix(path) not in (".ts", ".out"):
                tasks[-1].small.append(path)
    return tasks
