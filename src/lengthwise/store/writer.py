"""Stream pieces into a store. Shards wait in a hidden folder until all are there."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

import pyarrow as pa

from lengthwise.base.checks import whole
from lengthwise.dataset import merge
from lengthwise.dataset.dataset import Dataset, join, of_arrays
from lengthwise.store.folder import LOCK, locked, read_manifest, remove_if_unused, remove_unlisted
from lengthwise.store.manifest import NAME, Manifest, check_replaceable, write_whole
from lengthwise.store.reader import opened
from lengthwise.store.remote import Remote, is_url
from lengthwise.store.shards import open_shards, write_shard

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
            try:
                manifest, shard = self._open(self._note(pieces))
            except (OSError, ValueError):
                break
            kept |= {self._note(pieces).name, manifest.shards[0].file}
            self._accept(shard, pieces)
        for path in self._stage.iterdir():
            if path.name not in kept:
                path.unlink()

    def _open(self, note: Path) -> tuple[Manifest, Dataset]:
        manifest = Manifest.decode(note.read_bytes(), note)
        return manifest, open_shards(self._stage, manifest)

    def _accept(self, shard: Dataset, pieces: int) -> None:
        forms = {name: merge.Form.of(column) for name, column in shard.by_name.items()}
        for name, form in (self._forms | forms).items():
            sides = [self._forms, forms] if self._notes else [forms]
            self._forms[name] = merge.common_form(name, [side.get(name, merge.empty_form(form)) for side in sides])
        self._notes.append(self._note(pieces))
        self.done += pieces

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
        pieces, joined = len(waiting), join(waiting)
        waiting.clear()
        if not joined.columns:  # only notes of what was left out
            none = {name: (pa.nulls(0, form.type), form.vocab, form.settings) for name, form in self._forms.items()}
            joined = of_arrays(none, joined.left_out, joined.skipped)
        forms = {name: merge.Form.of(column) for name, column in joined.by_name.items()}
        shard = write_shard({name: c.arrow() for name, c in joined.by_name.items()}, self._stage, len(self._notes))
        note = Manifest(forms, [shard], joined.left_out, joined.skipped).encode()
        write_whole(self._note(pieces), note, self._stage / "note.part")
        self._accept(joined, pieces)

    def publish(self) -> Dataset:
        self._wait()
        if self._pieces or not self._notes:
            self._flush(self._pieces)
        left_out: Counter[str] = Counter()
        manifest = Manifest(self._forms, [], left_out)
        for note in self._notes:
            part = self._finish_shard(note, len(manifest.shards))
            manifest.shards += part.shards
            manifest.skipped += part.skipped
            left_out.update(part.left_out)
        encoded = manifest.encode()
        for shard in manifest.shards:
            (self._stage / shard.file).replace(self._folder / shard.file)
        write_whole(self._folder / NAME, encoded, self._stage / "note.part")
        remove_unlisted(self._folder, manifest)
        shutil.rmtree(self._stage)
        if self._remote:
            self._remote.upload(manifest, self._overwrite)
        return opened(self._folder, Manifest.decode(encoded, self._folder), self._origin)

    def _finish_shard(self, note: Path, number: int) -> Manifest:
        """Write a shard again if its ids or types are not the final ones."""
        manifest = Manifest.decode(note.read_bytes(), note)
        had = [(name, form.type, form.vocab) for name, form in manifest.columns.items()]
        if had != [(name, str(form.type), form.vocab) for name, form in self._forms.items()]:
            old = open_shards(self._stage, manifest)
            columns = {
                name: merge.in_form(merge.or_empty(old.by_name.get(name), form, len(old)), form)
                for name, form in self._forms.items()
            }
            new = write_shard(columns, self._stage, number)
            if new.file != manifest.shards[0].file:
                with suppress(PermissionError):
                    (self._stage / manifest.shards[0].file).unlink()
            manifest.shards = [new]
        return manifest
