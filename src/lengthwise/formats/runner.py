"""Run a reader's tasks, on threads or on Ray, into memory or into a store."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack

from lengthwise.base.checks import listed, one_of, whole
from lengthwise.data.dataset import Dataset, join
from lengthwise.data.store.writer import writing
from lengthwise.formats.engines import ENGINES, Read


class RunOptions(TypedDict, total=False):
    """The options that every reader takes."""

    out: str | PathLike[str] | None  # stream into a store there, in bounded memory
    overwrite: bool  # replace a store that is at `out`
    engine: Literal["threads", "ray"]
    workers: int | None  # tasks at a time; by default one per core
    shard_bytes: int | None
    progress: bool  # draw a bar on a terminal


def run(
    read: Read,
    tasks: Iterable[Any],
    *,
    source: object,
    keys: Callable[[], Sequence[str]] | None = None,
    check: Callable[[list[str]], None] | None = None,
    **options: Unpack[RunOptions],
) -> Dataset:
    """The rows of `read(task)` for all tasks, in order.

    `keys` gives a text per task that changes when its input does; with it, a run carries on after a kill.
    `check` sees the names of all the columns before anything is published.
    """
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"Unknown option {listed(sorted(unknown))}")
    engine, workers, out = options.get("engine", "threads"), options.get("workers"), options.get("out")
    one_of("engine", engine, ENGINES)
    workers = None if workers is None else whole("workers", workers)

    def pieces(done: int) -> Generator[Dataset, None, None]:
        rows, fault = 0, ""
        left_out: set[str] = set()
        names: dict[str, None] = {}
        total = len(tasks) - done if isinstance(tasks, list) else None
        results = ENGINES[engine](read, islice(tasks, done, None), workers)
        with closing(results), _bar(options.get("progress", False), total) as advance:
            for piece in results:
                rows += len(piece)
                left_out |= piece.left_out.keys()
                fault = fault or "".join(piece.skipped[:1])
                names |= dict.fromkeys(piece.columns)
                advance(rows)
                if piece.columns or piece.left_out:
                    yield piece
        if check and (names or not left_out):
            check(list(names))
        if not rows and not done:
            why = f"all were left out ({', '.join(sorted(left_out))})" if left_out else "it is empty"
            raise ValueError(f"{source} gives no rows: {why}. {fault}".strip())

    if out is None:
        found = list(pieces(0))
        return join(found) if found[1:] else found[0]
    with writing(out, options.get("overwrite", False), options.get("shard_bytes"), keys() if keys else ()) as writer:
        with closing(pieces(writer.done)) as stream:
            for piece in stream:
                writer.add(piece)
        return writer.publish()


@contextmanager
def _bar(shown: bool, total: int | None) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda rows: None
        return
    from rich import progress
    from rich.console import Console

    columns = ("{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    console = Console(stderr=True)
    quiet = not (console.is_terminal or console.is_jupyter)
    with progress.Progress(*columns, console=console, transient=True, disable=quiet) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda rows: bar.update(task, advance=1, description=f"{rows:,} rows")
