"""Run a reader's tasks, on threads or on Ray, into memory or into a store."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import brief
from lengthwise.data.dataset import Dataset
from lengthwise.data.rows import Rows, join
from lengthwise.data.store.jobs import Piece
from lengthwise.data.store.writer import writing
from lengthwise.formats.engines import Engine, Ray, Threads, started


class Run(NamedTuple):
    """The options that every reader takes. `read_with` describes them."""

    out: PathLike | None
    overwrite: bool
    shard_bytes: int | None
    engine: Engine
    workers: int | None
    progress: bool


def read_with[Task](
    read: Callable[[Task], Dataset],
    tasks: Iterable[Task],
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """The rows of `read(task)` for all tasks, in order: a reader for a format of your own.

    Every reader takes the options from `out` on.

    Args:
        read: A function from one task to a dataset.
        tasks: The input, in pieces that each fit in memory.
        out: A folder or URL. The rows go into a store there, in bounded memory. By default they stay in memory.
        overwrite: Replace a store that is at `out`.
        shard_bytes: The size of the store's files, by default 64 MiB.
        engine: Where tasks run and shards are written.
        workers: The tasks at a time, by default one for each core.
        progress: Draw a bar on a terminal.
    """
    return run(partial(_checked, read), tasks, "The input", Run(out, overwrite, shard_bytes, engine, workers, progress))


def _checked[Task](read: Callable[[Task], Dataset], task: Task) -> Rows:
    rows = read(task)
    if not isinstance(rows, Dataset):
        raise TypeError(f"`read` must return a dataset, such as `from_rows` gives, not {brief(rows)}")
    return rows.piece(0, len(rows), set())


def run[Task](
    read: Callable[[Task], Rows],
    tasks: Iterable[Task],
    source: object,
    options: Run,
    keys: Callable[[], Sequence[str]] = list,
    check: Callable[[list[str]], None] | None = None,
    finish: Callable[[Rows], Rows] | None = None,
) -> Dataset:
    """`keys` gives a text for each task that changes when its input does; with it, a run carries on after a kill.

    `check` sees the names of all the columns before anything is published. `finish` changes, in order, each piece that
    has segments of shared recordings.
    """

    def pieces(engine: Threads | Ray, done: int) -> Generator[Piece]:
        rows, fault = 0, ""
        left_out: set[str] = set()
        names: dict[str, None] = {}
        total = len(tasks) - done if isinstance(tasks, list) else None
        results = engine.pieces(read, islice(tasks, done, None))
        with closing(results), _bar(options.progress, total) as advance:
            for piece in results:
                rows += piece.count
                left_out |= piece.notes.left_out.keys()
                fault = fault or "".join(piece.notes.skipped[:1])
                names |= dict.fromkeys(piece.columns)
                advance(rows)
                if finish and piece.shares_recordings:
                    yield Piece.of(finish(engine.rows_of(piece)))
                elif piece.columns or piece.notes.left_out:
                    yield piece
        if check and (names or not left_out):
            check(list(names))
        if not rows and not done:
            why = f"all were left out ({', '.join(sorted(left_out))})" if left_out else "it is empty"
            raise ValueError(f"{source} gives no rows: {why}. {fault}".strip())

    with started(options.engine, options.workers) as engine:
        if options.out is None:
            found = list(map(engine.rows_of, pieces(engine, 0)))
            return Dataset.of(join(found) if len(found) > 1 else found[0])
        with writing(options.out, options.overwrite, options.shard_bytes, engine, keys()) as writer:
            with closing(pieces(engine, writer.done)) as stream:
                for piece in stream:
                    writer.add(piece)
            return Dataset.of_store(writer.publish())


@contextmanager
def _bar(shown: bool, total: int | None) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda rows: None
        return
    from rich import progress
    from rich.console import Console

    columns = ("{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    console = Console(stderr=True)
    is_seen = console.is_terminal or console.is_jupyter
    with progress.Progress(*columns, console=console, transient=True, disable=not is_seen) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda rows: bar.update(task, advance=1, description=f"{rows:,} rows")
