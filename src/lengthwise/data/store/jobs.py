"""The work of writing one shard, which may run on another machine, and the workers that it runs on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from lengthwise.base.aliases import Foreign
from lengthwise.data import arrays, merge
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import ENCODED
from lengthwise.data.column import Column
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows, join
from lengthwise.data.store.manifest import File, Manifest, Shard
from lengthwise.data.store.outline import outline_of
from lengthwise.data.store.places import Place
from lengthwise.data.store.shards import Span, encoded, with_crcs


class Piece(NamedTuple):
    """Rows on their way into a store, and what its writer has to know of them."""

    rows: Rows | Foreign  # On Ray, a reference to them.
    count: int  # type: ignore[assignment]
    bytes: int
    columns: list[str]
    notes: Notes
    shares_recordings: bool

    @classmethod
    def of(cls, rows: Rows) -> Piece:
        data = [column.arrow() for column in rows.by_name.values()]
        audio = [chunk for each in data if each.type == ENCODED for chunk in each.chunks]
        shares = any(arrays.to_numpy(chunk.field("recording")).any() for chunk in audio)
        return cls(rows, len(rows), sum(each.nbytes for each in data), rows.columns, rows.notes, shares)


class Workers(Protocol):
    at_once: int  # The shards that may be under way.

    def submit(self, job: Callable[..., Manifest], place: Place, *args: object) -> Callable[[], Manifest]:
        """Start `job(place, *args)`, and give a function that waits for its result."""

    def settle(self) -> None:
        """Return once no job is running."""


class OneThread:
    """It writes a shard while the rows of the next are read."""

    at_once = 1

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="lengthwise")

    def submit(self, job: Callable[..., Manifest], place: Place, *args: object) -> Callable[[], Manifest]:
        future: Future[Manifest] = self._pool.submit(job, place, *args)
        return future.result

    def settle(self) -> None:
        self._pool.shutdown()


class Form(NamedTuple):
    """How a shard is written."""

    number: int
    block_bytes: int | None  # With None, it is one block and has no outline.
    models: dict[str, Column] | None = None  # The types and ids of its columns, if those are not its rows' own.
    record: Path | None = None  # Where its manifest is kept, for a run that carries on after a kill.


def write_shard(place: Place, form: Form, *pieces: Rows) -> Manifest:
    """Gives a manifest of this shard alone, since a later one may bring new tokens or wider types."""
    rows = join(pieces)
    models = rows.by_name if form.models is None else form.models
    data = []
    for name, model in models.items():
        (column,) = merge.converted([merge.or_empty(rows.by_name.get(name), model, len(rows))], model)
        data.append(arrays.copied(column))  # A slice, unlike its copy, would be padded with its neighbours' bytes.
    table = pa.RecordBatch.from_arrays(data, list(models))
    manifest = manifest_of(models, rows.notes)
    content, blocks = encoded(table, form.number, form.block_bytes)

    def put_outline() -> File:
        return place.put(form.number, "outline", outline_of(table, manifest.fields, with_crcs(content, blocks)))

    with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as pool:
        outlined = None if form.block_bytes is None else pool.submit(put_outline)
        file = place.put(form.number, "arrow", content)
        outline = None if outlined is None else outlined.result()
    with_missing = [name for name, column in zip(models, data) if column.null_count]
    largest = max(size for *_, size in blocks)
    manifest.shards.append(Shard(file.file, len(table), file.bytes, file.sha256, outline, largest, with_missing))
    if form.record is not None and form.record.parent.is_dir():
        form.record.write_bytes(manifest.encode())  # This needs no sync, since a truncated manifest fails its checksum.
    return manifest


def rewrite_shard(place: Place, form: Form, waiting: Manifest) -> Manifest:
    (shard,) = waiting.shards
    table = Span(shard.data).table(place.get(shard.data), None, place.folder)
    columns = {name: ArrowColumn(table[name], field) for name, field in waiting.fields.items()}
    return write_shard(place, form, Rows(columns, waiting.notes))


def manifest_of(columns: dict[str, Column], notes: Notes) -> Manifest:
    """With no shards yet."""
    schema = pa.schema([(name, column.type) for name, column in columns.items()])
    types = {column.name: str(column.type) for column in schema}
    return Manifest(types, {name: column.stated for name, column in columns.items()}, [], notes, schema)
