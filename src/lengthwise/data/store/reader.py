"""Open a store, here or at a URL."""

from pathlib import Path
from typing import NamedTuple

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import cores
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data.rows import Rows
from lengthwise.data.store.folder import locked, read_manifest, remove_unlisted
from lengthwise.data.store.manifest import NAME, Manifest
from lengthwise.data.store.remote import Remote, is_url
from lengthwise.data.store.shards import check_sum, open_shards


class Opened(NamedTuple):
    rows: Rows
    path: str
    sha256: str  # Of the manifest, so it tells when the store has been replaced.


def open_store(path: PathLike, every_byte: bool = False) -> Opened:
    remote = Remote(str(path)) if is_url(path) else None
    folder = remote.cache if remote else Path(path).expanduser()
    manifest = _read_manifest(folder, remote)
    while True:
        try:
            if remote is None:
                return Opened(_checked(folder, manifest, every_byte), str(folder.resolve()), manifest.sha256)
            with locked(folder, wait=True):
                remove_unlisted(folder, manifest)
                return Opened(_fetched(remote, manifest, every_byte), str(path), manifest.sha256)
        except FileNotFoundError:
            # A writer may have replaced the store since its manifest was read.
            tried = manifest
            manifest = _read_manifest(folder, remote)
            if manifest.sha256 == tried.sha256:
                raise


def _fetched(remote: Remote, manifest: Manifest, every_byte: bool) -> Rows:
    """It is the store at the URL that is verified, and not its copy."""
    (remote.download_afresh if every_byte else remote.download)(manifest)
    try:
        return open_shards(remote.cache, manifest)
    except ValueError:
        remote.download(manifest, doubts_cache=True)
        return open_shards(remote.cache, manifest)


def _checked(folder: Path, manifest: Manifest, every_byte: bool) -> Rows:
    rows = open_shards(folder, manifest, sums=not every_byte)
    if every_byte:
        list(on_threads_if_several(lambda shard: check_sum(folder / shard.file, shard), iter(manifest.shards), cores()))
    return rows


def _read_manifest(folder: Path, remote: Remote | None) -> Manifest:
    where = remote.name if remote else folder
    data = remote.read_manifest() if remote else read_manifest(folder)
    if data is None:
        raise FileNotFoundError(f"There is no store at {where}: it has no {NAME}. `lengthwise prepare` makes one.")
    return Manifest.decode(data, where)
