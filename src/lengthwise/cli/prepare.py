"""`lengthwise prepare`: one command for each reader."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from lengthwise.base.aliases import Json
from lengthwise.cli import shared as s

prepare = Typer(help="Read raw files into a store.", no_args_is_help=True)


def _prepare(kind: str, options: dict[str, Json]) -> None:
    """`options` are a command's own, by name; most go to the reader as they are."""
    from lengthwise.cli.describe import summary
    from lengthwise.data.dataset import load

    read = getattr(import_module(f"lengthwise.formats.{kind}.reader"), f"read_{kind}")
    if options.pop("skip_bad", False):
        options["on_error"] = "skip"
    if form := options.pop("form", None):
        options["normalize"] = None if form.lower() == "none" else form.upper()
    if options.get("vocab") and not Path(options["vocab"]).is_file():
        options["vocab"] = load(options["vocab"])
    dataset = read(options.pop("source"), progress=True, **options)
    s.say(summary(dataset))


@prepare.command()
def text(
    context: Context,
    source: s.Source,
    out: s.Out,
    column: Annotated[
        list[str] | None, Option(help="A table's column, by name or position from 0. Repeatable.")
    ] = None,
    label: Annotated[str | None, Option(help="A table's column of classes.")] = None,
    separator: Annotated[str | None, Option(help="Also ends a row. With '\\n\\n', paragraphs are rows.")] = None,
    whole_files: Annotated[bool, Option("--whole-files", help="Make each file one row.")] = False,
    min_length: Annotated[int, Option(help="Leave out, and count, rows with fewer tokens.")] = 0,
    max_length: Annotated[int | None, Option(help="Leave out, and count, rows with more tokens.")] = None,
    tokenizer: s.Tokenizer = "char",
    vocab: s.VocabPath = None,
    form: s.Form = None,
    unknown: s.Unknown = False,
    encoding: s.Encoding = "utf-8",
    delimiter: s.Delimiter = None,
    header: s.Header = None,
    quoted: s.Quoted = None,
    overwrite: s.Overwrite = False,
    engine: s.Engine = "threads",
    workers: s.Workers = None,
) -> None:
    """Lines of text, or columns of a CSV, TSV or JSON Lines file."""
    options = dict(context.params)
    columns = list(map(s.name_or_position, column or ())) or [None]
    options["column"] = columns if len(columns) > 1 else columns[0]
    options["label"] = s.name_or_position(label)
    options["separator"] = separator and separator.replace("\\n", "\n")
    _prepare("text", options)


@prepare.command()
def chat(
    context: Context,
    source: s.Source,
    out: s.Out,
    tokenizer: Annotated[str, Option(help="The name or folder of a model that has a chat template.")],
    role: Annotated[list[str] | None, Option(help="What a role stands for, as in customer=user. Repeatable.")] = None,
    max_length: Annotated[int | None, Option(help="Leave out, and count, chats with more tokens.")] = None,
    encoding: s.Encoding = "utf-8",
    delimiter: s.Delimiter = None,
    skip_bad: s.SkipBad = False,
    overwrite: s.Overwrite = False,
    engine: s.Engine = "threads",
    workers: s.Workers = None,
) -> None:
    """Conversations, instructions or preference pairs, through a model's chat template."""
    options = dict(context.params)
    options["roles"] = s.pairs("--role", options.pop("role"), "customer=user")
    _prepare("chat", options)


@prepare.command()
def audio(
    context: Context,
    source: s.Source,
    out: s.Out,
    store: Annotated[str | None, Option(help="'encoded' (the files' own bytes), 'paths' or 'samples'.")] = None,
    min_seconds: Annotated[float, Option(help="Leave out, and count, shorter clips.")] = 0,
    max_seconds: Annotated[float | None, Option(help="Leave out, and count, longer clips.")] = None,
    features: Annotated[str | None, Option(help="Store log-mels: torchaudio, whisper, kaldi or librosa.")] = None,
    n_mels: Annotated[int | None, Option(help="Mel bands; 80 by default.")] = None,
    sample_rate: Annotated[int | None, Option(help="Resample to this rate; for features, 16000 by default.")] = None,
    dtype: Annotated[str, Option(help="'float32' or 'float16'.")] = "float32",
    channel: Annotated[int | None, Option(help="Take this channel, from 0, instead of the mean.")] = None,
    first_channel: Annotated[int | None, Option(help="Whether a manifest counts channels from 0 or 1.")] = None,
    column: Annotated[
        list[str] | None, Option(help="A manifest's column, as audio=NAME or text=2, or start= for none. Repeatable.")
    ] = None,
    root: Annotated[str | None, Option(help="The folder that a manifest's paths start from.")] = None,
    pattern: s.PathPattern = None,
    text: Annotated[bool, Option(help="Whether to read transcripts.")] = True,
    tokenizer: s.Tokenizer = "char",
    vocab: s.VocabPath = None,
    form: s.Form = None,
    unknown: s.Unknown = False,
    encoding: s.Encoding = "utf-8",
    delimiter: s.Delimiter = None,
    header: s.Header = None,
    quoted: s.Quoted = None,
    skip_bad: s.SkipBad = False,
    overwrite: s.Overwrite = False,
    engine: s.Engine = "threads",
    workers: s.Workers = None,
) -> None:
    """A speech corpus. After a kill, the same command carries on."""
    options = dict(context.params)
    roles = s.pairs("--column", options.pop("column"), "text=sentence")
    options["columns"] = {role: s.name_or_position(name or None) for role, name in roles.items()}
    if options.pop("n_mels") or features:
        from lengthwise.signal.logmel import LogMel

        options["features"] = LogMel(features or "torchaudio", n_mels or 80, sample_rate or 16000)  # type: ignore[arg-type]
    _prepare("audio", options)


@prepare.command()
def traces(
    context: Context,
    source: s.Source,
    out: s.Out,
    rate: Annotated[float | None, Option(help="Samples a second; by default the recordings' own.")] = None,
    group: Annotated[list[str] | None, Option(help="A column that tells recordings apart. Repeatable.")] = None,
    label: Annotated[str | None, Option(help="The column of classes, by name or position from 0.")] = None,
    label_file: Annotated[str | None, Option(help="With --series rows: a file with a class on each line.")] = None,
    labels: Annotated[bool, Option(help="Whether there are classes.")] = True,
    series: Annotated[str | None, Option(help="'rows' if each line is a series, or 'columns'.")] = None,
    pattern: s.PathPattern = None,
    vocab: s.VocabPath = None,
    one_hot: Annotated[bool, Option("--one-hot", help="Store labels one-hot.")] = False,
    channels: Annotated[list[str] | None, Option("--channel", help="Keep this channel. Repeatable.")] = None,
    time: Annotated[str | None, Option(help="The clock's column, by name or position from 0.")] = None,
    clock: Annotated[bool, Option(help="Whether the tables have a clock.")] = True,
    time_unit: Annotated[str | None, Option(help="'d', 'h', 'min', 's', 'ms', 'us' or 'ns'.")] = None,
    time_format: Annotated[str | None, Option(help="Of date text, as in '%d/%m/%Y %H:%M:%S'.")] = None,
    keep_time: Annotated[bool, Option("--keep-time", help="Add the time as the last channel.")] = False,
    source_rate: Annotated[float | None, Option(help="The rate of tables that have no clock.")] = None,
    max_gap: Annotated[float | None, Option(help="A pause of more seconds ends a row.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: '.' or ','.")] = None,
    encoding: s.Encoding = "utf-8",
    delimiter: s.Delimiter = None,
    header: s.Header = None,
    quoted: s.Quoted = None,
    skip_bad: s.SkipBad = False,
    overwrite: s.Overwrite = False,
    engine: s.Engine = "threads",
    workers: s.Workers = None,
) -> None:
    """Sensor recordings, aligned on one clock."""
    options = dict(context.params)
    options["time"] = options.pop("clock") and s.name_or_position(time)
    options["group"] = list(map(s.name_or_position, group)) if group else None
    options["label"] = options.pop("labels") and (Path(label_file) if label_file else s.name_or_position(label))
    options["channels"] = list(map(s.name_or_position, channels)) if channels else None
    del options["label_file"]
    _prepare("traces", options)


@prepare.command()
def tfrecord(
    context: Context,
    source: s.Source,
    out: s.Out,
    decode: Annotated[
        list[str] | None, Option(help="Read bytes as arrays, as image=float32,-1,10. Repeatable.")
    ] = None,
    columns: Annotated[list[str] | None, Option("--column", help="Read only this feature. Repeatable.")] = None,
    raw: Annotated[bool, Option("--raw", help="Keep the records as bytes.")] = False,
    skip_bad: s.SkipBad = False,
    overwrite: s.Overwrite = False,
    engine: s.Engine = "threads",
    workers: s.Workers = None,
) -> None:
    """TFRecord files of Examples or SequenceExamples."""
    options = dict(context.params)
    told = {name: spec.split(",") for name, spec in s.pairs("--decode", decode, "image=float32,-1,10").items()}
    options["decode"] = {
        name: (dtype, tuple(map(int, shape))) if shape else dtype for name, (dtype, *shape) in told.items()
    }
    _prepare("tfrecord", options)
