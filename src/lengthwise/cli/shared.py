"""The options that several commands take, and their output."""

import sys
from collections.abc import Iterable
from typing import Annotated, TextIO

from typer import Argument, Option

from lengthwise.cli.terminal import printable

Source = Annotated[list[str], Argument(help="Files, folders or quoted patterns.", metavar="SOURCE...")]
Out = Annotated[str, Argument(help="The store to write: a folder, or a URL such as s3://bucket/name.")]
Store = Annotated[str, Argument(help="A store's folder or URL.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there.")]
Engine = Annotated[str, Option(help="'threads' or 'ray'.")]
Workers = Annotated[int | None, Option(help="Tasks at a time; by default one per core.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out bad input and list it, instead of stopping.")]
Encoding = Annotated[str, Option(help="Of text files.")]
Delimiter = Annotated[str | None, Option(help="Between the cells of a table; by default found from the file.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether a table has a header line.")]
Quoted = Annotated[bool | None, Option("--quoted/--no-quoted", help="Whether quotes in a table enclose cells.")]
Tokenizer = Annotated[str, Option(help="'char', 'byte', a tokenizer.json or a Hugging Face model.")]
VocabPath = Annotated[str | None, Option("--vocab", help="Reuse the vocabulary of this store or saved file.")]
Form = Annotated[str | None, Option("--normalize", help="'NFC' (the default), 'NFD' for jamo, 'NFKC' or 'none'.")]
Unknown = Annotated[bool, Option("--unknown", help="Give tokens that the vocabulary lacks one shared id.")]
PathPattern = Annotated[str | None, Option(help="Fields in each path, as in '{label}_{subject}_*'.")]


def say(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    for line in lines:
        encodable = printable(line).encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        print(encodable, file=stream, flush=True)


def name_or_position(column: str | None) -> str | int | None:
    return int(column) if column and column.isdecimal() else column


def pairs(option: str, given: list[str] | None, example: str) -> dict[str, str]:
    """From options of the form NAME=VALUE."""
    for each in given or ():
        if "=" not in each:
            raise ValueError(f"{option} takes a name and a value, as in {example}; got {each!r}")
    return dict(each.split("=", 1) for each in given or ())
