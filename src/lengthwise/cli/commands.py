"""The commands that work on a store, and the demo. Each imports what it needs, so that the others start sooner."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from lengthwise.cli import shared as s
from lengthwise.cli.prepare import prepare

app = Typer(
    help="Training batches from text, speech and sensor files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(prepare, name="prepare")


@app.command()
def demo(file: Annotated[Path | None, Argument(help="One item per line; by default Unicode's names.")] = None) -> None:
    """Run a text file through a store and one epoch, and show the padding saved and the speed."""
    from lengthwise.cli.demo import demo as run_demo

    s.say(run_demo(file))


@app.command()
def info(store: s.Store, rows: Annotated[int, Option(help="How many rows to show.")] = 3) -> None:
    """Show a store's columns, lengths, vocabularies, repeats and first rows."""
    from lengthwise.cli.describe import details
    from lengthwise.data.dataset import load

    s.say(details(load(store), rows))


@app.command()
def verify(store: s.Store) -> None:
    """Check every byte of a store against its checksums."""
    from lengthwise.data.store.reader import verify_store

    s.say([f"The store is whole: {len(verify_store(store).rows):,} rows, and every checksum matches."])


@app.command()
def plan(
    store: s.Store,
    max_tokens: Annotated[list[int] | None, Option(help="A budget to try. Repeatable.")] = None,
    max_seconds: Annotated[list[float] | None, Option(help="The same in seconds of audio. Repeatable.")] = None,
    batch_size: Annotated[list[int] | None, Option(help="A batch size to try. Repeatable.")] = None,
    column: Annotated[list[str] | None, Option(help="Group on this column; by default on all. Repeatable.")] = None,
    world_size: Annotated[int, Option(help="The number of ranks.")] = 1,
    max_shapes: Annotated[int | None, Option(help="At most so many batch shapes.")] = None,
    plot: Annotated[Path | None, Option(help="Draw a picture into this file (.png, .svg or .pdf).")] = None,
) -> None:
    """Compare orders and budgets, from the lengths alone.

    "fill" is the share of the budget that real tokens take. "mates again" is the share of the pairs of rows in a batch
    that meet again in the next epoch. "rank balance" is the mean rank's work over that of the busiest.
    """
    from lengthwise.cli import compare
    from lengthwise.data.dataset import load

    dataset = load(store)
    columns = column or [name for name, each in dataset.by_name.items() if each.is_sequence] or dataset.columns
    given = {"max_tokens": max_tokens, "max_seconds": max_seconds, "batch_size": batch_size}
    budgets = [(name, size) for name, sizes in given.items() for size in sizes or ()]
    choices = compare.compare(dataset, columns, budgets, world_size, max_shapes)
    s.say(compare.as_table(choices))
    if plot is not None:
        compare.draw(choices, dataset.lengths(columns[0]), columns[0], plot)


@app.command()
def export(
    store: s.Store,
    out: Annotated[Path, Argument(help="The TFRecord file, or the start of its shards' names.")],
    column: Annotated[list[str] | None, Option(help="Write only this column. Repeatable.")] = None,
    window: Annotated[int | None, Option(help="Write windows of this size, of the first sequence column.")] = None,
    step: Annotated[int | None, Option(help="Samples between windows; by default their size.")] = None,
    pad_last: Annotated[bool, Option("--pad-last", help="Pad each row's last window.")] = False,
    drop_short: Annotated[bool, Option("--drop-short", help="Leave out rows shorter than a window.")] = False,
    one_hot: Annotated[list[str] | None, Option(help="Write this label column one-hot.")] = None,
    sequence_example: Annotated[bool, Option("--sequence-example", help="Write sequences as feature lists.")] = False,
    compression: Annotated[str | None, Option(help="'GZIP' or 'ZLIB'.")] = None,
    shards: Annotated[int | None, Option(help="Write so many files.")] = None,
    overwrite: s.Overwrite = False,
) -> None:
    """Write a store as TFRecord."""
    from lengthwise.batch.windows import Windows
    from lengthwise.data.dataset import load

    if window is None and (step or pad_last or drop_short):
        raise ValueError("--step, --pad-last and --drop-short need --window.")
    if out.suffix.lower() in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".arrow"):
        raise ValueError(
            f"This writes TFRecord, not {out.suffix}. For other formats, start from `load(...).to_arrow()`."
        )
    dataset, windows = load(store), None
    if window is not None:
        names = column or dataset.columns
        name = next((name for name in names if dataset.column(name).is_sequence), names[0])
        windows = Windows(name, window, step, pad_last=pad_last, drop_short=drop_short)
        s.say(f"Left out: {count:,} {reason}" for reason, count in windows.bind(dataset).left_out.items() if count)
    written = dataset.to_tfrecord(
        out,
        columns=column,
        windows=windows,
        one_hot=one_hot,
        sequence_example=sequence_example,
        compression=compression,
        shards=shards,
        overwrite=overwrite,
    )
    s.say(f"Wrote {path}" for path in written)
