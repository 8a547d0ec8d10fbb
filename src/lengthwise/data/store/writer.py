"""Stream pieces into a store. Shards wait until all are there, and the manifest then publishes them."""

import hashlib
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import whole
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data import arrays, merge
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import ENCODED
from lengthwise.data.column import Column
from lengthwise.data.names import translated
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows
from lengthwise.data.store.blocks import block_bytes
from lengthwise.data.store.folder import locked, remove_if_unused
from lengthwise.data.store.index import index_of
from lengthwise.data.store.jobs import Form, OneThread, Piece, Workers, manifest_of, rewrite_shard, write_shard
from lengthwise.data.store.manifest import File, Manifest, Shard
from lengthwise.data.store.outline import Outline
from lengthwise.data.store.places import STAGE, Bucket, Folder, Place
from lengthwise.data.store.reader import Opened, unread
from lengthwise.data.store.remote import Remote, is_url

SHARD_BYTES = 64 << 20
_INDEXED_BYTES = 1 << 20  # A store of one shard that is smaller than this is not worth reading in blocks.


def write_store(
    pieces: Iterable[Rows], path: PathLike, overwrite: bool = False, shard_bytes: int | None = None
) -> Opened:
    with writing(path, overwrite, shard_bytes, OneThread()) as writer:
        for piece in pieces:
            writer.add(Piece.of(piece))
        return writer.publish()


@contextmanager
def writing(
    path: PathLike, overwrite: bool, shard_bytes: int | None, workers: Workers, keys: Sequence[str] = ()
) -> Iterator[Writer]:
    """A writer that has `path` to itself.

    `keys` names the input of each piece to come. With them, finished shards outlive a failed run, and the
    next run keeps those whose keys are unchanged.
    """
    place = Bucket(Remote(str(path))) if is_url(path) else Folder(Path(path).expanduser())
    shard_bytes = SHARD_BYTES if shard_bytes is None else whole("shard_bytes", shard_bytes)
    is_new = not place.folder.exists()
    place.check_replaceable(overwrite)
    try:
        with locked(place.folder, wait=False):
            place.check_replaceable(overwrite)  # another writer may have finished in between
            writer = Writer(place, shard_bytes, workers, keys, overwrite)
            try:
                yield writer
            except BaseException:
                writer.give_up()
                raise
            finally:
                workers.settle()
    finally:
        if is_new:
            remove_if_unused(place.folder)


class Writer:
    """The manifest of each waiting shard is kept in a local folder, under a name that says which input it holds."""

    def __init__(self, place: Place, shard_bytes: int, workers: Workers, keys: Sequence[str], overwrite: bool) -> None:
        self._place, self._shard_bytes, self._workers = place, shard_bytes, workers
        self._keys, self._overwrite = keys, overwrite
        self._stage = place.folder / STAGE
        self._pieces: list[Piece] = []  # Those of the next shard.
        self._bytes = 0  # In those pieces.
        self._sizes: list[int] = []  # The bytes in the pieces of each shard that has been begun.
        self._total = 0  # Of those sizes.
        self._under_way: deque[tuple[Callable[[], Manifest], int, Path]] = deque()  # With its pieces and its record.
        self._waiting: list[Path] = []  # the manifest of each waiting shard
        self._rewritten: list[File] = []
        self._models: dict[str, Column] = {}  # The type and field that hold all rows so far.
        self.done = 0  # the pieces that are in shards
        self._recover()

    def _path_for(self, pieces: int, size: int) -> Path:
        """That of the next shard's manifest."""
        first = self.done + sum(count for _, count, _ in self._under_way)
        digest = hashlib.sha256(repr(self._keys[first : first + pieces]).encode()).hexdigest()
        return self._stage / f"{len(self._sizes)}_{pieces}_{size}_{digest}.json"

    def _recover(self) -> None:
        left = _manifests_in(self._stage)
        kept: set[str] = set()
        while self._keys and (found := list(self._stage.glob(f"{len(self._waiting)}_*_*_*.json"))):
            pieces, size = map(int, found[0].name.split("_")[1:3])
            path = self._path_for(pieces, size)
            manifest = left.get(path)
            if manifest is None or not all(map(self._place.has, manifest.files)):
                break
            kept |= {path.name, *(file.file for file in manifest.files)}
            self._begin_shard(size)
            self._note(manifest, pieces, path)
        self._place.discard(file for manifest in left.values() for file in manifest.files if file.file not in kept)
        for path in self._stage.glob("*"):
            if path.name not in kept:
                path.unlink()
        self._place.begin()

    def _begin_shard(self, size: int) -> None:
        self._sizes.append(size)
        self._total += size

    def _note(self, manifest: Manifest, pieces: int, path: Path) -> None:
        """Take note of the next waiting shard, and make the store's types and fields hold its rows too."""
        assert manifest.schema is not None
        self._waiting.append(path)
        self.done += pieces
        columns: dict[str, Column] = {
            c.name: ArrowColumn(pa.chunked_array([], c.type), manifest.fields[c.name]) for c in manifest.schema
        }
        sides = [self._models, columns] if self._models else [columns]
        self._models = {
            name: merge.model_of(name, [merge.or_empty(side.get(name), column, 0) for side in sides])
            for name, column in (self._models | columns).items()
        }

    def add(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self._bytes += piece.bytes
        # Shards grow slowly with the store, because a process can only map some 65,000 files.
        if piece.columns and self._bytes >= self._shard_bytes * min(1 + len(self._sizes) // 1024, 16):
            self._collect(self._workers.at_once - 1)
            self._submit()

    def _submit(self, has_blocks: bool = True) -> None:
        path = self._path_for(len(self._pieces), self._bytes)
        self._begin_shard(self._bytes)
        form = Form(
            len(self._sizes) - 1, block_bytes(self._total, self._shard_bytes) if has_blocks else None, None, path
        )
        wait = self._workers.submit(write_shard, self._place, form, *(piece.rows for piece in self._pieces))
        self._under_way.append((wait, len(self._pieces), path))
        self._pieces, self._bytes = [], 0

    def _collect(self, most_under_way: int) -> None:
        while len(self._under_way) > most_under_way:
            wait, pieces, path = self._under_way.popleft()
            manifest = wait()
            if not path.exists():  # It was written on another machine.
                path.write_bytes(manifest.encode())
            self._note(manifest, pieces, path)

    def give_up(self) -> None:
        """Leave nothing behind, unless the next run can carry on from it."""
        with suppress(Exception):
            self._collect(0)
        self._workers.settle()
        with suppress(OSError):
            self._place.discard(self._rewritten)
            if not (self._keys and self.done):
                self._place.discard(file for each in _manifests_in(self._stage).values() for file in each.files)
        if not (self._keys and self.done):
            shutil.rmtree(self._stage, ignore_errors=True)

    def publish(self) -> Opened:
        left_over = Notes()
        if any(piece.count for piece in self._pieces) or not self._sizes:
            self._submit(has_blocks=bool(self._sizes) or self._bytes >= _INDEXED_BYTES)
        else:
            left_over.update(*(piece.notes for piece in self._pieces))
        self._collect(0)
        waiting = [Manifest.decode(path.read_bytes(), path) for path in self._waiting]
        manifest = manifest_of(translated(self._models), Notes().update(*(each.notes for each in waiting), left_over))
        manifest.shards = self._final_shards(waiting, manifest)
        if manifest.shards[0].outline:
            manifest.index = self._index(manifest)
        self._place.publish(manifest, self._overwrite)
        self._place.discard({file for each in waiting for file in each.files} - set(manifest.files))
        shutil.rmtree(self._stage)
        return unread(self._place.target, manifest)

    def _final_shards(self, waiting: list[Manifest], final: Manifest) -> list[Shard]:
        """The waiting shards, each written again if its ids or types are not the final ones."""
        shards = [each.shards[0] for each in waiting]
        under_way: deque[tuple[int, Callable[[], Manifest]]] = deque()

        def collect(most: int) -> None:
            while len(under_way) > most:
                number, wait = under_way.popleft()
                old, (shards[number],) = shards[number], wait().shards
                self._rewritten += set(shards[number].files) - set(old.files)
                if not self._keys:  # Otherwise a run that fails from here on would lose its shards.
                    self._place.discard(set(old.files) - set(shards[number].files))

        for number, (each, total) in enumerate(zip(waiting, arrays.starts_of(self._sizes)[1:].tolist())):
            has_final_ids = all(field.vocab == self._models[name].stated.vocab for name, field in each.fields.items())
            if list(each.types.items()) != list(final.types.items()) or not has_final_ids:
                collect(self._workers.at_once - 1)
                size = shards[number].outline and block_bytes(total, self._shard_bytes)
                form = Form(number, size, self._models)
                under_way.append((number, self._workers.submit(rewrite_shard, self._place, form, each)))
        collect(0)
        return shards

    def _index(self, manifest: Manifest) -> File:
        def outline(shard: Shard) -> Outline:
            assert shard.outline is not None
            return Outline(self._place.get(shard.outline), shard.rows)

        def outlines() -> Iterable[Outline]:
            return on_threads_if_several(outline, iter(manifest.shards), 4)

        sequences = [name for name, model in self._models.items() if model.is_sequence or model.type == ENCODED]
        return self._place.put(0, "index", index_of(outlines, sequences))


def _manifests_in(stage: Path) -> dict[Path, Manifest]:
    found = {}
    for path in stage.glob("*.json"):
        with suppress(OSError, ValueError):
            found[path] = Manifest.decode(path.read_bytes(), path)
    return found
