"""Tokenize lines of text, or text columns of a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import listed, whole
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.dataset import Dataset
from lengthwise.data.field import Field
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import Vocab
from lengthwise.formats import files
from lengthwise.formats.engines import Engine
from lengthwise.formats.lines import line_blocks
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import TableOptions, is_number
from lengthwise.formats.table.table import SUFFIXES, NameOrPosition
from lengthwise.formats.text import sources
from lengthwise.formats.tokenize import GivenForm, GivenTokenizer, Tokenizer
from lengthwise.formats.vocabs import GivenLabels, GivenVocab, label_ids, labels_of


def read_text(
    path: files.Paths | Mapping[str, files.Paths],
    column: NameOrPosition | Sequence[NameOrPosition] | Mapping[str, NameOrPosition] | None = None,
    tokenizer: GivenTokenizer = "char",
    vocab: GivenVocab | None = None,
    *,
    separator: str | None = None,
    whole_files: bool = False,
    label: NameOrPosition | None = None,
    label_vocab: GivenLabels | None = None,
    min_length: int = 0,
    max_length: int | None = None,
    normalize: GivenForm = "auto",
    unknown: bool = False,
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
    """Tokenize text files into the column `text`: one row per line, or per row of a table's `column`.

    Other readers that take text or tables have the same options for them. See `read_with` for those of the store.

    Args:
        path: A file, a folder, a pattern or a list of these. A dict names files that are aligned by line.
        column: A table's column, by name or by position from 0. Several give one column each, with one vocabulary.
        tokenizer: "char", "byte", a Hugging Face tokenizer or its name, a SentencePiece model, or a function.
        vocab: A vocabulary to reuse, its file, or a dataset, which also lends its labels.
        separator: It ends a row as a line end does. If it holds a line end, it alone does: "\\n\\n" gives paragraphs.
        whole_files: Make each file one row.
        label: A table's column of classes.
        label_vocab: The classes, as a vocabulary or a list of names.
        min_length: Rows of fewer tokens are left out, and counted in `left_out`.
        max_length: So are rows of more.
        normalize: The Unicode form, or None. "auto" is NFC, unless a vocabulary or a tokenizer has its own rule.
        unknown: Give one id to all tokens that `vocab` lacks. Otherwise they are an error.
        encoding: That of the files. It is never guessed.
        delimiter: What stands between a table's cells, if the file leaves a doubt.
        header: Whether a table's first row names its columns, if that is in doubt.
        quoted: Whether quotes enclose cells, if that is in doubt.
    """
    is_plain = column is None and label is None and not isinstance(path, Mapping)
    if separator == "" or (separator and whole_files) or ((separator or whole_files) and not is_plain):
        raise ValueError(
            "Give a `separator` or `whole_files`, for plain text alone. The cells of a table take `delimiter`."
        )
    limits = whole("min_length", min_length, 0), None if max_length is None else whole("max_length", max_length)
    read = _Read(Tokenizer.of(tokenizer, vocab, normalize, unknown), labels_of(label_vocab, vocab), *limits)
    options = Run(out, overwrite, shard_bytes, engine, workers, progress)
    if isinstance(path, Mapping):
        sides = {name: files.files_in(each) for name, each in path.items()}
        source = files.named([file for side in sides.values() for file in side])
        return run(read, sources.aligned(sides, encoding), source, options)
    paths = files.files_in(path)
    if whole_files or "\n" in (separator or ""):
        separator = separator and separator.replace("\r\n", "\n")
        return run(read, sources.passages(paths, encoding, separator), files.named(paths), options)

    def is_table(file: Path) -> bool:
        return column is not None or label is not None or (files.suffix(file) in SUFFIXES and separator is None)

    def tasks() -> Iterator[sources.Source]:
        for are_tables, some in groupby(paths, is_table):
            if not are_tables:
                blocks = (block for file in some for block in line_blocks(file, encoding))
                yield from sources.listed_lines(blocks, separator)
                continue
            for file in some:
                yield from sources.cells(file, column, label, TableOptions(encoding, delimiter, header, quoted))

    return run(read, tasks(), files.named(paths), options)


@dataclass(frozen=True)
class _Read:
    tokenizer: Tokenizer
    label_vocab: Vocab | None
    min_length: int
    max_length: int | None

    def __call__(self, source: sources.Source) -> Rows:
        texts = source.texts()
        columns = dict(zip(texts.columns, self.tokenizer(list(texts.columns.values()), texts.where)))
        if texts.labels is not None:
            labels, classes = label_ids(texts.labels, self.label_vocab, texts.where)
            names = list(map(str, classes.tokens))
            if self.label_vocab is None and all(map(is_number, names)) and any("." in name for name in names):
                raise ValueError(
                    f"{texts.where(0)}: labels such as {listed(classes.tokens, 3)} look like scores, not classes. Keep "
                    "them as numbers with from_arrow(table, text=COLUMN), or list the classes in `label_vocab`."
                )
            columns["label"] = ArrowColumn(arrays.from_numpy(labels), Field("class", vocab=classes))
        if not self.min_length and not self.max_length:
            return Rows(columns, texts.notes)
        lengths = np.array([columns[name].lengths for name in texts.columns])
        short = lengths.min(axis=0) < self.min_length
        long = (lengths.max(axis=0) > (self.max_length or np.inf)) & ~short
        kept = np.flatnonzero(~(short | long))
        texts.notes.left_out.update({"rows below min_length": short.sum(), "rows above max_length": long.sum()})
        return Rows({name: ArrowColumn(each.take(kept), each.stated) for name, each in columns.items()}, texts.notes)
