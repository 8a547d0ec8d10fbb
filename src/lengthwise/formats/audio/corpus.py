"""Tell what kind of corpus a path is, and list its clips."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lengthwise.base.aliases import PathLike
from lengthwise.base.checks import brief, listed
from lengthwise.formats import files
from lengthwise.formats.audio.clip import SUFFIXES, UNREADABLE, Clip
from lengthwise.formats.audio.kaldi import kaldi_clips, keyed_lines
from lengthwise.formats.audio.manifest import manifest_clips, open_manifest
from lengthwise.formats.faults import Faults
from lengthwise.formats.lines import numbered_lines
from lengthwise.formats.paths import Found, beside_classes, class_folders, found_in
from lengthwise.formats.table import table

_MAIN_MANIFESTS = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "validated.tsv")
_BESIDE = (".normalized.txt", ".txt", ".lab")
_SAMPLE_SPAN = re.compile(r"^0 \d{4,} ")  # TIMIT puts it before each transcript


@dataclass(frozen=True)
class Corpus:
    columns: Mapping[str, str | int]
    root: PathLike | None
    transcripts: bool  # look for them in a folder
    has_pattern: bool  # which may give the labels
    options: table.TableOptions
    faults: Faults

    def clips(self, roots: list[Path]) -> Iterator[Clip]:
        loose = []  # audio with no manifest, read together so that the folders can be its classes
        for root in roots:
            manifest = self._manifest_at(root)
            if manifest is None:
                loose.append(root)
                continue
            if manifest.name == "wav.scp":
                clips = list(kaldi_clips(manifest.parent, self.root, self.options.encoding, self.faults))
            else:
                clips = list(manifest_clips(manifest, self.columns, self.root, self.options, self.faults))
            if root.is_dir():
                stems = {os.path.splitext(path)[0] for path in files.walk(root.absolute()) if _is_audio(path)}
                stems -= {os.path.splitext(clip.path)[0] for clip in clips}
                self.faults.left_out[f"audio files not in {manifest.name}"] += len(stems)
            yield from clips
        if loose:
            yield from self._loose(loose)

    @staticmethod
    def _manifest_at(path: Path) -> Path | None:
        if not path.is_dir():
            return None if _is_audio(path.name) else path
        names = {name.lower(): name for name in os.listdir(path)}
        return next((path / names[name] for name in ("wav.scp", *_MAIN_MANIFESTS) if name in names), None)

    def _is_manifest(self, file: Found) -> bool:
        if files.suffix(file.name) in table.SUFFIXES:
            with suppress(ValueError):
                return {"audio", "text"} <= open_manifest(Path(file.path), {}, self.options)[1].keys()
        return file.name.endswith("wav.scp")

    def _loose(self, roots: list[Path]) -> Iterator[Clip]:
        """Audio files, with LibriSpeech's transcripts, one transcript beside each, or a class folder."""
        found = list(found_in(roots))
        audio = [file for file in found if _is_audio(file.name)]
        if self.transcripts and (manifests := [file.name for file in found if self._is_manifest(file)]):
            raise ValueError(
                f"{files.named(roots)} holds manifests: {listed(manifests, 5)}. Give the path of one, or pass "
                "text=False (--no-text) for the audio alone."
            )
        if not audio:
            raise ValueError(f"There are no audio files in {files.named(roots)}")
        ids = [os.path.splitext(file.path)[0].rpartition(os.sep)[2] for file in audio]
        texts = self._texts(found, audio, ids) if self.transcripts else []
        labels = class_folders(audio)
        distinct, transcribed, labelled = len(set(ids)) == len(ids), any(texts), any(labels)
        if not self.transcripts or self.has_pattern:
            labelled = all(labels)
        for at, file in enumerate(audio):
            if transcribed and not texts[at]:
                fault = f"{file.path} has no transcript, and others do. For audio alone, pass text=False (--no-text)."
                self.faults.add(fault)
            elif not transcribed and labelled and not labels[at]:
                self.faults.add(beside_classes(file))
            else:
                label = {"label": labels[at]} if labelled else {}
                fields = texts[at] if transcribed else label
                yield Clip(file.path, {"id": ids[at] if distinct else file.name, **fields}, file.path)

    def _texts(self, found: list[Found], audio: list[Found], ids: list[str]) -> list[dict[str, str]]:
        """The fields that transcripts give each file."""
        near = {os.path.dirname(file.path) for file in audio if not file.inner}  # of files given one by one
        paths = [file.path for file in found] + [entry.path for folder in near for entry in os.scandir(folder)]
        others = {path.lower(): path for path in paths}
        lists = [path for name, path in others.items() if name.endswith(".trans.txt") and f"{os.sep}._" not in name]
        lines = {id: line for path in lists for id, line in keyed_lines(path, self.options.encoding).items()}
        if not near:
            for id in sorted(lines.keys() - set(ids)):
                self.faults.add(f"{lines[id][0]}: {brief(id)} has a transcript but no audio file.")

        # VCTK and others keep the transcripts in a tree of their own.
        apart = Counter(os.path.basename(name) for name in others) + Counter(id.lower() for id in ids)
        by_name = {name: path for key, path in others.items() if apart[name := os.path.basename(key)] == 1}

        def fields(file: Found, id: str) -> dict[str, str]:
            if id in lines:
                return {"text": lines[id][1]} | dict(zip(("speaker", "chapter"), id.split("-")[:-1]))
            places = [others.get(os.path.splitext(file.path)[0].lower() + ending) for ending in _BESIDE]
            places += [by_name.get(id.lower() + ending) for ending in _BESIDE if apart[id.lower()] == 1]
            for path in filter(None, places):
                text = " ".join(line for _, line in numbered_lines(path, self.options.encoding))
                return {"text": _SAMPLE_SPAN.sub("", text)}
            return {}

        return list(map(fields, audio, ids))


def _is_audio(name: str) -> bool:
    return files.suffix(name) in SUFFIXES + UNREADABLE
