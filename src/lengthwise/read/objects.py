"""Read what is in Python already: dicts, Arrow tables, Hugging Face datasets; and Parquet files."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from typing import Any, Unpack

import pyarrow as pa

from lengthwise.base.checks import as_list, brief, listed
from lengthwise.dataset import arrays
from lengthwise.dataset.conform import conform
from lengthwise.dataset.dataset import NOTES, PIECE_BYTES, Dataset, of_arrays
from lengthwise.dataset.rows import arrays_of_rows
from lengthwise.dataset.vocab import Vocab
from lengthwise.read import files
from lengthwise.read.runner import RunOptions, run
from lengthwise.read.tokenize import Tokenizer, TokenOptions, token_options
from lengthwise.read.vocabs import label_ids, labels_of


class ObjectOptions(RunOptions, TokenOptions, total=False):
    text: str | Sequence[str]  # string columns to tokenize
    tokenizer: Any
    vocab: Any  # of the text columns
    label: str | Sequence[str]  # columns of class names, to turn into ids
    label_vocab: Any


def from_rows(rows: Iterable[Mapping[str, Any]], **options: Unpack[ObjectOptions]) -> Dataset:
    """A dataset from dicts. Lists, arrays and tensors become sequences, and keep their types.

    >>> from_rows([{"x": [5, 6, 7], "y": 1}, {"x": [8], "y": 0}]).lengths("x").tolist()
    [3, 1]
    """
    return _run(
        (pa.Table.from_arrays(list(each.values()), list(each)) for each in arrays_of_rows(rows)),
        "from_rows",
        True,
        dict(options),
    )


def from_arrow(table: Any, columns: Sequence[str] | None = None, **options: Unpack[ObjectOptions]) -> Dataset:
    """A dataset from a pyarrow table, a Hugging Face dataset, a data frame, or Parquet files."""
    is_path = isinstance(table, str | PathLike | list | tuple)
    tables = _parquet(table, columns) if is_path else _tables(table, columns)
    return _run(tables, table if is_path else "The table", False, dict(options))


def _chosen(names: list[str], columns: Any) -> list[str]:
    for name in as_list(columns):
        if name not in names:
            raise ValueError(f"There is no column {brief(name)}. The columns are {listed(names)}.")
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns have the same name among {listed(names)}. Rename one.")
    return as_list(columns) or names


def _parquet(paths: Any, columns: Any) -> Iterator[pa.Table]:
    from pyarrow import parquet

    first = None
    for root in files.given(paths):
        found = [file for file in files.walk(root) if files.suffix(file) == ".parquet"] if root.is_dir() else [root]
        for path in found:
            try:
                with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                    names = _chosen(file.schema_arrow.names, columns)
                    if set(names) != set(first := first or names):
                        raise ValueError(f"it has the columns {listed(names)}, and the first has {listed(first)}")
                    size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
                    rows = min(PIECE_BYTES * file.metadata.num_rows // (size + 1) + 1, 1 << 16)
                    for batch in file.iter_batches(rows, columns=names):
                        yield pa.Table.from_batches([batch]).replace_schema_metadata(file.schema_arrow.metadata)
            except (ValueError, OSError) as error:
                raise ValueError(f"Cannot read {path} as Parquet: {error}") from None


def _tables(source: Any, columns: Any) -> Iterator[pa.Table]:
    if isinstance(source, Mapping) and any(hasattr(part, "with_format") for part in source.values()):
        raise ValueError(f"This holds several datasets. Choose one of {listed(source)}.")
    if hasattr(source, "with_format"):  # Hugging Face: only this honours its select, shuffle and filter
        viewed = getattr(source, "_indices", True) is not None
        tables = source.with_format("arrow").iter(4096) if viewed else [source.data.table]
    else:
        try:
            tables = [source if isinstance(source, pa.Table) else pa.table(source)]
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ValueError(f"Arrow cannot hold this ({error}). Pass its rows to `from_rows`, as dicts.") from None
    for table in tables:
        table = table.select(_chosen(table.column_names, columns))
        rows = PIECE_BYTES * len(table) // (table.nbytes + 1) + 1
        yield from (table.slice(start, rows) for start in range(0, len(table), rows))


def _run(tables: Iterator[pa.Table], source: object, conformed: bool, options: dict[str, Any]) -> Dataset:
    vocab = options.pop("vocab", None)
    tokenizer = Tokenizer.of(options.pop("tokenizer", "char"), vocab, **token_options(options))
    text, label = as_list(options.pop("text", None)), as_list(options.pop("label", None))
    given = None if text or tokenizer.grows else tokenizer.vocab  # for rows that hold ids already
    read = _Read(conformed, text, tokenizer, given, label, labels_of(options.pop("label_vocab", None), vocab))

    def tasks() -> Iterator[tuple[int, pa.Table]]:
        first = 0
        for table in tables:
            yield first, table
            first += len(table)

    return run(read, tasks(), source=source, **options)


@dataclass(frozen=True)
class _Read:
    conformed: bool
    text: list[str]
    tokenizer: Tokenizer
    given: Vocab | None
    label: list[str]
    label_vocab: Any

    def __call__(self, task: tuple[int, pa.Table]) -> Dataset:
        first, table = task
        _chosen(table.column_names, self.text + self.label)
        columns = {name: arrays.whole_array(table[name]) for name in table.column_names}
        if not self.conformed:
            columns = {name: conform(array, name, first) for name, array in columns.items()}
        notes = {
            field.name: _our_notes(field.metadata[NOTES]) for field in table.schema if NOTES in (field.metadata or ())
        }
        vocabs = _class_names(table.schema) | {name: vocab for name, (vocab, _) in notes.items()}

        def where(row: int) -> str:
            return f"Row {first + row}"

        for name in self.text:
            if columns[name].null_count or columns[name].type != pa.large_string():
                row = arrays.first_true(columns[name].is_null()) if columns[name].null_count else 0
                raise ValueError(f"{where(row)}: {name!r} is {brief(columns[name][row].as_py())}, not text.")
        if self.text:
            ids, vocab = self.tokenizer([columns[name] for name in self.text], where)
            columns |= zip(self.text, ids)
            vocabs |= dict.fromkeys(self.text, vocab)
        elif self.given is not None:
            vocabs |= dict.fromkeys(_id_columns(columns, self.given, first), self.given)
        for name in self.label:
            own, found = vocabs.get(name), columns[name].to_pylist()
            labels, vocabs[name] = label_ids(own.decode(found) if own else found, self.label_vocab or own, where)
            columns[name] = arrays.from_numpy(labels)
        return of_arrays(
            {name: (array, vocabs.get(name), notes.get(name, (None, {}))[1]) for name, array in columns.items()}
        )


def _id_columns(columns: dict[str, pa.Array], vocab: Vocab, first: int) -> Iterator[str]:
    """The sequences of whole numbers, which a vocabulary given without `text` applies to."""
    for name, array in columns.items():
        sequence, shape, dtype = arrays.describe(array.type)
        if sequence and not shape and dtype is not None and dtype.kind in "iu":
            steps, offsets = arrays.steps_of(array)
            ids = arrays.to_numpy(steps)
            for at in ((ids < 0) | (ids >= len(vocab))).nonzero()[0][:1]:
                row = first + int(offsets.searchsorted(at, "right")) - 1
                raise ValueError(f"Column {name!r}, row {row}: the id {ids[at]} is not in {vocab}.")
            yield name


@lru_cache(maxsize=8)
def _our_notes(text: bytes) -> tuple[Vocab | None, dict[str, Any]]:
    vocab, settings = json.loads(text)
    return vocab and Vocab.from_json(vocab), settings


def _class_names(schema: pa.Schema) -> dict[str, Vocab | None]:
    """The names that Hugging Face keeps for its label columns."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        name: Vocab("label", tuple(feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
    }
