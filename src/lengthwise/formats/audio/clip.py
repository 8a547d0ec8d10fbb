"""One utterance, as its corpus describes it."""

from typing import NamedTuple

import numpy as np

from lengthwise.base.aliases import Json
from lengthwise.formats import files

_BY_LIBSNDFILE = "wav flac mp3 ogg opus sph oga aif aiff au caf w64 nist"
SUFFIXES = tuple(f".{name}" for name in f"{_BY_LIBSNDFILE} m4a aac wma webm mp4 amr".split())


class Clip(NamedTuple):
    path: str
    fields: dict[str, Json]  # "id", and any of "text", "label", "speaker" and others
    where: str  # its line in a manifest, or its path
    start: float = 0.0  # seconds
    end: float | None = None
    # As its manifest says, and as text if that may count from 0 or 1. A mono file may be that channel on its own.
    channel: int | str | None = None
    in_samples: bool = False  # `start` and `end` count samples.
    member: tuple[int, int] | None = None  # The offset and the size of its file in the archive at `path`.
    data: bytes | None = None  # Its file, if that is in a table or a stream. Then `path` is only a name.
    is_shared: bool = False  # Other clips are cut from the same recording.


def is_audio(name: str) -> bool:
    return files.suffix(name) in SUFFIXES


def seconds(value: object, name: str, where: str) -> float:
    try:
        parts = str(value).replace(",", ".").rsplit(":", 2)  # as in 1:02:03.5
        number = sum(float(part) * 60**at for at, part in enumerate(reversed(parts)))
    except ValueError:
        number = np.nan
    if not 0 <= number < 1e9:
        raise ValueError(f"{where}: {name} is {value!r}, not a number of seconds.")
    return number
