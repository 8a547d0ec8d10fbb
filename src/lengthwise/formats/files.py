"""Find input files, and read their bytes."""

import glob
import io
import lzma
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from lengthwise.base import limits
from lengthwise.base.aliases import PathLike
from lengthwise.data.store.folder import is_store
from lengthwise.data.store.manifest import NAME

Paths = PathLike | Iterable[PathLike]

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_NOT_DATA = ("readme", "license", "licence", "copying", "changelog", "citation")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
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
            if _is_hidden(entry.name):
                continue
            if entry.is_dir():
                visit(entry.path, (*above, real))
            elif not _is_prose(entry.name):
                found.append(entry.path)

    visit(str(folder), ())
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~") or name.lower() in _SYSTEM_FILES


def _is_prose(name: str) -> bool:
    return name.lower().partition(".")[0] in _NOT_DATA and suffix(name) in _PROSE


def is_no_data(path: str) -> bool:
    """Whether `walk` would pass over this member of an archive."""
    names = [name for name in path.split("/") if name not in (".", "..")]
    return any(map(_is_hidden, names)) or (bool(names) and _is_prose(names[-1]))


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
        if (ending := _last_suffix(path)) in _CODECS and (twin := path.removesuffix(ending)) in names:
            raise ValueError(f"{twin} lies beside its packed copy {path}. Remove one, or choose files by a pattern.")


def _last_suffix(name: str) -> str:
    return name[name.rfind(".") :] if "." in name else ""


def suffix(path: str | Path) -> str:
    """The extension in lower case, without that of the compression."""
    name = str(path).rpartition(os.sep)[2].lower()
    last = _last_suffix(name)
    return _last_suffix(name.removesuffix(last)) if last in _CODECS else last


def stamp(path: str | Path) -> tuple[str, int, int] | None:
    """What tells that a file has changed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return str(path), status.st_size, status.st_mtime_ns


class _Unpacking(io.RawIOBase):
    """It holds a compressed file to the limit, and names it in errors."""

    def __init__(self, path: str | Path, codec: str) -> None:
        self._path, self._total = path, 0
        self._packed = open(path, "rb")  # noqa: SIM115 (`close` closes it.)
        self._stream = lzma.open(self._packed) if codec == "xz" else pa.CompressedInputStream(self._packed, codec)  # noqa: SIM115

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._packed.close()

    def readinto(self, out: memoryview) -> int:  # type: ignore[override]
        try:
            count = self._stream.readinto(out)
        except (EOFError, lzma.LZMAError, OSError) as error:
            cause = f"the compressed data is cut or damaged ({error})"
            raise ValueError(f"{self._path}, offset {self._packed.tell()}: {cause}.") from None
        self._total += count
        if self._total > max(limits.UNPACKED_FREE_BYTES, limits.UNPACKED_RATIO * self._packed.tell()):
            raise ValueError(
                f"{self._path} unpacks to over {limits.UNPACKED_RATIO} times its size, which is the limit. If that is "
                "right, unpack it first."
            )
        return count


def unpacked(path: str | Path, codec: str | None = None) -> io.BufferedReader:
    """Open a file, to unpack it as its extension says, or by `codec`; which is "" for none."""
    codec = _CODECS.get(_last_suffix(str(path).lower())) if codec is None else codec
    return io.BufferedReader(_Unpacking(path, codec)) if codec else open(path, "rb")


def chunks(path: str | Path, size: int) -> Iterator[bytes]:
    with unpacked(path) as file:
        while chunk := file.read(size):
            yield chunk
