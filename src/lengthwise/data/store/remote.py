"""Keep a local copy of a store that lives at a URL. All reading and writing happens on that copy."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa

from lengthwise.base.threads import on_threads
from lengthwise.data.store import manifest as manifests
from lengthwise.data.store.folder import write_synced
from lengthwise.data.store.manifest import Manifest, Shard
from lengthwise.data.store.shards import check_sum

_TRANSFERS = 8
_ATTEMPTS = 3
_BUFFER = 8 << 20
_BUCKETS = ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az")
_CHECKED = 1_000_000_000  # A cached shard gets this modification time once its sum is known to be right.


def is_url(path: object) -> bool:
    return isinstance(path, str) and re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


class Remote:
    def __init__(self, url: str) -> None:
        from pyarrow import fs

        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # with no secret in it
        native = parts.scheme in ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")
        try:
            self._fs, root = fs.FileSystem.from_uri(url if native else "fsspec+" + url.removeprefix("fsspec+"))
        except (ValueError, OSError) as error:
            raise ValueError(f"Cannot open {self.name}: {str(error).replace(url, self.name)}") from None
        self._is_bucket = parts.scheme.removeprefix("fsspec+") in _BUCKETS
        self._root = root.rstrip("/")
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lengthwise"
        key = hashlib.sha256(f"{self.name.rstrip('/')}?{parts.query}".encode()).hexdigest()[:24]
        self.cache = Path(os.environ.get("LENGTHWISE_CACHE") or home) / key

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def read_manifest(self) -> bytes | None:
        try:
            with self._fs.open_input_stream(self._path(manifests.NAME)) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def _manifest_to_replace(self) -> bytes | None:
        """To one who may not list a bucket, it refuses a missing object just as it does a forbidden one."""
        with _if_permitted():
            return self.read_manifest()
        return None

    def check_replaceable(self, overwrite: bool) -> None:
        from pyarrow import fs

        manifest = self._manifest_to_replace()
        names = [] if manifest is None else [manifests.NAME]
        with _if_permitted():
            names = [
                info.base_name for info in self._fs.get_file_info(fs.FileSelector(self._root, allow_not_found=True))
            ]
        manifests.check_replaceable(
            self.name, [name for name in names if not name.endswith(".part")], manifest, overwrite
        )

    def download(self, manifest: Manifest, doubts_cache: bool = False) -> None:
        """Bring the shards that the cache lacks, or has in a damaged state. The caller holds the cache's lock."""

        def bring(shard: Shard) -> None:
            if not _has(self.cache / shard.file, shard, doubts_cache):
                self._download(shard)

        list(on_threads(bring, manifest.shards, _TRANSFERS))

    def download_afresh(self, manifest: Manifest) -> None:
        """Fetch and check every shard, whatever the cache holds."""
        list(on_threads(self._download, manifest.shards, _TRANSFERS))

    def _download(self, shard: Shard) -> None:
        scratch = self.cache / f"{shard.file}.part"
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                with self._fs.open_input_stream(self._path(shard.file)) as source:
                    write_synced(scratch, iter(lambda: source.read(_BUFFER), b""))
                check_sum(scratch, shard)
                os.utime(scratch, (_CHECKED, _CHECKED))
                scratch.replace(self.cache / shard.file)
                return
            except (OSError, ValueError) as error:
                scratch.unlink(missing_ok=True)
                if attempt == _ATTEMPTS:
                    cause = "its checksum does not match the manifest" if isinstance(error, ValueError) else error
                    raise type(error)(f"Cannot fetch {self.name}/{shard.file}: {cause}") from None

    def upload(self, manifest: Manifest, overwrite: bool) -> None:
        """Publish the store in the cache: the shards first, and the manifest last."""
        if not self._is_bucket:
            self._fs.create_dir(self._root)
        old = set(manifests.SHARD_NAME.findall((self._manifest_to_replace() or b"").decode()))

        def send(shard: Shard) -> None:
            if shard.file not in old or not self._holds(shard):
                self._upload(shard.file)

        list(on_threads(send, manifest.shards, _TRANSFERS))
        self.check_replaceable(overwrite)
        self._upload(manifests.NAME)
        # Only the old store's shards go: any others may be those of a writer that is still at work.
        for name in old - set(manifests.SHARD_NAME.findall((self.read_manifest() or b"").decode())):
            with _if_permitted(), suppress(FileNotFoundError):
                self._fs.delete_file(self._path(name))

    def _holds(self, shard: Shard) -> bool:
        digest = hashlib.sha256()
        with suppress(OSError), self._fs.open_input_stream(self._path(shard.file)) as source:
            while block := source.read(_BUFFER):
                digest.update(block)
        return digest.hexdigest() == shard.sha256

    def _upload(self, name: str) -> None:
        """An object appears whole, once it is closed. A file does not, so it gets its real name only then."""
        target = self._path(name if self._is_bucket else f"{name}.{os.urandom(6).hex()}.part")
        with pa.memory_map(str(self.cache / name)) as source:
            data = source.read_buffer()
        with self._fs.open_output_stream(target) as file:
            file.write(data)
        if not self._is_bucket:
            self._fs.move(target, self._path(name))


@contextmanager
def _if_permitted() -> Iterator[None]:
    """Writing needs no more than the rights to put and to get."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, PermissionError) and not re.search("ACCESS_DENIED|PERMISSION_DENIED", str(error)):
            raise


def _has(path: Path, shard: Shard, is_doubted: bool) -> bool:
    """A shard's sum is checked again only if something has written to it since."""
    try:
        status = path.stat()
        if is_doubted or (status.st_size, status.st_mtime) != (shard.bytes, _CHECKED):
            check_sum(path, shard)
            os.utime(path, (_CHECKED, _CHECKED))
    except (FileNotFoundError, ValueError):
        return False
    return True
