"""The local folder of a store: its lock, and the shards that no manifest lists any more."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lengthwise.data.store.manifest import FILE_NAME, NAME, Manifest

LOCK = ".lock"


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Be the only one to change `folder`. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise FileExistsError(
            f"Another writer is at work in {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def write_synced(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Write a file that is on the disk when this returns, so that renaming it can publish it."""
    with path.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def read_manifest(folder: Path) -> bytes | None:
    return (folder / NAME).read_bytes() if (folder / NAME).is_file() else None


def is_store(names: list[str]) -> bool:
    """Whether a folder with these entries is a store, or what a killed writer left of one."""
    ours = [name for name in names if FILE_NAME.fullmatch(name)]
    return bool(ours) and (NAME in names or LOCK in names)


def remove_if_unused(folder: Path) -> None:
    """Leave no trace of a write that failed."""
    with suppress(OSError):
        if [path.name for path in folder.iterdir()] == [LOCK]:
            (folder / LOCK).unlink()
        folder.rmdir()


def remove_unlisted(folder: Path, manifest: Manifest) -> None:
    """Readers that have these shards mapped keep them until they are done."""
    listed = {each.file for each in manifest.files}
    for path in folder.iterdir():
        if FILE_NAME.fullmatch(path.name) and path.name not in listed:
            with suppress(PermissionError):  # Windows keeps mapped files; the next writer removes them
                path.unlink()
