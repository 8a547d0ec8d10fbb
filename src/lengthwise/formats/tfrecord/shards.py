"""The names of an export's files: `train-00000-of-00004` and so on, and where they wait until all are whole."""

import glob
import re
from pathlib import Path

from lengthwise.base.checks import listed

_SHARD = r"-\d{5,}-of-\d{5,}"
READY = "ready"  # in the stage, it says that all files are whole and are being moved into place


def stage_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def shard_name(path: Path, number: int, count: int) -> str:
    return f"{path.name}-{number:05}-of-{count:05}"


def base_of(path: Path) -> Path:
    return path.with_name(re.sub(f"(?<=.){_SHARD}$", "", path.name))


def files_of(path: Path) -> list[Path]:
    """The file at `path` and its shards, as far as they exist."""
    found = path.parent.glob(f"{glob.escape(path.name)}*")
    return sorted(each for each in found if re.fullmatch(f"({_SHARD})?", each.name[len(path.name) :]))


def whole_set(path: Path) -> list[Path]:
    """All shards of `path`, or none. If a writer was killed while it moved them, the rest are still in its stage."""
    waiting = files_of(stage_of(path) / path.name) if (stage_of(path) / READY).exists() else []
    shards = sorted({each.name: each for each in files_of(path) + waiting}.values(), key=lambda each: each.name)
    names = [each.name for each in shards]
    if names not in ([path.name], [shard_name(path, at, len(names)) for at in range(len(names))]):
        raise FileNotFoundError(f"{path}: the shards {listed(names, 5)} are not one whole set.")
    return shards
