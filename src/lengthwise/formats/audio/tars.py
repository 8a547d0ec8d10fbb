"""Clips from tar archives, which are never unpacked: WebDataset's shards and NeMo's."""

import json
import os
import re
import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from lengthwise.base import limits
from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief, listed
from lengthwise.formats import files
from lengthwise.formats.audio.clip import SUFFIXES, Clip
from lengthwise.formats.audio.manifest import CHUNK_BYTES, CHUNK_CLIPS, ManifestReader
from lengthwise.formats.faults import Ambiguous, Faults
from lengthwise.formats.table.jsonl import flat

NEMO_MANIFEST = "tarred_audio_manifest.json"
_TEXTS = ("txt", "text", "transcript", "lab", "wrd")


class _Member(NamedTuple):
    name: str
    offset: int
    size: int
    data: bytes | None  # None where it can be read from the archive later.
    fault: str | None = None


class _StrictHeader(tarfile.TarInfo):
    """The library takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> _StrictHeader:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise ValueError(error) from None


def is_tar(path: str | Path) -> bool:
    return files.suffix(path) in (".tar", ".tgz")


def _is_audio(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def _members(path: Path, with_audio: bool, faults: Faults) -> Iterator[_Member]:
    """The files of an archive, with the bytes of those that hold text."""
    is_packed, last = path.suffix.lower() != ".tar", "its start"
    try:
        with (
            files.unpacked(path, "gzip" if path.suffix.lower() == ".tgz" else None) as stream,
            tarfile.open(fileobj=stream, mode="r|" if is_packed else "r:", tarinfo=_StrictHeader) as archive,
        ):
            while (info := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]
                last = brief(info.name)
                if info.isdir() or files.is_no_data(info.name):
                    continue
                is_audio, data, fault = _is_audio(info.name), None, None
                most = limits.RECORD_BYTES if is_audio else limits.LINE_BYTES
                is_text = info.name.rpartition(".")[2].lower() in (*_TEXTS, "json", "cls")
                if not info.isreg() or info.issparse():
                    fault = "it is a link or a special file"
                elif info.size > most and (is_audio or is_text):
                    fault = f"it has {info.size:,} bytes, and the limit is {most >> 20:,} MiB"
                elif is_text or (is_audio and is_packed):
                    data = archive.extractfile(info).read() if is_text or with_audio else b""  # type: ignore[union-attr]
                yield _Member(info.name, info.offset_data, info.size, data, fault)
    except (tarfile.TarError, ValueError) as error:
        faults.add(f"{path}: the archive is cut short or damaged at or after {last} ({error}).")


def _key(member: _Member) -> str:
    """WebDataset's rule: neighbours belong together if their paths agree up to the first dot of the file's name."""
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def web_dataset_chunks(path: Path, manifests: ManifestReader, faults: Faults, with_audio: bool) -> Iterator[list[Clip]]:
    rows: list[dict[str, Json]] = []
    sources: list[Clip] = []
    size = 0
    for key, members in groupby(_members(path, with_audio, faults), _key):
        by_ending = {member.name[len(key) + 1 :].lower(): member for member in members}
        try:
            audio = _audio_member(by_ending, manifests)
            rows.append({"id": key.removeprefix("./")} | _fields(by_ending, manifests.options.encoding))
        except ValueError as error:
            faults.add(
                type(error)(f"{path}/{key}: {error}") if isinstance(error, Ambiguous) else f"{path}/{key}: {error}"
            )
            continue
        where = f"{path}/{audio.name}"
        if audio.data is None:
            sources.append(Clip(str(path.absolute()), {}, where, member=(audio.offset, audio.size)))
        else:
            sources.append(Clip(where, {}, where, data=audio.data))
        size += audio.size
        if size >= CHUNK_BYTES or len(rows) == CHUNK_CLIPS:
            yield manifests.embedded(path, rows, sources, faults)
            rows, sources, size = [], [], 0
    yield manifests.embedded(path, rows, sources, faults)


def _audio_member(by_ending: dict[str, _Member], manifests: ManifestReader) -> _Member:
    for member in by_ending.values():
        if member.fault:
            raise ValueError(f"{brief(member.name)} cannot be read: {member.fault}.")
    chosen = manifests.columns.get("audio")
    endings = [ending for ending, member in by_ending.items() if _is_audio(member.name) and chosen in (None, ending)]
    if len(endings) > 1:
        raise Ambiguous(f"it has the audio {listed(endings)}. Choose one, as in columns={ {'audio': endings[0]} }.")
    if not endings:
        raise ValueError(
            f"it has {listed(by_ending)}, and no audio. The files of a clip must be neighbours whose names agree up to "
            "the first dot. Unpack an archive of any other layout, and give the folder."
        )
    return by_ending[endings[0]]


def _fields(by_ending: dict[str, _Member], encoding: str) -> dict[str, Json]:
    fields: dict[str, Json] = {}
    for ending, member in by_ending.items():
        if member.data is None or _is_audio(member.name):
            continue
        try:
            text = member.data.decode(encoding).removeprefix("\ufeff").strip()
            found = json.loads(text) if ending.endswith("json") else text
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{brief(member.name)} cannot be read ({error}).") from None
        if ending == "cls":
            fields["label"] = int(text) if text.isdecimal() else text
        elif isinstance(found, dict):
            fields = flat(found) | fields
        else:
            fields["text" if ending in _TEXTS else ending] = found
    return fields


def nemo_manifest(tar: Path) -> Path | None:
    """That of the set which a tar is a shard of."""
    manifest = tar.with_name(NEMO_MANIFEST)
    return manifest if manifest.is_file() else None


def nemo_clips(manifest: Path, tars: list[Path], manifests: ManifestReader, faults: Faults) -> list[Clip]:
    """NeMo's rule: a line of the manifest names a member, with "-sub1" and so on added for its further segments."""
    found: dict[str, tuple[Path, _Member]] = {}
    for tar in tars:
        if tar.suffix.lower() != ".tar":
            raise ValueError(f"{tar} is compressed, and NeMo's clips are looked up by name. Decompress it to a .tar.")
        found |= {member.name.rpartition("/")[2]: (tar, member) for member in _members(tar, False, faults)}
    is_whole = len(tars) == sum(map(is_tar, manifest.parent.iterdir()))
    shards = {int(number) for tar in tars for number in re.findall(r"(\d+)\.tar$", tar.name)}
    clips, used = [], set()
    for clip in manifests.clips(manifest, faults, locate=lambda name: name.rpartition("/")[2]):
        name = clip.path if clip.path in found else re.sub(r"-sub\d+(?=\.\w+$|$)", "", clip.path)
        if name in found and not found[name][1].fault:
            tar, member = found[name]
            used.add(name)
            where = f"{clip.where}: {tar}/{member.name}"
            clips.append(clip._replace(path=str(tar.absolute()), where=where, member=(member.offset, member.size)))
        elif is_whole or clip.fields.get("shard_id") in shards:
            cause = found[name][1].fault if name in found else "no tar holds it"
            faults.add(f"{clip.where}: {brief(name)} cannot be read: {cause}.")
    faults.left_out[f"audio files not in {manifest.name}"] += len(found.keys() - used)
    return clips
