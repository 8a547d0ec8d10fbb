"""Read dicts, Arrow tables, data frames, Hugging Face datasets and Parquet files."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa

from lengthwise.base.aliases import Foreign, Names, PathLike
from lengthwise.base.checks import as_list, brief, cores, whole
from lengthwise.data import arrays, names
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column
from lengthwise.data.conform import conform
from lengthwise.data.dataset import FIELD_KEY, Dataset
from lengthwise.data.field import Field
from lengthwise.data.mapping import check_ids
from lengthwise.data.notes import Notes
from lengthwise.data.python_values import arrays_of_rows
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import IGNORE, Vocab
from lengthwise.formats import files
from lengthwise.formats.audio import embedded
from lengthwise.formats.engines import Engine
from lengthwise.formats.objects import arrow
from lengthwise.formats.objects.delimited import typed_tables
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.table import DELIMITED_SUFFIXES
from lengthwise.formats.tokenize import GivenForm, GivenTokenizer, Tokenizer
from lengthwise.formats.vocabs import GivenLabels, GivenVocab, Where, label_ids, labels_of
from lengthwise.formats.words import Words


def from_rows(
    rows: Iterable[Mapping[str, object]],
    *,
    text: Names | None = None,
    tokenizer: GivenTokenizer = "char",
    vocab: GivenVocab | None = None,
    normalize: GivenForm = "auto",
    unknown: bool = False,
    label: Names | None = None,
    label_vocab: GivenLabels | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """A dataset from dicts. Lists, arrays and tensors become sequences, and keep their types.

    `text` names columns of texts, or of lists of words, to tokenize. Without it, `tokenizer` or `vocab` says what the
    ids in the rows stand for. `label` names columns of classes or tags, to turn into ids. See `read_text` and
    `read_with` for the other options.

    >>> from_rows([{"x": [5, 6, 7], "y": 1}, {"x": [8], "y": 0}]).lengths("x").tolist()
    [3, 1]
    """
    tables = ((pa.Table.from_arrays(list(each.values()), list(each)), Notes()) for each in arrays_of_rows(rows))
    made = Tokenizer.of(tokenizer, vocab, normalize, unknown)
    read = _Read(as_list(text), made, as_list(label), labels_of(label_vocab, vocab), is_conformed=True, copies=False)
    return run(read, _numbered(tables), "from_rows", Run(out, overwrite, shard_bytes, engine, workers, progress))


def from_arrow(
    table: files.Paths | pa.Table | Foreign,
    columns: Names | None = None,
    *,
    text: Names | None = None,
    tokenizer: GivenTokenizer = "char",
    vocab: GivenVocab | None = None,
    normalize: GivenForm = "auto",
    unknown: bool = False,
    label: Names | None = None,
    label_vocab: GivenLabels | None = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    quoted: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """A dataset from a pyarrow table, a Hugging Face dataset, a data frame, Parquet files, or CSV files with a header.

    `columns` names those to keep. The other options are those of `from_rows`, and those of `read_traces` that settle an
    ambiguous CSV file.
    """
    made = Tokenizer.of(tokenizer, vocab, normalize, unknown)
    copies = out is None and arrow.may_change(table)
    read = _Read(as_list(text), made, as_list(label), labels_of(label_vocab, vocab), is_conformed=False, copies=copies)
    source = table if arrow.is_path(table) else "The table"
    options = Run(out, overwrite, shard_bytes, engine, workers, progress)
    if arrow.is_path(table) and all(files.suffix(path) in DELIMITED_SUFFIXES for path in files.given(table)):
        table_options = TableOptions(encoding, delimiter, True, quoted, decimal)
        threads = whole("workers", workers or cores())
        tables = typed_tables(files.given(table), as_list(columns), as_list(text), table_options, threads)
    else:
        tables = ((each, Notes()) for each in arrow.tables_of(table, as_list(columns)))
    return run(read, _numbered(tables), source, options)


def _numbered(tables: Iterator[tuple[pa.Table, Notes]]) -> Iterator[tuple[int, pa.Table, Notes]]:
    first = 0
    for table, notes in tables:
        yield first, table, notes
        first += len(table)


@dataclass(frozen=True)
class _Read:
    text: list[str]
    tokenizer: Tokenizer
    label: list[str]
    label_vocab: Vocab | None
    is_conformed: bool
    copies: bool

    def __call__(self, task: tuple[int, pa.Table, Notes]) -> Rows:
        first, table, notes = task
        if not set(self.text + self.label) <= set(table.column_names):
            table = table.flatten()  # They may be nested, as in "translation.en".
            arrow.chosen(table.column_names, self.text + self.label)

        def where(row: int) -> str:
            return f"Row {first + row}"

        data = {}
        sounds = {name: embedded.encoded_column(table, name, first) for name in embedded.audio_columns(table)}
        for name, chunks in zip(table.column_names, table.columns):
            array = arrays.copied(chunks) if self.copies else arrays.whole_array(chunks)
            data[name] = array if self.is_conformed else conform(array, name, first)
        fields = _fields_in(table.schema)
        columns: dict[str, Column] = {name: ArrowColumn(array, fields.get(name)) for name, array in data.items()}
        columns |= sounds
        texts = _texts({name: data[name] for name in self.text}, where)
        words = None
        if texts and self.tokenizer.vocab.has_subwords and pa.types.is_large_list(texts[0].type):
            words = [Words.of(each, self.tokenizer.vocab) for each in texts]
            field = Field("tokens", vocab=self.tokenizer.vocab, bare=True)
            columns |= {name: ArrowColumn(each.ids, field) for name, each in zip(self.text, words)}
        elif texts:
            columns |= zip(self.text, self.tokenizer(texts, where))
        elif not self.tokenizer.grows:
            for name in names.id_columns({name: each for name, each in columns.items() if name not in self.label}):
                columns[name] = columns[name].with_field(replace(columns[name].stated, vocab=self.tokenizer.vocab))
                check_ids(name, columns[name], "Pass the tokenizer that made it.", first)
        for name in self.label:
            ids, vocab = self._labels(data[name], columns[name].stated.vocab, where)
            columns[name] = ArrowColumn(ids, Field(vocab=vocab))
        if words:
            columns |= _aligned_tags(columns, words[0], where)
            notes.left_out["words that give no token"] += sum(each.without_tokens for each in words)
        return Rows(columns, notes)

    def _labels(self, column: pa.Array, own: Vocab | None, where: Where) -> tuple[pa.Array, Vocab]:
        """One class for each row or, as with tags, for each step."""
        if pa.types.is_large_list(column.type):
            steps, offsets = arrays.steps_of(column)
            ids, vocab = self._labels(steps, own, lambda at: where(arrays.row_at(offsets, at)))
            return arrays.sequences(ids, offsets), vocab
        found = column.to_pylist()
        if own:  # Hugging Face marks a row that has no label with -1, which then counts as missing.
            found = list(map((dict(enumerate(own.tokens)) | {IGNORE: IGNORE}).get, found))
        labels, vocab = label_ids(found, self.label_vocab or own, where)
        return arrays.from_numpy(labels), vocab


def _aligned_tags(columns: dict[str, Column], words: Words, where: Where) -> dict[str, Column]:
    """The columns that have a tag for each word, with one for each subword instead."""
    aligned: dict[str, Column] = {}
    counts = np.diff(words.offsets)
    for name, column in names.translated(columns).items():
        if column.field.kind != "tags" or column.field.bare:
            continue
        if (column.lengths != counts).any():
            row = int((column.lengths != counts).argmax())
            raise ValueError(f"{where(row)}: {name!r} has {column.lengths[row]} tags for {counts[row]} words.")
        aligned[name] = ArrowColumn(words.aligned(arrays.whole_array(column.arrow())), column.field)
    return aligned


def _texts(columns: dict[str, pa.Array], where: Where) -> list[pa.Array]:
    """The columns, which must all be texts, or all lists of tokens."""
    are_split = any(pa.types.is_large_list(array.type) for array in columns.values())
    kind = pa.large_list(pa.large_string()) if are_split else pa.large_string()
    for name, array in columns.items():
        if array.null_count or array.type not in (kind, arrays.UNTYPED) or (are_split and array.flatten().null_count):
            rows = array.to_pylist()
            row = next((at for at, each in enumerate(rows) if each is None or None in as_list(each)), 0)
            raise ValueError(f"{where(row)}: {name!r} is {brief(rows[row])}, not text.")
    return [array.cast(kind) for array in columns.values()]


def _fields_in(schema: pa.Schema) -> dict[str, Field]:
    """The class names that Hugging Face keeps in a table's metadata, and the fields that `to_arrow` does."""
    fields = {}
    for name, feature in embedded.features_in(schema).items():
        step = feature.get("feature", feature)
        if isinstance(step, dict) and step.get("_type") == "ClassLabel" and "names" in step:
            fields[name] = Field(vocab=Vocab("label", tuple(step["names"])))
    for column in schema:
        if FIELD_KEY in (column.metadata or ()):
            fields[column.name] = _parsed_field(column.metadata[FIELD_KEY])
    return fields


@lru_cache(maxsize=8)
def _parsed_field(text: bytes) -> Field:
    return Field.from_json(json.loads(text))
