"""Read conversations into ids, with the assistant's turns marked as targets."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import brief, one_of, whole
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.field import Field
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import Vocab
from lengthwise.formats import files
from lengthwise.formats.chat.records import ROLES, chats_of
from lengthwise.formats.chat.template import Template, Written
from lengthwise.formats.engines import Engine
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.hugging_face import Pretrained, vocab_of
from lengthwise.formats.lines import line_blocks
from lengthwise.formats.objects import arrow
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.jsonl import JsonBlock, json_lines
from lengthwise.formats.table.table import JSON_SUFFIXES, Table

_RECORDS_A_TASK = 128
_Task = tuple[list[tuple[str, Json]], Notes]  # The place of each record, and the record or its line of JSON.


def read_chat(
    path: files.Paths | Iterable[Mapping[str, Json]],
    tokenizer: PathLike | Pretrained,
    *,
    template: str | None = None,
    roles: Mapping[str, str] | None = None,
    max_length: int | None = None,
    on_error: OnError = "raise",
    encoding: str = "utf-8",
    delimiter: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """Conversations as the column `text`, through the model's chat template. `text_mask` is 1 on the assistant's turns.

    It takes JSON, JSON Lines, CSV and Parquet files, or dicts: `messages`, ShareGPT, Alpaca or prompt and completion.
    Preference pairs give `chosen` and `rejected`, each with its mask. `template` replaces the tokenizer's, and `roles`
    maps further names to "system", "user", "assistant" or "tool". Chats over `max_length` tokens are left out, and
    counted. With `on_error="skip"`, so are bad records. See `read_text` and `read_with` for the other options.
    """
    for role in (roles or {}).values():
        one_of("Each value of `roles`", role, ("system", "user", "assistant", "tool"))
    known_roles = ROLES | {name.strip().lower(): role for name, role in (roles or {}).items()}
    writer = Template(tokenizer, template)
    most = None if max_length is None else whole("max_length", max_length)
    read = _Read(writer, vocab_of(writer.tokenizer, None), known_roles, most, on_error)
    options = Run(out, overwrite, shard_bytes, engine, workers, progress)
    is_listed = isinstance(path, list | tuple) and all(isinstance(each, str | os.PathLike) for each in path)
    if not is_listed and not isinstance(path, str | os.PathLike):
        records = (
            (f"Row {row}", record)
            for row, record in enumerate(map(_without_nulls, path) if hasattr(path, "features") else path)
        )
        return run(read, _tasks(records, Notes()), "The input", options, check=_check_one_kind)
    paths = files.files_in(path)  # type: ignore[arg-type]
    tasks = chain.from_iterable(map(partial(_tasks_in, TableOptions(encoding, delimiter, True)), paths))
    return run(read, tasks, files.named(paths), options, check=_check_one_kind)


def _check_one_kind(columns: list[str]) -> None:
    if "text" in columns and "chosen" in columns:
        raise ValueError("Some records are preference pairs, and some are single chats. Read the two kinds apart.")


def _tasks(records: Iterator[tuple[str, Json]], notes: Notes) -> Iterator[_Task]:
    while some := list(islice(records, _RECORDS_A_TASK)):
        yield some, notes
        notes = Notes()


def _tasks_in(options: TableOptions, path: Path) -> Iterator[_Task]:
    if files.suffix(path) == ".parquet":
        rows = (_without_nulls(row) for table in arrow.tables_of(path, []) for row in table.to_pylist())
        return _tasks(((f"{path}, row {number}", row) for number, row in enumerate(rows)), Notes())
    if files.suffix(path) in JSON_SUFFIXES:  # A `Table` would stop at a bad line among the first.
        blocks = json_lines(line_blocks(path, options.encoding))
        return _tasks((line for block in blocks for line in JsonBlock(block).placed_lines()), Notes())
    table = Table(path, options, ["instruction", "prompt", "question", "messages", "conversations", "chosen"])
    return _tasks(_records_in(table), table.notes)


def _without_nulls(value: Json) -> Json:
    """Arrow gives every object the keys of all others, which would become arguments of calls to tools."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _records_in(table: Table) -> Iterator[tuple[str, Json]]:
    for block in table.blocks():
        if isinstance(block, JsonBlock):
            yield from block.placed_lines()
        else:
            cells = [each.to_pylist() for each in block.texts(range(table.width), keeps_spaces=True)]
            yield from zip(block.places(), (dict(zip(table.names, row)) for row in zip(*cells)))


@dataclass(frozen=True)
class _Read:
    template: Template
    vocab: Vocab
    roles: Mapping[str, str]
    max_length: int | None
    on_error: OnError

    def __call__(self, task: _Task) -> Rows:
        records, notes = task
        faults = Faults(self.on_error, "chats")
        written: dict[str, list[Written]] = {}
        for place, record in records:
            try:
                for name, each in self._written(record, faults).items():
                    written.setdefault(name, []).append(each)
            except ValueError as error:
                faults.add(f"{place}: {error}")
        _check_one_kind(list(written))
        columns: dict[str, Column] = {}
        for name, chats in written.items():
            columns[name], columns[f"{name}_mask"] = self._columns(name, chats)
        if self.max_length and columns:
            fits = np.max([column.lengths for column in columns.values()], axis=0) <= self.max_length
            faults.left_out["rows above max_length"] += int((~fits).sum())
            columns = {
                name: ArrowColumn(each.take(np.flatnonzero(fits)), each.stated) for name, each in columns.items()
            }
        return Rows(columns, notes.update(faults))

    def _written(self, record: Json, notes: Notes) -> dict[str, Written]:
        if isinstance(record, bytes):
            try:
                record = json.loads(record)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"not JSON ({getattr(error, 'msg', error)}). Give one object a line.") from None
        record = {"messages": record} if isinstance(record, list) else record
        if not isinstance(record, Mapping):
            raise ValueError(f"{brief(record)} is not a record with keys.")
        chats = chats_of(record, self.roles)
        written = {name: self.template.write(chat) for name, chat in chats.items()}
        if not all(each.targets for each in written.values()):
            raise ValueError("the assistant says nothing in it, so there is nothing to learn.")
        tools = next(iter(chats.values())).tools
        if tools and not self.template.shows_tools(tools):
            notes.left_out["lists of tools, which this chat template does not write"] += 1
        return written

    def _columns(self, name: str, chats: list[Written]) -> tuple[Column, Column]:
        encoded = self.template.tokenizer(
            [chat.text for chat in chats],
            add_special_tokens=False,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )
        offsets = arrays.starts_of(list(map(len, encoded["input_ids"])))
        ids = np.fromiter(chain.from_iterable(encoded["input_ids"]), self.vocab.dtype, offsets[-1])
        mask = np.zeros(len(ids), np.uint8)
        for chat, first, places in zip(chats, offsets.tolist(), encoded["offset_mapping"]):
            for span in chat.targets:  # A token belongs to the span in which it ends.
                start, stop = (first + bisect_right(places, edge, key=itemgetter(1)) for edge in span)
                mask[start:stop] = 1
        field = Field("tokens", vocab=self.vocab, targets=(f"{name}_mask",))
        return ArrowColumn(arrays.sequences(ids, offsets), field), ArrowColumn(
            arrays.sequences(mask, offsets), Field("mask")
        )
