"""Where the files of a store wait while it is written, and how they are published. A place can be sent to a worker."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from lengthwise.data.store.folder import LOCK, read_manifest, remove_unlisted, write_synced
from lengthwise.data.store.manifest import NAME, File, Manifest, check_replaceable
from lengthwise.data.store.mapped import check_sum, map_file
from lengthwise.data.store.remote import Remote
from lengthwise.data.store.shards import Span, sha256_of

STAGE = ".partial"


class Place(ABC):
    target: Path | Remote
    folder: Path  # A local one, for the lock and for a record of the shards that wait.

    @abstractmethod
    def check_replaceable(self, overwrite: bool) -> None: ...

    def begin(self) -> None:
        """The caller holds the lock."""
        (self.folder / STAGE).mkdir(exist_ok=True)

    @abstractmethod
    def is_reachable(self) -> bool:
        """Whether another process, which has been sent this, can write here."""

    @abstractmethod
    def put(self, number: int, ending: str, data: pa.Buffer) -> File: ...

    @abstractmethod
    def get(self, file: File) -> pa.Buffer: ...

    @abstractmethod
    def has(self, file: File) -> bool:
        """Whether what an earlier run has put is still there."""

    @abstractmethod
    def discard(self, files: Iterable[File]) -> None: ...

    @abstractmethod
    def publish(self, manifest: Manifest, overwrite: bool) -> None: ...


class Folder(Place):
    """Files wait in a hidden folder, and then move into the store's."""

    def __init__(self, folder: Path) -> None:
        self.target = self.folder = folder.absolute()
        self._stage = self.folder / STAGE
        self._token = self._stage / f"{os.urandom(8).hex()}.token"

    def check_replaceable(self, overwrite: bool) -> None:
        folder = self.folder
        if folder.is_dir():
            names = [path.name for path in folder.iterdir() if path.name not in (LOCK, STAGE, ".DS_Store")]
            check_replaceable(folder, names, read_manifest(folder), overwrite)
        elif folder.exists():
            raise FileExistsError(f"{folder} is a file, and a store is a folder. Choose another path.")

    def begin(self) -> None:
        super().begin()
        self._token.touch()

    def is_reachable(self) -> bool:
        return self._token.exists()

    def put(self, number: int, ending: str, data: pa.Buffer) -> File:
        scratch = self._stage / f"{os.urandom(8).hex()}.part"
        with ThreadPoolExecutor(1, thread_name_prefix="lengthwise") as pool:
            written = pool.submit(write_synced, scratch, [data])
            file = File.of(number, ending, len(data), sha256_of([data]))
            written.result()
        scratch.replace(self._stage / file.file)
        return file

    def get(self, file: File) -> pa.Buffer:
        return map_file(self._stage, file)

    def has(self, file: File) -> bool:
        return _is_whole(self._stage, file)

    def discard(self, files: Iterable[File]) -> None:
        for file in files:
            with suppress(PermissionError):  # Windows keeps mapped files.
                (self._stage / file.file).unlink(missing_ok=True)

    def publish(self, manifest: Manifest, overwrite: bool) -> None:
        write_synced(self._stage / "manifest.part", [manifest.encode()])
        for file in manifest.files:
            # Other machines may have an identical shard mapped, and would lose it if it were replaced.
            if not _is_whole(self.folder, file):
                (self._stage / file.file).replace(self.folder / file.file)
        (self._stage / "manifest.part").replace(self.folder / NAME)
        remove_unlisted(self.folder, manifest)


def _is_whole(folder: Path, file: File) -> bool:
    try:
        check_sum(folder, file)
    except FileNotFoundError, ValueError:
        return False
    return True


class Bucket(Place):
    """Files go straight to the URL. No reader sees them until the manifest lists them."""

    def __init__(self, remote: Remote) -> None:
        self.target = self._remote = remote
        self.folder = remote.cache.with_suffix(".writing")
        self._old: set[str] = set()

    def check_replaceable(self, overwrite: bool) -> None:
        self._remote.check_replaceable(overwrite)

    def begin(self) -> None:
        super().begin()
        self._old = self._remote.listed()

    def is_reachable(self) -> bool:
        return self._remote.is_shared

    def put(self, number: int, ending: str, data: pa.Buffer) -> File:
        file = File.of(number, ending, len(data), sha256_of([data]))
        if file.file not in self._old or not self._remote.holds(file):
            self._remote.put(file.file, data)
        return file

    def get(self, file: File) -> pa.Buffer:
        return self._remote.fetch(Span(file))

    def has(self, file: File) -> bool:
        return self._remote.size_of(file.file) == file.bytes

    def discard(self, files: Iterable[File]) -> None:
        self._delete_unlisted({file.file for file in files})

    def _delete_unlisted(self, names: set[str]) -> None:
        for name in names and names - self._remote.listed():
            self._remote.delete(name)

    def publish(self, manifest: Manifest, overwrite: bool) -> None:
        self._remote.check_replaceable(overwrite)
        old = self._old | self._remote.listed()
        self._remote.put(NAME, manifest.encode())
        # Only the old store's files go: any others may be those of a writer that is still at work.
        self._delete_unlisted(old)
