"""Keep a local copy of a store that lives at a URL. All reading and writing happens on that copy."""

import hashlib
import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from lengthwise.base.threads import on_threads
from lengthwise.data.store import manifest as manifests
from lengthwise.data.store.folder import write_synced
from lengthwise.data.store.manifest import Manifest, Shard
from lengthwise.data.store.shards import check_sum

_TRANSFERS = 8
_ATTEMPTS = 3
_BUFFER = 8 << 20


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
        self._root = root.rstrip("/")
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lengthwise"
        key = hashlib.sha256(f"{self.name.rstrip('/')}?{parts.query}".encode()).hexdigest()[:24]
        self.cache = Path(os.environ.get("LENGTHWISE_CACHE") or home) / key

    def _names(self) -> list[str]:
        from pyarrow import fs

        return [info.base_name for info in self._fs.get_file_info(fs.FileSelector(self._root, allow_not_found=True))]

    def read_manifest(self) -> bytes | None:
        try:
            with self._fs.open_input_stream(f"{self._root}/{manifests.NAME}") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def check_replaceable(self, overwrite: bool) -> None:
        names = [name for name in self._names() if not name.endswith(".part")]
        manifests.check_replaceable(self.name, names, self.read_manifest(), overwrite)

    def download(self, manifest: Manifest) -> None:
        """Bring the shards that the cache lacks. The caller holds the cache's lock."""
        missing = [shard for shard in manifest.shards if not _has(self.cache, shard)]
        list(on_threads(self._download, missing, _TRANSFERS))

    def _download(self, shard: Shard) -> None:
        scratch = self.cache / f"{shard.file}.part"
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                with self._fs.open_input_stream(f"{self._root}/{shard.file}") as source:
                    write_synced(scratch, iter(lambda: source.read(_BUFFER), b""))
                check_sum(scratch, shard)
                scratch.replace(self.cache / shard.file)
                return
            except (OSError, ValueError) as error:
                scratch.unlink(missing_ok=True)
                if attempt == _ATTEMPTS:
                    cause = "its checksum does not match the manifest" if isinstance(error, ValueError) else error
                    raise type(error)(f"Cannot fetch {self.name}/{shard.file}: {cause}") from None

    def upload(self, manifest: Manifest, overwrite: bool) -> None:
        """Publish the store in the cache: the shards first, and the manifest last."""
        self._fs.create_dir(self._root)
        old = self.read_manifest()
        list(on_threads(self._upload, [shard.file for shard in manifest.shards], _TRANSFERS))
        self.check_replaceable(overwrite)
        self._upload(manifests.NAME)
        # Only the old store's shards go: any others may be those of a writer that is still at work.
        stale = set(manifests.SHARD_NAME.findall((old or b"").decode()))
        stale -= set(manifests.SHARD_NAME.findall((self.read_manifest() or b"").decode()))
        for name in stale.intersection(self._names()):
            self._fs.delete_file(f"{self._root}/{name}")

    def _upload(self, name: str) -> None:
        # Closing a stream publishes it even after an error, so it gets its real name only when it is whole.
        scratch = f"{self._root}/{name}.{os.urandom(6).hex()}.part"
        with (self.cache / name).open("rb") as source, self._fs.open_output_stream(scratch) as file:
            shutil.copyfileobj(source, file, _BUFFER)
        self._fs.move(scratch, f"{self._root}/{name}")


def _has(folder: Path, shard: Shard) -> bool:
    path = folder / shard.file
    return path.is_file() and path.stat().st_size == shard.bytes
