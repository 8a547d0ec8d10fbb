"""Read sensor recordings: check the options, settle the classes and channels, and cut the work into tasks."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from lengthwise.base.aliases import Foreign, PathLike
from lengthwise.base.checks import as_list, cores, one_of, whole
from lengthwise.data.dataset import Dataset
from lengthwise.data.notes import Notes
from lengthwise.data.vocab import Vocab
from lengthwise.formats import files
from lengthwise.formats.engines import Engine
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.objects.arrow import is_path
from lengthwise.formats.paths import Pattern
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.table import NameOrPosition
from lengthwise.formats.traces import clock, uea
from lengthwise.formats.traces.groups import Grouper
from lengthwise.formats.traces.recordings import Recording, recordings_in
from lengthwise.formats.traces.rows import RowMaker
from lengthwise.formats.traces.tables import TableReader
from lengthwise.formats.traces.takes import Recordings, in_tasks
from lengthwise.formats.vocabs import GivenLabels, label_ids, labels_of


def read_traces(
    path: files.Paths | Foreign,
    rate: float | None = None,
    *,
    group: NameOrPosition | Sequence[NameOrPosition] | None = None,
    label: NameOrPosition | Path | Literal[False] | None = None,
    series: Literal["rows", "columns"] | None = None,
    pattern: str | None = None,
    vocab: GivenLabels | None = None,
    one_hot: bool = False,
    channels: Sequence[NameOrPosition] | None = None,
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
    decimal: Literal[".", ","] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """Read files, a data frame or an array into `signal` (T, channels) float32 at `rate` Hz, `label` and `file`.

    See `read_text` for the options of tables, and `read_with` for those of the store.

    Args:
        rate: The samples a second to resample to. By default the first recording sets it.
        group: The columns that tell a table's recordings apart. By default a file is one recording.
        label: A column with the class of each sample or series. By default it is the folder's name; with False, none.
        series: "rows" says that each line is a series, and "columns" that each line is a sample.
        pattern: Fields in each path, as in "{subject}-{label}-*".
        vocab: The classes, as a vocabulary, a dataset or a list of names.
        one_hot: Store each label as a one-hot vector.
        channels: The columns to keep, in order. By default all columns of numbers are kept, sorted by name.
        time: The clock's column, or False for none.
        time_unit: The clock's unit, such as "ms", if the file leaves a doubt.
        time_format: The same for dates, as `strptime` takes it.
        keep_time: Add the time as a last channel.
        source_rate: The samples a second of a table without a clock. By default that is `rate`.
        max_gap: A pause of more seconds ends a row.
        on_error: "skip" passes over bad files, and lists them.
        decimal: The decimal mark, if numbers such as 1,200 leave a doubt.
    """
    for name, value in {"rate": rate, "source_rate": source_rate, "max_gap": max_gap}.items():
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be above 0, got {value!r}")
    one_of("time_unit", time_unit, (*clock.NANOS, None))
    one_of("series", series, ("rows", "columns", None))
    if series == "rows" and (group is not None or channels):
        raise ValueError("With series='rows' each line is a recording, so there is no `group` and no `channels`.")
    if one_hot and vocab is None and label is not None:
        raise ValueError("With `label`, the classes are not known in advance, so `one_hot` needs them in `vocab`.")
    faults = Faults(on_error, "recordings")
    if is_path(path):
        roots = files.given(path)
        source = files.named(roots)
        recordings = recordings_in(
            roots, Pattern(pattern) if pattern else None, label is None, series == "rows", faults
        )
    else:
        source, recordings = "The table", [Recording("", {}, [("", path)])]
    if not recordings:
        raise ValueError(f"{source} gives no rows. {''.join(faults.skipped[:1])}".strip())
    shares = in_tasks(recordings)
    threads = whole("workers", workers or cores()) // (len(shares) if group is None else 1)  # One file may be long.
    options = TableOptions(encoding, delimiter, header, quoted, decimal)
    tables = TableReader(
        time, time_unit, time_format, rate, (), label, tuple(as_list(group)), series is not None, options, threads
    )
    wanted = _channel_names(tables, recordings[0], as_list(channels))
    tables = replace(tables, channels=wanted)
    classes = _classes(recordings, vocab, encoding) if label is None else labels_of(vocab)
    maker = RowMaker(
        wanted, bool(wanted), rate, rate is not None, source_rate, max_gap, keep_time, classes, one_hot, on_error
    )
    running = Run(out, overwrite, shard_bytes, engine, workers, progress)
    if group is not None:
        with nullcontext() if out is None else TemporaryDirectory() as folder:
            groups = Grouper(tables, Path(folder) if folder else None, faults).tasks(recordings)
            first = next(groups)
            return run(maker.settled(first), chain([first], groups), source, running)
    tasks = [Recordings(tables, series == "rows", bool(source_rate), some, small, Notes()) for some, small in shares]
    tasks[0].notes.update(faults)
    if engine == "threads" and sum(len(task.small) for task in tasks) > 32 * len(tasks):
        running = running._replace(workers=workers or 1)  # Tiny files are mostly Python, for which threads only queue.
    usual = Counter(len(each.parts) for each in recordings).most_common(1)[0][0]
    maker = maker.settled(replace(tasks[0], recordings=[each for each in recordings if len(each.parts) == usual]))
    return run(maker, tasks, source, running)


def _channel_names(tables: TableReader, first: Recording, channels: list[NameOrPosition]) -> tuple[str, ...]:
    if all(isinstance(each, str) for each in channels):
        return tuple(map(str, channels))
    table = tables.open(first.parts[0][1])
    return tuple(table.names[table.find(each)] if table.names else str(each) for each in channels)


def _classes(recordings: list[Recording], vocab: GivenLabels | None, encoding: str) -> Vocab | None:
    found: dict[str, str] = {}
    for recording in recordings:
        path = recording.where
        if files.suffix(path) == ".ts":
            found |= dict.fromkeys(uea.header_of(path, encoding).get("classlabel", [])[1:], path)
        elif "label" in recording.fields:
            found[recording.fields["label"]] = path
    return label_ids(list(found), labels_of(vocab), list(found.values()).__getitem__)[1] if found else None
