"""Find input files, and read them as bytes or as blocks of lines."""

import bz2
import codecs
import glob
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lengthwise.base import limits

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]
Unpacker = Callable[[BinaryIO], Any]

BLOCK_BYTES = 1 << 20
_UNPACKERS: dict[str, Unpacker] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_DATA = ("readme", "license", "licence", "copying", "changelog", "citation")
_PROSE = ("", ".txt", ".md", ".rst", ".cff")


def given(paths: Paths) -> list[Path]:
    """The files and folders that the user named, with patterns expanded. Only naming one twice repeats it."""
    names = [Path(each).expanduser() for each in ([paths] if isinstance(paths, str | PathLike) else paths)]
    if not names:
        raise ValueError("No files were given.")
    found, seen = [], set(map(os.path.abspath, names))
    for path in names:
        if path.exists():
            found.append(path)
        elif matches := glob.glob(str(path), recursive=True):
            found += sorted(map(Path, unseen(matches, seen)))
        else:
            raise FileNotFoundError(f"There is no file or folder {path}")
    return found


def unseen(paths: Iterable[str], seen: set[str]) -> Iterator[str]:
    for path in paths:
        if (key := os.path.abspath(path)) not in seen:
            seen.add(key)
            yield path


def named(paths: list[Path]) -> str:
    return f"{paths[0]} (and {len(paths) - 1} more)" if len(paths) > 1 else str(paths[0])


def walk(folder: Path) -> list[str]:
    """The files below a folder, sorted, without hidden ones, editors' backups, READMEs and licences."""
    found: list[str] = []

    def visit(place: str, above: tuple[str, ...]) -> None:
        if (real := os.path.realpath(place)) in above:  # a link back up
            return
        for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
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
        below = walk(root) if root.is_dir() else None
        files += [root] if below is None else [Path(f) for f in unseen(below, seen) if only in (None, suffix(f))]
        refuse_twins(below or [])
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
        self._stream: Any = unpack(self._raw) if unpack else self._raw

    def close(self) -> None:
        self._raw.close()

    def read(self, size: int) -> bytes:
        return self._checked(self._stream.read, size)

    def readinto(self, out: memoryview) -> int:
        return self._checked(self._stream.readinto, out)

    def _checked(self, read: Callable[[Any], Any], how: Any) -> Any:
        if self._stream is self._raw:
            return read(how)
        try:
            result = read(how)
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


class Lines(NamedTuple):
    """Whole lines of a file, as UTF-8 with a line feed after each."""

    path: str
    first: int  # the number of the first line, from 1
    data: bytes

    def where(self, line: int) -> str:
        return f"{self.path}, line {self.first + line}"


def line_blocks(
    path: str | Path, encoding: str = "utf-8", size: int = BLOCK_BYTES, one_kind: bool = False
) -> Iterator[Lines]:
    """A text file in blocks of whole lines, whatever its line ends, and without a byte-order mark.

    With `one_kind`, a lone carriage return ends a line only in a file that starts without line feeds.
    """
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Common ones are 'utf-8' and 'cp1252'.") from None
    source = chunks(path, size)
    source = source if codec == "utf-8" else map(str.encode, codecs.iterdecode(source, codec))
    line, held = 1, bytearray()
    try:
        chunk = next(source, b"").removeprefix(codecs.BOM_UTF8)
        lone = b"\r" if one_kind and b"\n" in chunk else b"\n"
        while chunk:
            following = next(source, b"")
            if b"\r" in chunk:
                chunk = chunk.removesuffix(b"\r") if following.startswith(b"\n") else chunk
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", lone)
            chunk += b"" if following or chunk.endswith(b"\n") else b"\n"
            end = chunk.rfind(b"\n") + 1
            if len(held) + (chunk.find(b"\n") if end else len(chunk)) > limits.LINE_BYTES:
                limit = limits.LINE_BYTES >> 20
                raise ValueError(f"{path}, line {line}: it is over the limit of {limit} MiB. Split it.")
            if (nul := chunk.find(0)) >= 0:
                raise _not_text(path, line + chunk.count(b"\n", 0, nul), encoding, " (it holds a NUL byte)")
            if end:
                data = b"".join([held, memoryview(chunk)[:end]]) if held else chunk[:end]
                if not data.isascii():
                    data.decode()
                yield Lines(str(path), line, data)
                line += count_lines(data) if following else 0
                held.clear()
            held += chunk[end:]
            chunk = following
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        raise _not_text(path, line + before.count(b"\n"), encoding) from None


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # several times as fast as bytes.count


def numbered_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Where each line that is not blank stands, and its stripped text."""
    for block in line_blocks(path, encoding):
        for at, line in enumerate(block.data.decode().split("\n")):
            if line := line.strip():
                yield block.where(at), line


def _not_text(path: str | Path, line: int, encoding: str, detail: str = "") -> ValueError:
    return ValueError(
        f"{path}, line {line}: this is not {encoding} text{detail}. Save the file as UTF-8, or name its "
        "encoding, as in encoding='cp1252' or 'utf-16' (--encoding)."
    )
