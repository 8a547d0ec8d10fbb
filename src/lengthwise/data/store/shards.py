"""Write one shard, and map shards back into a dataset without trusting them."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa

from lengthwise.base.threads import on_threads
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.rows import Rows
from lengthwise.data.store.folder import write_synced
from lengthwise.data.store.manifest import Manifest, Shard

_CHECKED_ON_OPEN = 4 << 20  # the sums of a store this small take no time worth saving
_OPENED_ON_THREADS = 1 << 30  # opening a store this large is mostly waiting for the disk


class _Parts(list[pa.Buffer]):
    """A file that only notes the buffers that are written to it."""

    closed = False
    write = list.append


def write_shard(columns: dict[str, pa.ChunkedArray], folder: Path, number: int) -> Shard:
    # One batch opens fastest. And a slice, unlike its copy, would be padded with its neighbours' bytes.
    table = pa.RecordBatch.from_arrays(list(map(arrays.copied, columns.values())), list(columns))
    parts = _Parts()
    with pa.ipc.new_file(parts, table.schema) as writer:
        writer.write_batch(table)
    scratch, digest = folder / "shard.part", hashlib.sha256()
    with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as pool:
        written = pool.submit(write_synced, scratch, parts)
        for part in parts:
            digest.update(part)
        written.result()
    shard = Shard(f"{number:05}-{digest.hexdigest()[:16]}.arrow", len(table), sum(map(len, parts)), digest.hexdigest())
    scratch.replace(folder / shard.file)
    return shard


def check_sum(path: Path, shard: Shard) -> None:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != shard.sha256:
            raise _damaged(path, "its checksum does not match the manifest")


def _damaged(path: Path, cause: object) -> ValueError:
    return ValueError(f"{path} is damaged: {cause}. Copy the store again, or prepare it again.")


def open_shards(folder: Path, manifest: Manifest, sums: bool = True) -> Rows:
    """Map a store. This reads and checks all offsets, since kernels trust them, but no values.

    With `sums`, those of a small store are checked too.
    """
    size = sum(shard.bytes for shard in manifest.shards)
    expected = list(manifest.types.items())
    mapping = partial(_map, folder, sums and size <= _CHECKED_ON_OPEN)
    large = size > _OPENED_ON_THREADS
    tables = list(on_threads(mapping, manifest.shards, 8) if large else map(mapping, manifest.shards))
    for shard, table in zip(manifest.shards, tables):
        known = table is not tables[0] and table.schema == tables[0].schema
        if not known and [(column.name, str(column.type)) for column in table.schema] != expected:
            raise _damaged(folder / shard.file, "its columns are not those in the manifest")
    if not tables:
        raise _damaged(folder, "its manifest lists no shard")
    joined = pa.concat_tables(tables)
    columns = {name: ArrowColumn(joined[name], field) for name, field in manifest.fields.items()}
    return Rows(columns, manifest.notes)


def _map(folder: Path, summed: bool, shard: Shard) -> pa.Table:
    path = folder / shard.file
    if not path.is_file():
        raise FileNotFoundError(f"The shard {path} is missing. Copy the store again, or prepare it again.")
    with pa.memory_map(str(path)) as file:  # the mapping outlives the descriptor
        if file.size() != shard.bytes:
            raise _damaged(path, f"it has {file.size():,} bytes, and the manifest says {shard.bytes}")
        data = file.read_buffer()
    try:
        table = pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        table.validate()
        for column in table.columns:
            for chunk in column.chunks:
                # As bytes, strings have their offsets checked and their contents left unread.
                (chunk.view(pa.large_binary()) if column.type == pa.large_string() else chunk).validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise _damaged(path, error) from None
    if len(table) != shard.rows:
        raise _damaged(path, f"it has {len(table):,} rows, and the manifest says {shard.rows}")
    if summed:
        check_sum(path, shard)
    return table
