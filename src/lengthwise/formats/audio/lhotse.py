"""Clips from Lhotse's manifests: cuts, recordings, or recordings with their supervisions."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import brief
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip, seconds
from lengthwise.formats.audio.locate import locator
from lengthwise.formats.faults import Faults
from lengthwise.formats.lines import line_blocks
from lengthwise.formats.table.jsonl import JsonBlock, json_lines
from lengthwise.formats.table.table import JSON_SUFFIXES

Record = dict[str, Json]
_RENDER = "Write its audio to files with Lhotse's `save_audios`, and read those cuts."
_EDGE = 0.01  # Seconds by which a supervision may stick out of its cut, from rounding.


def _records(path: Path, encoding: str) -> Iterator[tuple[str, Record]]:
    for block in json_lines(line_blocks(path, encoding)):
        for where, line in JsonBlock(block).placed_lines():
            try:
                yield where, dict(json.loads(line))
            except ValueError, TypeError, RecursionError:
                raise ValueError(f"{where}: this is not a JSON object.") from None


def kind_of(path: Path, encoding: str) -> str | None:
    """It is "cuts", "recordings" or "supervisions", or None for any other file."""
    if files.suffix(path) not in JSON_SUFFIXES:
        return None
    try:
        _, first = next(_records(path, encoding), ("", {}))
    except ValueError:
        return None
    if str(first.get("type")).endswith("Cut"):
        return "cuts"
    if {"sources", "sampling_rate"} <= first.keys():
        return "recordings"
    has_audio = any(re.search("audio|wav|path|file", name) for name in first)
    return "supervisions" if {"recording_id", "start", "duration"} <= first.keys() and not has_audio else None


def partner(path: Path, own: str, other: str) -> Path | None:
    """The file beside this one that has the other kind in its name."""
    found = path.with_name(path.name.replace(own, other))
    return found if found != path and found.is_file() else None


def clips_in(paths: dict[str, list[Path]], root: PathLike | None, encoding: str, faults: Faults) -> Iterator[Clip]:
    """`paths` are those of each kind."""
    for path in paths["cuts"]:
        cuts = list(_records(path, encoding))
        locate = _locator([cut.get("recording") for _, cut in cuts], path, root)
        yield from _clips(cuts, partial(_of_cut, locate=locate), faults)
    if paths["supervisions"] and not paths["recordings"]:
        raise ValueError(
            f"{paths['supervisions'][0]} holds supervisions, and no audio. Give their recordings too, in a list."
        )
    recordings: dict[str, tuple[Record, Callable[[str], str]]] = {}

    def of_recording(where: str, recording: Record) -> Clip:
        return _in(where, *recordings[recording["id"]], None, {"id": recording["id"]})

    for path in paths["recordings"]:
        found = list(_records(path, encoding))
        locate = _locator([recording for _, recording in found], path, root)
        recordings.update({str(recording.get("id")): (recording, locate) for _, recording in found})
        if not paths["supervisions"]:
            yield from _clips(found, of_recording, faults)

    def of_supervision(where: str, supervision: Record) -> Clip:
        if supervision["recording_id"] not in recordings:
            raise ValueError(f"{where}: its recording {brief(supervision['recording_id'])} is not listed.")
        fields = {"id": supervision["id"]} | _fields([supervision])
        clip = _in(where, *recordings[supervision["recording_id"]], supervision.get("channel"), fields)
        return _spanning(clip, supervision, recordings[supervision["recording_id"]][0])

    for path in paths["supervisions"]:
        yield from _clips(list(_records(path, encoding)), of_supervision, faults)


def _clips(records: list[tuple[str, Record]], make: Callable[[str, Record], Clip], faults: Faults) -> Iterator[Clip]:
    for where, record in records:
        try:
            yield make(where, record)
        except ValueError as error:
            faults.add(error)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            faults.add(f"{where}: this is not a record as Lhotse writes them ({error!r}).")


def _locator(recordings: list[Json], path: Path, root: PathLike | None) -> Callable[[str], str]:
    sources = [source for each in recordings if isinstance(each, dict) for source in each.get("sources") or ()]
    names = [
        str(source.get("source")) for source in sources if isinstance(source, dict) and source.get("type") == "file"
    ]
    return locator(names, path.parent, root)


def _of_cut(where: str, cut: Record, locate: Callable[[str], str]) -> Clip:
    if cut["type"] not in ("Cut", "MonoCut", "MultiCut"):
        raise ValueError(f"{where}: a {brief(cut['type'])} is made of other cuts, or of silence. {_RENDER}")
    if not cut.get("recording"):
        raise ValueError(f"{where}: the cut has features, and no recording.")
    supervisions = sorted(cut.get("supervisions") or (), key=lambda each: each["start"])
    for each in supervisions:
        if each.get("text") and (each["start"] < -_EDGE or each["start"] + each["duration"] > cut["duration"] + _EDGE):
            raise ValueError(
                f"{where}: the cut holds only a part of what {brief(each['id'])} says. Trim it to its supervisions."
            )
    fields = {"id": cut["id"]} | _fields(supervisions)
    return _spanning(_in(where, cut["recording"], locate, cut.get("channel"), fields), cut, cut["recording"])


def _spanning(clip: Clip, record: Record, recording: Record) -> Clip:
    """Lhotse rounds the start and the duration to samples, each on its own."""
    times = (seconds(record[name], f"the {name}", clip.where) for name in ("start", "duration"))
    start, count = (int(time * recording["sampling_rate"] + 0.5) for time in times)
    return clip._replace(start=start, end=start + count, in_samples=True)


def _fields(supervisions: list[Record]) -> Record:
    """Their texts in turn, and whatever else they all agree in."""
    texts = [each["text"].strip() for each in supervisions if each.get("text") is not None]
    fields: Record = {"text": " ".join(texts)} if texts else {}
    plain = [{name: each[name] for name in ("speaker", "language", "gender") if name in each} for each in supervisions]
    plain = [(each.get("custom") or {}) | own for each, own in zip(supervisions, plain)]
    for name, value in plain[0].items() if plain else ():
        if (
            name not in ("id", "text", "audio")
            and not isinstance(value, dict)
            and all(each.get(name) == value for each in plain)
        ):
            fields[name] = value
    return fields


def _in(where: str, recording: Record, locate: Callable[[str], str], channel: Json, fields: Record) -> Clip:
    """The clip of some channels of a recording; by default, of all."""
    if recording.get("transforms"):
        raise ValueError(
            f"{where}: its recording is changed by {brief(recording['transforms'][0].get('name'))}. {_RENDER}"
        )
    sources = recording["sources"]
    wanted = [each for source in sources for each in source["channels"]] if channel is None else channel
    wanted = wanted if isinstance(wanted, list) else [wanted]
    source = next((each for each in sources if set(wanted) <= set(each["channels"])), None)
    if source is None or 1 < len(wanted) < len(source["channels"]):
        raise ValueError(
            f"{where}: its channels {brief(wanted)} are neither one channel nor all of one file. {_RENDER}"
        )
    if source["type"] != "file":
        raise ValueError(
            f"{where}: its source is of the type {brief(source['type'])}, and not a file. Commands in data files are "
            f"never run, and URLs never fetched. {_RENDER}"
        )
    position = source["channels"].index(wanted[0]) if len(wanted) == 1 else None
    return Clip(locate(source["source"]), fields, where, channel=position)
