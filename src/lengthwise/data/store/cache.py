"""A cache of bounded size on local disk, which the processes of a machine share.

An entry is one file. Whoever fills it holds an exclusive lock on it, and whoever has it mapped holds a shared one, so
only unlocked entries are evicted. The system frees the locks of a process that dies. Every entry is checked against the
store's checksums when it is opened, which also finds those that were left half filled.
"""

import hashlib
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import pyarrow as pa

from lengthwise.base.threads import on_threads_if_several
from lengthwise.data import arrays
from lengthwise.data.store.remote import TRANSFERS, Remote
from lengthwise.data.store.shards import Span

_ALIGNMENT = 64


class Held(NamedTuple):
    """The bytes of some spans. `check` raises if they have been changed on disk since."""

    buffers: list[pa.Buffer]
    check: Callable[[], None] = lambda: None


class _NoRoomError(Exception):
    """The cache is full of entries that are in use, or its disk takes no more."""


class Cache:
    def __init__(self, remote: Remote, most_bytes: int) -> None:
        self.remote, self.most_bytes = remote, most_bytes
        self._folder = remote.cache.with_suffix(".stream")
        self._has_shrunk = False  # An earlier job may have filled the folder under a larger bound.

    def open(self, spans: Sequence[Span], stopped: Event | None = None) -> Held:
        """Where the cache has no room, the spans are held in memory instead, so no process waits for another."""
        try:
            held = self._from_disk(spans, stopped, is_doubted=False)
            while held is None:
                held = self._from_disk(spans, stopped, is_doubted=True)
        except _NoRoomError:
            return Held(list(on_threads_if_several(lambda s: self.remote.fetch(s, stopped), iter(spans), TRANSFERS)))
        return held

    def _from_disk(self, spans: Sequence[Span], stopped: Event | None, is_doubted: bool) -> Held | None:
        """None if the entry turned out to be damaged or gone, and so has to be made anew.

        It is the file that is checked. Once that has failed, each transfer is checked too, to find which is at fault.
        """
        import fcntl

        name = hashlib.sha256(repr([(span.file.sha256, span.offset, span.size) for span in spans]).encode())
        offsets = arrays.starts_of([span.size + -span.size % _ALIGNMENT for span in spans]).tolist()
        with _as_no_room():
            entry, is_new = self._claim(self._folder / name.hexdigest()[:32], offsets[-1])
        try:
            if is_new:
                self._fill(entry, spans, offsets, partial(self.remote.fetch, stopped=stopped, checks=is_doubted))
            fcntl.flock(entry.descriptor, fcntl.LOCK_SH)  # This waits for whoever is filling it.
            buffers = entry.mapped(spans, offsets)
        except BaseException:
            if is_new:
                self._remove(entry)
            entry.close()
            raise
        if buffers is not None and (watch := _Watch(entry, spans, buffers)).is_whole():
            return Held(buffers, watch.check)
        self._remove(entry)
        return None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """No other thread or process adds or removes an entry meanwhile."""
        import fcntl

        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that was forked meanwhile would keep it.
            os.close(descriptor)

    def _claim(self, path: Path, size: int) -> tuple[_Entry, bool]:
        """The entry, and whether it is the caller's to fill."""
        import fcntl

        with self._alone():
            with suppress(FileNotFoundError):
                entry = _Entry(path, os.O_RDWR)
                os.utime(entry.descriptor)  # The entries that were opened longest ago are evicted first.
                if not self._has_shrunk:
                    self._make_room(0, path)
                return entry, False
            if not self._make_room(size, path):
                raise _NoRoomError
            entry = _Entry(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            try:
                fcntl.flock(entry.descriptor, fcntl.LOCK_EX)
                os.ftruncate(entry.descriptor, size)
            except OSError:
                path.unlink()
                raise
            return entry, True

    def _make_room(self, size: int, spared: Path) -> bool:
        import fcntl

        self._has_shrunk = True
        entries = sorted((each.stat().st_mtime_ns, each.stat().st_size, each.path) for each in os.scandir(self._folder))
        excess = sum(held for _, held, _ in entries) + size - self.most_bytes
        for _, held, path in entries:
            if excess <= 0:
                break
            if path != str(spared):
                with open(path, "r+b") as file, suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(path)
                    excess -= held
        return excess <= 0

    def _fill(
        self, entry: _Entry, spans: Sequence[Span], offsets: list[int], fetch: Callable[[Span], pa.Buffer]
    ) -> None:
        def bring(number: int) -> None:
            data, offset = memoryview(fetch(spans[number])), offsets[number]
            with _as_no_room():
                while len(data):
                    written = os.pwrite(entry.descriptor, data, offset)
                    data, offset = data[written:], offset + written

        list(on_threads_if_several(bring, iter(range(len(spans))), TRANSFERS))

    def _remove(self, entry: _Entry) -> None:
        with _as_no_room(), self._alone():
            if os.fstat(entry.descriptor).st_nlink:  # Otherwise its name may be that of a new entry by now.
                entry.path.unlink()


@contextmanager
def _as_no_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _NoRoomError from error


class _Entry:
    """An open entry. Its lock lasts for as long as any array refers to its bytes."""

    def __init__(self, path: Path, flags: int) -> None:
        self.path = path
        self.descriptor = os.open(path, flags, 0o666)
        self.close = weakref.finalize(self, os.close, self.descriptor)

    def mapped(self, spans: Sequence[Span], offsets: list[int]) -> list[pa.Buffer] | None:
        try:
            with pa.memory_map(str(self.path)) as file:
                data = file.read_buffer()
        except FileNotFoundError:
            return None
        if len(data) != offsets[-1] or not os.fstat(self.descriptor).st_nlink:
            return None
        data = pa.foreign_buffer(data.address, data.size, (data, self))
        return [data.slice(offset, span.size) for span, offset in zip(spans, offsets)]


class _Watch:
    """A mapped file shows whatever is written to it later. Its checksums are compared again when its times change."""

    def __init__(self, entry: _Entry, spans: Sequence[Span], buffers: list[pa.Buffer]) -> None:
        self._entry, self._spans, self._buffers = entry, spans, buffers
        self._size = buffers[-1].address + buffers[-1].size - buffers[0].address
        self._checked: tuple[int, int] | None = None  # The file's size and time when it was last found to be whole.

    def is_whole(self) -> bool:
        status = os.fstat(self._entry.descriptor)
        if (status.st_size, status.st_ctime_ns) != self._checked:
            if status.st_size < self._size or not all(map(Span.matches, self._spans, self._buffers)):
                return False
            self._checked = status.st_size, status.st_ctime_ns
        return True

    def check(self) -> None:
        if not self.is_whole():
            raise OSError(
                f"The cached file {self._entry.path} was damaged while it was in use. Resume from the loader's state, "
                "and it is fetched again."
            )
