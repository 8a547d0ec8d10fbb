"""Open or verify a store, here or at a URL."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import cores
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data.rows import Rows
from lengthwise.data.store.cache import Cache
from lengthwise.data.store.columns import MappedColumn, Stored
from lengthwise.data.store.folder import read_manifest
from lengthwise.data.store.manifest import NAME, Manifest
from lengthwise.data.store.mapped import Mapped, check_sum
from lengthwise.data.store.remote import TRANSFERS, Remote, is_url
from lengthwise.data.store.store import Store

_SUMMED_ON_OPEN = 4 << 20  # The checksums of a store this small take no time worth saving.
_PARSED_ON_OPEN = 16 << 20  # Nor do the offsets of one this small.


class Opened(NamedTuple):
    rows: Rows
    path: str
    sha256: str  # Of the manifest, so it tells when the store has been replaced.
    cache_bytes: int | None = None


def open_store(path: PathLike, cache_bytes: int | None = None) -> Opened:
    if cache_bytes is None:
        return _with_manifest(path, _mapped)
    url = str(path) if is_url(path) else Path(path).expanduser().resolve().as_uri()
    return _with_manifest(url, partial(_streamed, cache_bytes))


def verify_store(path: PathLike) -> Opened:
    return _with_manifest(path, _verified)


def _with_manifest(path: PathLike, open_from: Callable[[Path | Remote, Manifest], Opened]) -> Opened:
    place = Remote(str(path)) if is_url(path) else Path(path).expanduser()
    manifest = _read_manifest(place)
    while True:
        try:
            return open_from(place, manifest)
        except FileNotFoundError:
            # A writer may have replaced the store since its manifest was read.
            tried = manifest
            manifest = _read_manifest(place)
            if manifest.sha256 == tried.sha256:
                raise


def _read_manifest(place: Path | Remote) -> Manifest:
    where, data = (place, read_manifest(place)) if isinstance(place, Path) else (place.name, place.read_manifest())
    if data is None:
        raise FileNotFoundError(f"There is no store at {where}: it has no {NAME}. `lengthwise prepare` makes one.")
    return Manifest.decode(data, where)


def _store(place: Path | Remote, manifest: Manifest) -> tuple[Store, Mapped]:
    files = Mapped(place, manifest) if isinstance(place, Path) else Mapped(place.cache, manifest, place)
    return Store(manifest, files, files.folder), files


def _opened(place: Path | Remote, store: Store) -> Opened:
    manifest = store.manifest
    rows = Rows({name: MappedColumn(store, name) for name in manifest.fields}, manifest.notes)
    return Opened(rows, str(place.resolve()) if isinstance(place, Path) else place.url, manifest.sha256)


def unread(place: Path | Remote, manifest: Manifest) -> Opened:
    """A store that is known to be whole. One at a URL is copied only when its rows are first used."""
    store, files = _store(place, manifest)
    if isinstance(place, Path):
        files.map_all()
    return _opened(place, store)


def _mapped(place: Path | Remote, manifest: Manifest) -> Opened:
    store, files = _store(place, manifest)
    files.map_all()
    try:
        _check_if_small(store, files.folder)
    except ValueError:
        if isinstance(place, Path):
            raise
        store, files = _store(place, manifest)
        files.map_all(doubts_copy=True)
    return _opened(place, store)


def _check_if_small(store: Store, folder: Path) -> None:
    if store.bytes <= _PARSED_ON_OPEN or store.manifest.schema is None:
        len(store.table)
    if store.bytes <= _SUMMED_ON_OPEN:
        for shard in store.manifest.shards:
            check_sum(folder, shard.data)


def _verified(place: Path | Remote, manifest: Manifest) -> Opened:
    """It is the store at the URL that is verified, and not its copy."""
    if isinstance(place, Remote):
        list(on_threads_if_several(place.pass_through, iter(manifest.files), TRANSFERS))
        return unread(place, manifest) if manifest.schema is not None else _mapped(place, manifest)
    store, files = _store(place, manifest)
    len(store.table)
    for file in manifest.files:
        files.whole(file)
    list(on_threads_if_several(lambda file: check_sum(place, file), iter(manifest.files), cores()))
    return _opened(place, store)


def _streamed(cache_bytes: int, remote: Path | Remote, manifest: Manifest) -> Opened:
    assert isinstance(remote, Remote)
    largest = max(shard.largest_block or shard.bytes for shard in manifest.shards)
    if cache_bytes < largest:
        raise ValueError(
            f"cache_bytes={cache_bytes:,} cannot hold even one block of {remote.name}, which has up to {largest:,} "
            "bytes. Allow more: a tenth of the store, or 2 GiB for each rank on this machine, is enough for most."
        )
    store = Store(manifest, Cache(remote, cache_bytes), remote.name)
    rows = Rows({name: Stored(store, name) for name in manifest.fields}, manifest.notes)
    return Opened(rows, remote.url, manifest.sha256, cache_bytes)
