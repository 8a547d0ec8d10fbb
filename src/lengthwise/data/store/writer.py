"""Stream pieces into a store. Shards wait in a hidden folder until all are there."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from lengthwise.base.checks import whole
from lengthwise.data import merge
from lengthwise.data.dataset import Dataset, join
from lengthwise.data.store.folder import LOCK, locked, read_manifest, remove_if_unused, remove_unlisted, write_synced
from lengthwise.data.store.manifest import NAME, Manifest, Shard, check_replaceable
from lengthwise.data.store.reader import opened
from lengthwise.data.store.remote import Remote, is_url
from lengthwise.data.store.shards import open_shards, write_shard

SHARD_BYTES = 64 << 20
_STAGE = ".partial"


def write_store(
    pieces: Iterable[Dataset], path: str | PathLike[str], overwrite: bool = False, shard_bytes: int | None = None
) -> Dataset:
    with writing(path, overwrite, shard_bytes) as writer:
        for piece in pieces:
            writer.add(piece)
        return writer.publish()


@contextmanager
def writing(
    path: str | PathLike[str], overwrite: bool, shard_bytes: int | None, keys: Sequence[str] = ()
) -> Iterator["Writer"]:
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
        self._pieces: list[Dataset] = []
        self._bytes = 0
        self._notes: list[Path] = []  # the manifest of each waiting shard
        self._forms: dict[str, merge.Form] = {}
        self.done = 0  # the pieces that are in shards
        self.background = ThreadPoolExecutor(1, thread_name_prefix="lengthwise")  # writes while the next is read
        self._writing: Future[None] | None = None
        self._stage.mkdir(exist_ok=True)
        self._recover()
        self._begun = len(self._notes)  # shards

    def _note(self, pieces: int) -> Path:
        digest = hashlib.sha256(repr(self._keys[self.done : self.done + pieces]).encode()).hexdigest()
        return self._stage / f"{len(self._notes)}_{pieces}_{digest}.json"

    def _recover(self) -> None:
        kept = set()
        while self._keys and (notes := list(self._stage.glob(f"{len(self._notes)}_*_*.json"))):
            pieces = int(notes[0].name.split("_")[1])
            note = self._note(pieces)
            try:
                manifest = Manifest.decode(note.read_bytes(), note)
                shard = open_shards(self._stage, manifest)
            except (OSError, ValueError):
                break
            kept |= {note.name, manifest.shards[0].file}
            self._widen(shard)
            self._notes.append(note)
            self.done += pieces
        for path in self._stage.iterdir():
            if path.name not in kept:
                path.unlink()

    def _widen(self, rows: Dataset) -> None:
        """Make the store's forms hold these rows too."""
        forms = _forms(rows)
        sides = [self._forms, forms] if self._notes else [forms]
        self._forms = {
            name: merge.common_form(name, [side.get(name, merge.empty_form(form)) for side in sides])
            for name, form in (self._forms | forms).items()
        }

    def add(self, piece: Dataset) -> None:
        self._pieces.append(piece)
        self._bytes += sum(column.data.nbytes for column in piece.by_name.values())
        # Shards grow slowly with the store, because a process can only map some 65,000 files.
        if piece.columns and self._bytes >= self._shard_bytes * min(1 + self._begun // 1024, 16):
            self._wait()
            self._writing = self.background.submit(self._flush, self._pieces)
            self._pieces, self._bytes, self._begun = [], 0, self._begun + 1

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _flush(self, waiting: list[Dataset]) -> None:
        note, pieces, rows = self._note(len(waiting)), len(waiting), join(waiting)
        waiting.clear()
        self._widen(rows)
        forms = _forms(rows)
        shard = self._write(rows, forms, len(self._notes))
        note.write_bytes(Manifest(forms, [shard], rows.left_out, rows.skipped).encode())  # its sum tells if it is cut
        self._notes.append(note)
        self.done += pieces

    def _write(self, rows: Dataset, forms: dict[str, merge.Form], number: int) -> Shard:
        rows = rows.piece(0, len(rows))  # no view
        columns = {name: merge.or_empty(rows.by_name.get(name), form, len(rows)) for name, form in forms.items()}
        data = {name: merge.in_form([columns[name]], form)[0] for name, form in forms.items()}
        return write_shard(data, self._stage, number)

    def publish(self) -> Dataset:
        self._wait()
        last = join(self._pieces)
        if last.columns:
            self._widen(last)
        left_out: Counter[str] = Counter()
        manifest = Manifest(self._forms, [], left_out)
        for number, note in enumerate(self._notes):
            part = Manifest.decode(note.read_bytes(), note)
            manifest.shards.append(self._final(part, number))
            manifest.skipped += part.skipped
            left_out.update(part.left_out)
        if len(last) or not self._notes:
            manifest.shards.append(self._write(last, self._forms, len(self._notes)))
        manifest.skipped += last.skipped
        left_out.update(last.left_out)
        write_synced(self._stage / "manifest.part", [manifest.encode()])
        for shard in manifest.shards:
            (self._stage / shard.file).replace(self._folder / shard.file)
        (self._stage / "manifest.part").replace(self._folder / NAME)
        remove_unlisted(self._folder, manifest)
        shutil.rmtree(self._stage)
        if self._remote:
            self._remote.upload(manifest, self._overwrite)
        return opened(self._folder, manifest, self._origin, sums=False)

    def _final(self, waiting: Manifest, number: int) -> Shard:
        """A waiting shard, written again if its ids or types are not the final ones."""
        old, had = waiting.shards[0], [(name, form.type, form.vocab) for name, form in waiting.columns.items()]
        if had == [(name, str(form.type), form.vocab) for name, form in self._forms.items()]:
            return old
        new = self._write(open_shards(self._stage, waiting, sums=False), self._forms, number)
        if new.file != old.file:
            with suppress(PermissionError):
                (self._stage / old.file).unlink()
        return new


def _forms(rows: Dataset) -> dict[str, merge.Form]:
    return {name: merge.Form.of(column) for name, column in rows.by_name.items()}
