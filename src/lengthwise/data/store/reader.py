"""Open and verify stores."""

from os import PathLike
from pathlib import Path

from lengthwise.base.checks import cores
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data.dataset import Dataset
from lengthwise.data.store.folder import locked, read_manifest, remove_unlisted
from lengthwise.data.store.manifest import NAME, Manifest
from lengthwise.data.store.remote import Remote, is_url
from lengthwise.data.store.shards import check_sum, open_shards


def load(path: str | PathLike[str]) -> Dataset:
    """Open a store by memory map. One at a URL is first brought into the local cache."""
    return _open(path)[0]


def verify(path: str | PathLike[str]) -> Dataset:
    """Open a store, and check every byte of it against the sums in its manifest."""
    dataset, folder, manifest = _open(path, sums=False)
    list(on_threads_if_several(lambda shard: check_sum(folder / shard.file, shard), iter(manifest.shards), cores()))
    return dataset


def _open(path: str | PathLike[str], sums: bool = True) -> tuple[Dataset, Path, Manifest]:
    remote = Remote(str(path)) if is_url(path) else None
    folder = remote.cache if remote else Path(path).expanduser()
    manifest = _read_manifest(folder, remote)
    while True:
        try:
            if remote is None:
                return opened(folder, manifest, str(folder.resolve()), sums), folder, manifest
            with locked(folder, wait=True):
                remove_unlisted(folder, manifest)
                remote.download(manifest)
                return opened(folder, manifest, str(path), sums), folder, manifest
        except FileNotFoundError:
            # A writer may have replaced the store since its manifest was read.
            tried, manifest = manifest, _read_manifest(folder, remote)
            if manifest.sha256 == tried.sha256:
                raise


def _read_manifest(folder: Path, remote: Remote | None) -> Manifest:
    where = remote.name if remote else folder
    data = remote.read_manifest() if remote else read_manifest(folder)
    if data is None:
        raise FileNotFoundError(f"There is no store at {where}: it has no {NAME}. `lengthwise prepare` makes one.")
    return Manifest.decode(data, where)


def opened(folder: Path, manifest: Manifest, path: str, sums: bool) -> Dataset:
    """The store in `folder`, which pickles as `path`."""
    dataset = open_shards(folder, manifest, sums)
    dataset.recipe = _load_again, (path, manifest.sha256)
    return dataset


def _load_again(path: str, sha256: str) -> Dataset:
    dataset, folder, manifest = _open(path)
    if manifest.sha256 != sha256:
        raise ValueError(f"The store in {folder} was replaced after this dataset was opened. Load it again.")
    return dataset
