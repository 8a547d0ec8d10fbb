"""The files of a store at a URL. Transfers are checked, and tried again when they break."""

import errno
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from threading import Event
from time import monotonic
from urllib.parse import urlsplit

import pyarrow as pa

from lengthwise.data.store import manifest as manifests
from lengthwise.data.store.manifest import File
from lengthwise.data.store.shards import Span, sha256_of

TRANSFERS = 16  # At a time. A bucket takes tens of milliseconds to answer, and gives each about 80 MB a second.
PATIENCE = 60  # The seconds for which a server may be away.
_ATTEMPTS = 3  # For a server that answers, but not with the right bytes.
_BUFFER = 8 << 20
_OPEN_OBJECTS = 4096
_BUCKETS = ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az")
_MISMATCH = "its checksum does not match the manifest"


def is_url(path: object) -> bool:
    return isinstance(path, str) and re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


class Remote:
    def __init__(self, url: str) -> None:
        from pyarrow import fs

        self.url, parts = url, urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # with no secret in it
        native = parts.scheme in ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")
        try:
            self._fs, root = fs.FileSystem.from_uri(url if native else "fsspec+" + url.removeprefix("fsspec+"))
        except (ValueError, OSError) as error:
            raise ValueError(f"Cannot open {self.name}: {str(error).replace(url, self.name)}") from None
        scheme = parts.scheme.removeprefix("fsspec+")
        self._is_bucket = scheme in _BUCKETS
        self.is_shared = scheme not in ("memory", "file", "local")  # It means the same on other machines.
        self._fsspec = None if native else self._fs.handler.fs
        self._root = root.rstrip("/")
        # Opening an object takes a request of its own, and holds no descriptor.
        self._opened = lru_cache(_OPEN_OBJECTS if self._is_bucket else 0)(self._fs.open_input_file)
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lengthwise"
        key = hashlib.sha256(f"{self.name.rstrip('/')}?{parts.query}".encode()).hexdigest()[:24]
        self.cache = Path(os.environ.get("LENGTHWISE_CACHE") or home) / key

    def __reduce__(self) -> tuple[object, ...]:
        return Remote, (self.url,)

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

    def listed(self) -> set[str]:
        """The files of the store that is there now, if any."""
        return set(manifests.FILE_NAME.findall((self._manifest_to_replace() or b"").decode(errors="replace")))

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

    def read(self, name: str, offset: int, size: int) -> pa.Buffer:
        """Some bytes of a file, unchecked."""
        if self._fsspec is not None:  # Its open files would read megabytes ahead.
            return pa.py_buffer(self._fsspec.cat_file(self._path(name), offset, offset + size))
        return pa.py_buffer(self._opened(self._path(name)).read_at(size, offset))

    def fetch(self, span: Span, stopped: Event | None = None, checks: bool = True) -> pa.Buffer:
        """The bytes of a span. Setting `stopped` calls it off."""

        def attempt() -> pa.Buffer:
            if stopped is not None and stopped.is_set():
                raise InterruptedError("it is no longer needed")
            data = self.read(span.file.file, span.offset, span.size)
            if checks and not span.matches(data):
                raise ValueError(_MISMATCH)
            return data

        return self._retried("fetch", span.file.file, attempt, stopped)

    def _pieces(self, file: File) -> Iterator[pa.Buffer]:
        with self._fs.open_input_stream(self._path(file.file)) as source:
            while len(piece := source.read_buffer(_BUFFER)):
                yield piece

    def pass_through(self, file: File, consume: Callable[[Iterator[pa.Buffer]], str] = sha256_of) -> None:
        """Fetch a file of any size, and check it. `consume` takes its pieces, and gives their SHA-256."""

        def attempt() -> None:
            if consume(self._pieces(file)) != file.sha256:
                raise ValueError(_MISMATCH)

        self._retried("fetch", file.file, attempt)

    def holds(self, file: File) -> bool:
        with suppress(OSError):
            return sha256_of(self._pieces(file)) == file.sha256
        return False

    def size_of(self, name: str) -> int | None:
        with _if_permitted():
            return self._fs.get_file_info(self._path(name)).size
        return None

    def put(self, name: str, data: pa.Buffer | bytes) -> None:
        """An object appears whole, once it is closed. A file does not, so it gets its real name only then."""

        def attempt() -> None:
            target = self._path(name if self._is_bucket else f"{name}.{os.urandom(6).hex()}.part")
            if not self._is_bucket:
                self._fs.create_dir(self._root)
            with self._fs.open_output_stream(target) as file:
                file.write(data)
            if not self._is_bucket:
                self._fs.move(target, self._path(name))

        self._retried("write", name, attempt)

    def delete(self, name: str) -> None:
        with _if_permitted(), suppress(FileNotFoundError):
            self._fs.delete_file(self._path(name))

    def _retried[Result](
        self, verb: str, name: str, attempt: Callable[[], Result], stopped: Event | None = None
    ) -> Result:
        stopped, deadline = stopped or Event(), None
        for attempts in count(1):
            try:
                return attempt()
            except (OSError, ValueError) as error:
                self._opened.cache_clear()
                deadline = deadline or monotonic() + PATIENCE
                is_over = attempts >= _ATTEMPTS if _is_an_answer(error) else monotonic() > deadline
                if is_over or stopped.wait(min(0.02 * 2**attempts, 1)):
                    raise self._failure(verb, name, error) from None
        raise AssertionError

    def _failure(self, verb: str, name: str, error: Exception) -> Exception:
        cause = str(error)
        if verb == "fetch" and _is_an_answer(error):
            with suppress(OSError):
                if name not in self.listed():
                    cause = "the store was replaced or removed after it was opened. Load it again"
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        return (ValueError if isinstance(error, ValueError) else kind)(f"Cannot {verb} {self.name}/{name}: {cause}")


def _is_denial(error: Exception) -> bool:
    return isinstance(error, PermissionError) or bool(re.search("ACCESS_DENIED|PERMISSION_DENIED", str(error)))


def _is_an_answer(error: Exception) -> bool:
    """Whether waiting is unlikely to help."""
    is_of_a_disk = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
    return isinstance(error, ValueError | FileNotFoundError) or is_of_a_disk or _is_denial(error)


@contextmanager
def _if_permitted() -> Iterator[None]:
    """Writing needs no more than the rights to put and to get."""
    try:
        yield
    except OSError as error:
        if not _is_denial(error):
            raise
