"""Clips from a Kaldi data directory."""

import re
from collections.abc import Iterator
from pathlib import Path

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import brief
from lengthwise.formats.audio.clip import Clip, seconds
from lengthwise.formats.audio.locate import locator
from lengthwise.formats.faults import Faults
from lengthwise.formats.lines import numbered_lines

Keyed = dict[str, tuple[str, str]]


def keyed_lines(path: str | Path, encoding: str) -> Keyed:
    """For the first word of each line: where it stands, and the rest of it."""
    found: Keyed = {}
    for where, line in numbered_lines(path, encoding):
        key, *rest = line.split(None, 1)
        if key in found:
            raise ValueError(f"{where}: the id {brief(key)} is used twice. Remove one of its lines.")
        found[key] = where, "".join(rest)
    return found


def kaldi_clips(folder: Path, root: PathLike | None, encoding: str, faults: Faults) -> Iterator[Clip]:
    names = {"segments": "segments", "text": "text", "speaker": "utt2spk", "language": "utt2lang"}
    tables = {field: keyed_lines(folder / name, encoding) for field, name in names.items() if (folder / name).is_file()}
    recordings = keyed_lines(folder / "wav.scp", encoding)
    segments = tables.pop("segments", None)
    locate = locator([name for _, name in recordings.values()], folder, root)
    utterances = recordings if segments is None else segments
    for id, (where, rest) in utterances.items():
        try:
            recording, start, end, channel = (id, 0.0, None, None) if segments is None else _segment(where, rest)
            if recording not in recordings:
                raise ValueError(f"{where}: the recording {brief(recording)} is not in wav.scp.")
            place, name = recordings[recording]
            if name.endswith("|") or re.search(r"\.ark:\d+$", name):
                raise ValueError(
                    f"{place}: this is a shell pipe or an archive entry, and commands in data files are never run. "
                    "Write the audio to files, and list their paths."
                )
            for field, table in tables.items():
                if id not in table:
                    raise ValueError(f"{where}: {brief(id)} has no line in {folder / names[field]}.")
            fields = {field: table[id][1] for field, table in tables.items()}
            yield Clip(locate(name), {"id": id} | fields, where, start, end, channel)
        except ValueError as error:
            faults.add(error)
    for id, (where, _) in tables.get("text", {}).items():
        if id not in utterances:
            faults.add(f"{where}: {brief(id)} has a transcript but no audio.")


def _segment(where: str, rest: str) -> tuple[str, float, float | None, int | None]:
    """Kaldi counts channels from 0."""
    parts = re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d+))?", rest.strip())
    if parts is None:
        raise ValueError(f"{where}: a segment is an id, a recording, a start, an end and perhaps a channel's number.")
    recording, start, end, channel = parts.groups()
    stop = None if re.fullmatch(r"-1(\.0*)?", end) else seconds(end, "the end", where)
    return recording, seconds(start, "the start", where), stop, None if channel is None else int(channel)
