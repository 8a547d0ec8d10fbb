"""The files of a store in a local folder, which may be the whole copy of one at a URL."""

import hashlib
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock

import numpy as np
import pyarrow as pa

from lengthwise.base.threads import on_threads, on_threads_if_several
from lengthwise.data.store.cache import Held
from lengthwise.data.store.folder import locked, remove_unlisted, write_synced
from lengthwise.data.store.manifest import File, Manifest
from lengthwise.data.store.remote import TRANSFERS, Remote
from lengthwise.data.store.shards import Span, damaged

_CHECKED = 1_000_000_000  # A copied file gets this modification time once its checksum is known to be right.
_READERS = 8  # A disk needs several requests to keep busy.


class Mapped:
    """All files are mapped at once, so that they stay as they are if the store is replaced."""

    def __init__(self, folder: Path, manifest: Manifest, remote: Remote | None = None) -> None:
        self.folder, self._manifest, self._remote = folder, manifest, remote
        self._buffers: dict[str, pa.Buffer] = {}
        self._lock = Lock()

    def map_all(self, doubts_copy: bool = False) -> None:
        """Copy the store first, if it is at a URL. With `doubts_copy`, the files that are here already are checked."""
        with self._lock:
            if self._buffers and not doubts_copy:
                return
            if self._remote is None:
                self._buffers = self._map_files()
                return
            with locked(self.folder, wait=True):
                remove_unlisted(self.folder, self._manifest)
                lacking = [file for file in self._manifest.files if not _has(self.folder, file, doubts_copy)]
                list(on_threads(self._download, lacking, TRANSFERS // 2))
                self._buffers = self._map_files()

    def _map_files(self) -> dict[str, pa.Buffer]:
        buffers = {}
        for file in self._manifest.files:
            # The rows can be read without the outlines and the index.
            with suppress(*() if file.file.endswith(".arrow") else (FileNotFoundError, ValueError)):
                buffers[file.file] = map_file(self.folder, file)
        return buffers

    def _download(self, file: File) -> None:
        assert self._remote is not None
        scratch = self.folder / f"{file.file}.part"

        def write(pieces: Iterator[pa.Buffer]) -> str:
            digest = hashlib.sha256()
            write_synced(scratch, (digest.update(piece) or piece for piece in pieces))  # type: ignore[func-returns-value]
            return digest.hexdigest()

        try:
            self._remote.pass_through(file, write)
            os.utime(scratch, (_CHECKED, _CHECKED))
            scratch.replace(self.folder / file.file)
        finally:
            scratch.unlink(missing_ok=True)

    def whole(self, file: File) -> pa.Buffer:
        """A file's bytes, none of which is read yet."""
        self.map_all()
        return self._buffers[file.file] if file.file in self._buffers else map_file(self.folder, file)

    def open(self, spans: Sequence[Span], stopped: Event | None = None) -> Held:
        """Bring some spans into memory. As when a whole store is mapped, the checksums of rows are left to `verify`."""

        def bring(span: Span) -> pa.Buffer:
            data = self.whole(span.file).slice(span.offset, span.size)
            if span.file.file.endswith(".arrow"):
                np.frombuffer(data, np.uint8)[:: mmap.PAGESIZE].max(initial=0)
            elif not span.matches(data):
                raise damaged(self.folder / span.file.file, "its checksum does not match the manifest")
            return data

        return Held(list(on_threads_if_several(bring, iter(spans), _READERS)))


def map_file(folder: Path, file: File) -> pa.Buffer:
    path = folder / file.file
    if not path.is_file():
        raise FileNotFoundError(f"The shard {path} is missing. Copy the store again, or prepare it again.")
    with pa.memory_map(str(path)) as opened:  # the mapping outlives the descriptor
        if opened.size() != file.bytes:
            raise damaged(path, f"it has {opened.size():,} bytes, and the manifest says {file.bytes}")
        return opened.read_buffer()


def check_sum(folder: Path, file: File) -> None:
    with (folder / file.file).open("rb") as opened:
        if hashlib.file_digest(opened, "sha256").hexdigest() != file.sha256:
            raise damaged(folder / file.file, "its checksum does not match the manifest")


def _has(folder: Path, file: File, is_doubted: bool) -> bool:
    """A file's checksum is compared again only if something has written to it since."""
    try:
        status = (folder / file.file).stat()
        if is_doubted or (status.st_size, status.st_mtime) != (file.bytes, _CHECKED):
            check_sum(folder, file)
            os.utime(folder / file.file, (_CHECKED, _CHECKED))
    except FileNotFoundError, ValueError:
        return False
    return True
