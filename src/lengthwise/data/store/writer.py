"""Stream pieces into a store. Shards wait in a hidden folder until all are there."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import whole
from lengthwise.data import merge
from lengthwise.data.column import Column
from lengthwise.data.names import translated
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows, join
from lengthwise.data.store.folder import LOCK, locked, read_manifest, remove_if_unused, remove_unlisted, write_synced
from lengthwise.data.store.manifest import NAME, Manifest, Shard, check_replaceable
from lengthwise.data.store.reader import Opened
from lengthwise.data.store.remote import Remote, is_url
from lengthwise.data.store.shards import check_sum, open_shards, write_shard

SHARD_BYTES = 64 << 20
_STAGE = ".partial"


def write_store(
    pieces: Iterable[Rows], path: PathLike, overwrite: bool = False, shard_bytes: int | None = None
) -> Opened:
    with writing(path, overwrite, shard_bytes) as writer:
        for piece in pieces:
            writer.add(piece)
        return writer.publish()


@contextmanager
def writing(path: PathLike, overwrite: bool, shard_bytes: int | None, keys: Sequence[str] = ()) -> Iterator["Writer"]:
    """A writer that has `path` to itself.

    `keys` names the input of each piece to come. With them, finished shards outlive a failed run, and the
    next run keeps those whose keys are unchanged.
    """
    remote = Remote(str(path)) if is_url(path) else None
    folder = remote.cache if remote else Path(path).expanduser()
    is_new = not folder.exists()
    _check(folder, remote, overwrite)
    try:
        with locked(folder, wait=False):
            _check(folder, remote, overwrite)  # another writer may have finished in between
            origin = str(path if remote else folder.resolve())
            writer = Writer(folder, shard_bytes, keys, origin, remote, overwrite)
            try:
                with writer.background:
                    yield writer
            except BaseException:
                if not (keys and writer.done):
                    shutil.rmtree(folder / _STAGE, ignore_errors=True)
                raise
    finally:
        if is_new:
            remove_if_unused(folder)


def _check(folder: Path, remote: Remote | None, overwrite: bool) -> None:
    if remote:
        remote.check_replaceable(overwrite)
    elif folder.is_dir():
        names = [path.name for path in folder.iterdir() if path.name not in (LOCK, _STAGE, ".DS_Store")]
        check_replaceable(folder, names, read_manifest(folder), overwrite)
    elif folder.exists():
        raise FileExistsError(f"{folder} is a file, and a store is a folder. Choose another path.")


class Writer:
    """Each waiting shard has a manifest of its own, since a later one may bring new tokens or wider types."""

    def __init__(
        self,
        folder: Path,
        shard_bytes: int | None,
        keys: Sequence[str],
        origin: str,
        remote: Remote | None,
        overwrite: bool,
    ) -> None:
        self._folder, self._stage = folder, folder / _STAGE
        self._shard_bytes = SHARD_BYTES if shard_bytes is None else whole("shard_bytes", shard_bytes)
        self._keys, self._origin, self._remote, self._overwrite = keys, origin, remote, overwrite
        self._pieces: list[Rows] = []
        self._bytes = 0
        self._waiting: list[Path] = []  # the manifest of each waiting shard
        self._models: dict[str, Column] = {}  # The type and field that hold all rows so far.
        self.done = 0  # the pieces that are in shards
        self.background = ThreadPoolExecutor(1, thread_name_prefix="lengthwise")  # writes while the next is read
        self._writing: Future[None] | None = None
        self._stage.mkdir(exist_ok=True)
        self._recover()
        self._begun = len(self._waiting)  # shards

    def _path_for(self, pieces: int) -> Path:
        digest = hashlib.sha256(repr(self._keys[self.done : self.done + pieces]).encode()).hexdigest()
        return self._stage / f"{len(self._waiting)}_{pieces}_{digest}.json"

    def _recover(self) -> None:
        kept = set()
        while self._keys and (found := list(self._stage.glob(f"{len(self._waiting)}_*_*.json"))):
            pieces = int(found[0].name.split("_")[1])
            path = self._path_for(pieces)
            try:
                manifest = Manifest.decode(path.read_bytes(), path)
                shard = open_shards(self._stage, manifest)
            except (OSError, ValueError):
                break
            kept |= {path.name, manifest.shards[0].file}
            self._widen(shard)
            self._waiting.append(path)
            self.done += pieces
        for path in self._stage.iterdir():
            if path.name not in kept:
                path.unlink()

    def _widen(self, rows: Rows) -> None:
        """Make the store's types and fields hold these rows too."""
        sides = [self._models, rows.by_name] if self._waiting else [rows.by_name]
        self._models = {
            name: merge.model_of(name, [merge.or_empty(side.get(name), column, 0) for side in sides])
            for name, column in (self._models | rows.by_name).items()
        }

    def add(self, piece: Rows) -> None:
        self._pieces.append(piece)
        self._bytes += sum(column.arrow().nbytes for column in piece.by_name.values())
        # Shards grow slowly with the store, because a process can only map some 65,000 files.
        if piece.columns and self._bytes >= self._shard_bytes * min(1 + self._begun // 1024, 16):
            self._wait()
            self._writing = self.background.submit(self._flush, self._pieces)
            self._pieces, self._bytes, self._begun = [], 0, self._begun + 1

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _flush(self, waiting: list[Rows]) -> None:
        pieces = len(waiting)
        path = self._path_for(pieces)
        rows = join(waiting)
        waiting.clear()
        self._widen(rows)
        manifest = _manifest_of(rows.by_name, rows.notes)
        manifest.shards.append(self._write(rows, rows.by_name, len(self._waiting)))
        path.write_bytes(manifest.encode())  # This needs no sync, since a truncated manifest fails its checksum.
        self._waiting.append(path)
        self.done += pieces

    def _write(self, rows: Rows, models: dict[str, Column], number: int) -> Shard:
        data = {}
        for name, model in models.items():
            (data[name],) = merge.converted([merge.or_empty(rows.by_name.get(name), model, len(rows))], model)
        return write_shard(data, self._stage, number)

    def publish(self) -> Opened:
        self._wait()
        last = join(self._pieces)
        if last.columns:
            self._widen(last)
        waiting = [Manifest.decode(path.read_bytes(), path) for path in self._waiting]
        manifest = _manifest_of(translated(self._models), Notes().update(*(each.notes for each in waiting), last.notes))
        manifest.shards += [self._final(each, manifest, number) for number, each in enumerate(waiting)]
        if len(last) or not waiting:
            manifest.shards.append(self._write(last, self._models, len(waiting)))
        write_synced(self._stage / "manifest.part", [manifest.encode()])
        for shard in manifest.shards:
            try:  # Other machines may have an identical shard mapped, and would lose it if it were replaced.
                check_sum(self._folder / shard.file, shard)
            except (FileNotFoundError, ValueError):
                (self._stage / shard.file).replace(self._folder / shard.file)
        (self._stage / "manifest.part").replace(self._folder / NAME)
        remove_unlisted(self._folder, manifest)
        shutil.rmtree(self._stage)
        if self._remote:
            self._remote.upload(manifest, self._overwrite)
        return Opened(open_shards(self._folder, manifest, sums=False), self._origin, manifest.sha256)

    def _final(self, waiting: Manifest, final: Manifest, number: int) -> Shard:
        """A waiting shard, written again if its ids or types are not the final ones."""
        old = waiting.shards[0]
        if list(waiting.types.items()) == list(final.types.items()) and all(
            field.vocab == self._models[name].stated.vocab for name, field in waiting.fields.items()
        ):
            return old
        new = self._write(open_shards(self._stage, waiting, sums=False), self._models, number)
        if new.file != old.file:
            with suppress(PermissionError):
                (self._stage / old.file).unlink()
        return new


def _manifest_of(columns: dict[str, Column], notes: Notes) -> Manifest:
    """With no shards yet."""
    types = {name: str(column.type) for name, column in columns.items()}
    fields = {name: column.stated for name, column in columns.items()}
    return Manifest(types, fields, [], notes)
