"""Clips from SpeechBrain's JSON: one object, with an entry for each id."""

import json
import re
from pathlib import Path

from lengthwise.base.aliases import Json
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip, is_audio, seconds
from lengthwise.formats.audio.locate import locator
from lengthwise.formats.audio.manifest import ManifestReader
from lengthwise.formats.faults import Faults
from lengthwise.formats.lines import line_blocks

_PLACEHOLDER = re.compile(r"^(\{\w+\}|\$\w+)[/\\]")  # Such as {data_root}, which `root` stands for.


def entries_in(path: Path, encoding: str) -> dict[str, dict[str, Json]] | None:
    """None for any other file."""
    if files.suffix(path) != ".json":
        return None
    blocks = line_blocks(path, encoding)
    first = next(blocks, None)
    if first is None or not re.match(rb'\s*\{\s*"[^"]*"\s*:\s*\{', first.data):
        return None
    try:
        entries = json.loads(b"".join(block.data for block in (first, *blocks)))
    except ValueError, RecursionError:  # It may be JSON Lines whose first value is an object.
        return None
    is_keyed = all(isinstance(entry, dict) for entry in entries.values())
    return entries if is_keyed and any(map(_audio_keys, entries.values())) else None


def _audio_keys(entry: dict[str, Json]) -> list[str]:
    names = {key: value.get("file") if isinstance(value, dict) else value for key, value in entry.items()}
    return [key for key, name in names.items() if isinstance(name, str) and is_audio(name)]


def speechbrain_clips(
    path: Path, entries: dict[str, dict[str, Json]], manifests: ManifestReader, faults: Faults
) -> list[Clip]:
    """A segment is an object with a `file`, and its `start` and `stop` in samples."""
    rows, sources = [], []
    for id, entry in entries.items():
        where, keys = f"{path}, entry {id!r}", _audio_keys(entry)
        key = manifests.columns.get("audio") or (keys[0] if len(keys) == 1 else "wav")
        audio = entry.get(str(key))
        audio = audio if isinstance(audio, dict) else {"file": audio}
        try:
            if not isinstance(audio.get("file"), str):
                raise ValueError(
                    f"{where}: it does not have one audio file. Name its key, as in columns={{'audio': 'wav'}}."
                )
            start, stop = (seconds(audio.get(name, 0), f"the {name}", where) for name in ("start", "stop"))
        except ValueError as error:
            faults.add(error)
            continue
        name = _PLACEHOLDER.sub("", audio["file"])
        sources.append(Clip(name, {}, where, start, None if stop == start else stop, in_samples=True))
        rows.append({"id": id} | {name: value for name, value in entry.items() if name != key})
    locate = locator([clip.path for clip in sources], path.parent, manifests.root)
    return manifests.embedded(path, rows, [clip._replace(path=locate(clip.path)) for clip in sources], faults)
