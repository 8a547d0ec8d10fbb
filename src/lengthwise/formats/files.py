"""Find input files, and read their bytes."""

import bz2
import glob
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, TypeVar

from lengthwise.base import limits
from lengthwise.base.aliases import Foreign, PathLike
from lengthwise.data.store.folder import is_store
from lengthwise.data.store.manifest import NAME

Paths = PathLike | Iterable[PathLike]
Unpacker = Callable[[BinaryIO], Foreign]
_Read = TypeVar("_Read", bytes, int)

_UNPACKERS: dict[str, Unpacker] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_DATA = ("readme", "license", "licence", "copying", "changelog", "citation")
_PROSE = ("", ".txt", ".md", ".rst", ".cff")


def as_paths(paths: Paths) -> list[Path]:
    return [Path(each).expanduser() for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def given(paths: Paths) -> list[Path]:
    """The files and folders that the user named, with patterns expanded. Only naming one twice repeats it."""
    names = as_paths(paths)
    if not names:
        raise ValueError("No files were given.")
    found, seen = [], set(map(os.path.abspath, names))
    for path in names:
        if path.exists():
            found.append(path)
        elif matches := glob.glob(str(path), recursive=True):
            found += sorted(path for path in map(Path, unseen(matches, seen)) if not _is_of_store(path))
        else:
            raise FileNotFoundError(f"There is no file or folder {path}")
    return found


def _is_of_store(path: Path) -> bool:
    """Whether a pattern has matched a store, or one of its files."""
    if path.name == NAME or path.suffix == ".arrow":
        path = path.parent
    return (path / NAME).is_file() and is_store(os.listdir(path))


def unseen(paths: Iterable[str], seen: set[str]) -> Iterator[str]:
    for path in paths:
        if (key := os.path.abspath(path)) not in seen:
            seen.add(key)
            yield path


def named(paths: list[Path]) -> str:
    return f"{paths[0]} (and {len(paths) - 1} more)" if len(paths) > 1 else str(paths[0])


def walk(folder: Path) -> list[str]:
    """The files below a folder, sorted, without hidden ones, editors' backups, READMEs, licences and stores."""
    found: list[str] = []

    def visit(place: str, above: tuple[str, ...]) -> None:
        if (real := os.path.realpath(place)) in above:  # a link back up
            return
        entries = sorted(os.scandir(place), key=lambda entry: entry.name)
        if above and is_store([entry.name for entry in entries]):  # An earlier run may have put its output here.
            return
        for entry in entries:
            name = entry.name.lower()
            if name.startswith((".", "~$")) or name.endswith("~") or name in ("__macosx", "thumbs.db", "desktop.ini"):
                continue
            if entry.is_dir():
                visit(entry.path, (*above, real))
            elif name.partition(".")[0] not in _NOT_DATA or suffix(name) not in _PROSE:
                found.append(entry.path)

    visit(str(folder), ())
    return found


def files_in(paths: Paths, only: str | None = None) -> list[Path]:
    """The files named, and those below the folders named; of the latter, `only` those with this extension."""
    roots = given(paths)
    files, seen = [], set(map(os.path.abspath, roots))
    for root in roots:
        if root.is_dir():
            below = walk(root)
            refuse_twins(below)
            files += [Path(file) for file in unseen(below, seen) if only in (None, suffix(file))]
        else:
            files.append(root)
    if not files:
        raise ValueError(f"There are no data files in {named(roots)}")
    return files


def refuse_twins(found: list[str]) -> None:
    """A file that was unpacked beside its archive would give every row twice."""
    names = set(found)
    for path in found:
        if (ending := _last_suffix(path)) in _UNPACKERS and (twin := path.removesuffix(ending)) in names:
            raise ValueError(f"{twin} lies beside its packed copy {path}. Remove one, or choose files by a pattern.")


def _last_suffix(name: str) -> str:
    return name[name.rfind(".") :] if "." in name else ""


def suffix(path: str | Path) -> str:
    """The extension in lower case, without that of the compression."""
    name = str(path).rpartition(os.sep)[2].lower()
    last = _last_suffix(name)
    return _last_suffix(name.removesuffix(last)) if last in _UNPACKERS else last


def stamp(path: str | Path) -> tuple[str, int, int] | None:
    """What tells that a file has changed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return str(path), status.st_size, status.st_mtime_ns


class Unpacked:
    """A binary file that is unpacked as it is read, by `unpack` or as its extension says, within the limit."""

    def __init__(self, path: str | Path, unpack: Unpacker | None = None) -> None:
        unpack = unpack or _UNPACKERS.get(_last_suffix(str(path).lower()))
        self._path, self._total = path, 0
        self._raw = open(path, "rb", buffering=-1 if unpack else 0)  # noqa: SIM115
        self._stream: Foreign = unpack(self._raw) if unpack else self._raw

    def close(self) -> None:
        self._raw.close()

    def read(self, size: int) -> bytes:
        return self._checked(lambda: self._stream.read(size))

    def readinto(self, out: memoryview) -> int:
        return self._checked(lambda: self._stream.readinto(out))

    def _checked(self, read: Callable[[], _Read]) -> _Read:
        if self._stream is self._raw:
            return read()
        try:
            result = read()
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            cause = f"the compressed data is cut or damaged ({error})"
            raise ValueError(f"{self._path}, offset {self._raw.tell()}: {cause}.") from None
        self._total += result if isinstance(result, int) else len(result)
        if self._total > max(limits.UNPACKED_FREE_BYTES, limits.UNPACKED_RATIO * self._raw.tell()):
            raise ValueError(
                f"{self._path} unpacks to over {limits.UNPACKED_RATIO} times its size, which is the limit. If that is "
                "right, unpack it first."
            )
        return result


def chunks(path: str | Path, size: int) -> Iterator[bytes]:
    with closing(Unpacked(path)) as file:
        while chunk := file.read(size):
            yield chunk
