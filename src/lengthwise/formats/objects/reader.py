"""Read what is in Python already: dicts, Arrow tables, Hugging Face datasets; and Parquet files."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Unpack

import pyarrow as pa

from lengthwise.base.checks import as_list, brief
from lengthwise.data import arrays
from lengthwise.data.conform import conform
from lengthwise.data.dataset import NOTES, Dataset, of_arrays
from lengthwise.data.rows import arrays_of_rows
from lengthwise.data.vocab import Vocab
from lengthwise.formats.objects import arrow
from lengthwise.formats.runner import RunOptions, run
from lengthwise.formats.tokenize import Tokenizer, TokenOptions, token_options
from lengthwise.formats.vocabs import Where, label_ids, labels_of


class ObjectOptions(RunOptions, TokenOptions, total=False):
    text: str | Sequence[str]  # columns of texts to tokenize, or of lists of tokens
    tokenizer: Any
    vocab: Any  # of the text columns
    label: str | Sequence[str]  # columns of class names, to turn into ids
    label_vocab: Any


def from_rows(rows: Iterable[Mapping[str, Any]], **options: Unpack[ObjectOptions]) -> Dataset:
    """A dataset from dicts. Lists, arrays and tensors become sequences, and keep their types.

    >>> from_rows([{"x": [5, 6, 7], "y": 1}, {"x": [8], "y": 0}]).lengths("x").tolist()
    [3, 1]
    """
    tables = (pa.Table.from_arrays(list(each.values()), list(each)) for each in arrays_of_rows(rows))
    return _run(tables, "from_rows", True, dict(options))


def from_arrow(table: Any, columns: Sequence[str] | None = None, **options: Unpack[ObjectOptions]) -> Dataset:
    """A dataset from a pyarrow table, a Hugging Face dataset, a data frame, or Parquet files."""
    source = table if arrow.is_path(table) else "The table"
    return _run(arrow.tables_of(table, columns), source, False, dict(options))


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
        if not set(self.text + self.label) <= set(table.column_names):
            table = table.flatten()  # they may be fields, as in "translation.en"
            arrow.chosen(table.column_names, self.text + self.label)
        columns = {name: arrays.whole_array(data) for name, data in zip(table.column_names, table.columns)}
        if not self.conformed:
            columns = {name: conform(array, name, first) for name, array in columns.items()}
        notes = {each.name: _our_notes(each.metadata[NOTES]) for each in table.schema if NOTES in (each.metadata or ())}
        vocabs = _class_names(table.schema) | {name: vocab for name, (vocab, _) in notes.items()}

        def where(row: int) -> str:
            return f"Row {first + row}"

        if self.text:
            ids, vocab = self.tokenizer(_texts({name: columns[name] for name in self.text}, where), where)
            columns |= zip(self.text, ids)
            vocabs |= dict.fromkeys(self.text, vocab)
        elif self.given is not None:
            vocabs |= dict.fromkeys(_id_columns(columns, self.given, first), self.given)
        for name in self.label:
            columns[name], vocabs[name] = self._labels(columns[name], vocabs.get(name), where)
        settings = {name: each for name, (_, each) in notes.items()}
        return of_arrays({name: (array, vocabs.get(name), settings.get(name, {})) for name, array in columns.items()})

    def _labels(self, column: pa.Array, own: Vocab | None, where: Where) -> tuple[pa.Array, Vocab]:
        """One class for each row or, as with tags, for each step."""
        if pa.types.is_large_list(column.type):
            steps, offsets = arrays.steps_of(column)
            ids, vocab = self._labels(steps, own, lambda at: where(int(offsets.searchsorted(at, "right")) - 1))
            return arrays.sequences(ids, offsets), vocab
        found = column.to_pylist()
        if own:  # Hugging Face marks a row that has no label with -1
            found = list(map(dict(enumerate(own.tokens)).get, found))
        labels, vocab = label_ids(found, self.label_vocab or own, where)
        return arrays.from_numpy(labels), vocab


def _texts(columns: dict[str, pa.Array], where: Where) -> list[pa.Array]:
    """The columns, which must all be texts, or all lists of tokens."""
    split = any(pa.types.is_large_list(array.type) for array in columns.values())
    kind = pa.large_list(pa.large_string()) if split else pa.large_string()
    for name, array in columns.items():
        if array.null_count or array.type not in (kind, arrays.UNTYPED) or (split and array.flatten().null_count):
            rows = array.to_pylist()
            row = next((at for at, each in enumerate(rows) if each is None or (type(each) is list and None in each)), 0)
            raise ValueError(f"{where(row)}: {name!r} is {brief(rows[row])}, not text.")
    return [array.cast(kind) for array in columns.values()]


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
