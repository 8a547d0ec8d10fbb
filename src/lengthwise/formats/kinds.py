"""Name a file that a reader does not take for what it is, with the way to read it."""

import re
from contextlib import suppress
from pathlib import Path

from lengthwise.formats import files

_UNPACK = "Unpack it, and give the folder"
_SEGMENTS = "Write it as a table with the columns audio, start, end, and text or speaker, for `read_audio`"
# For each kind: its extensions, how it starts, and the way to read it.
_KINDS = {
    "a Parquet file": (".parquet", rb"PAR1", "Read it with `from_arrow`, `read_traces` or `read_audio`"),
    "an Arrow file": (".arrow .feather", rb"ARROW1", "Open a store with `load`, or give its table to `from_arrow`"),
    "a NumPy array": (".npy .npz", rb"\x93NUMPY", "Read it with `read_traces`, or give its rows to `from_rows`"),
    "an HDF5 file": (
        ".h5 .hdf5",
        rb"\x89HDF",
        "Open it with h5py, and give its arrays to `read_traces` or `from_rows`",
    ),
    "a MATLAB file": (".mat", rb"MATLAB \d", "Open it with SciPy, and give its arrays to `read_traces`"),
    "a spreadsheet": (".xlsx .xls .ods", rb"\xd0\xcf\x11\xe0", "Save it as CSV"),
    "a tar archive": (".tar .tgz", rb".{257}ustar", f"{_UNPACK}, or read its clips with `read_audio`"),
    "a zip archive": (".zip", rb"PK\x03\x04", _UNPACK),
    "a TFRecord file": (".tfrecord .tfrecords", None, "Read it with `read_tfrecord`"),
    "an audio file": (".wav .flac .mp3 .ogg .opus", rb"RIFF....WAVE|fLaC|OggS|ID3[\2-\4]", "Read it with `read_audio`"),
    "a pickle": (".pkl .pickle .pt", None, "Load it yourself, and give its rows to `from_rows`"),
    "a compressed file": (
        "",
        rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
        "End its name in .gz, .bz2, .xz or .zst",
    ),
    "an STM, CTM or RTTM list of segments": (".stm .ctm .rttm", None, _SEGMENTS),
    "a table of text": (".csv .tsv .psv .jsonl .json", None, "Read it with `read_text`, `read_traces` or `from_arrow`"),
    "a text file": (".txt", None, "Read it with `read_text`"),
}


def foreign(path: str | Path, takes_text: bool = False) -> str | None:
    """A message, if the file's first bytes or else its name say what it is. Call this once a reader has failed."""
    head = b""
    with suppress(ValueError, OSError):
        head = next(files.chunks(path, 512), b"")
    by_start = [kind for kind, (_, start, _) in _KINDS.items() if start and re.match(start, head, re.DOTALL)]
    by_name = [kind for kind, (endings, _, _) in _KINDS.items() if files.suffix(path) in endings.split()]
    # Spreadsheets and arrays may be zip archives, which only their names tell.
    kinds = by_name + by_start if by_start == ["a zip archive"] else by_start + by_name
    kinds = [kind for kind in kinds if not (takes_text and "text" in kind)]
    return f"{path} is {kinds[0]}. {_KINDS[kinds[0]][2]}." if kinds else None


def among(paths: list[str]) -> str:
    """The same for one file of a folder in which a reader found nothing."""
    some = list({files.suffix(path): path for path in paths}.values())[:20]
    return next(filter(None, map(foreign, some)), "")
