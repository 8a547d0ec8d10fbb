"""Tell what kind of corpus a path is, and list its clips."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lengthwise.base.checks import brief, listed
from lengthwise.read import files
from lengthwise.read.audio.clip import SUFFIXES, UNREADABLE, Clip
from lengthwise.read.audio.kaldi import kaldi_clips, keyed_lines
from lengthwise.read.audio.manifest import manifest_clips, open_manifest
from lengthwise.read.faults import Faults
from lengthwise.read.paths import Found, class_folder, found_in
from lengthwise.read.table import table

_MAIN_MANIFESTS = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "validated.tsv")
_BESIDE = (".normalized.txt", ".txt", ".lab")


@dataclass(frozen=True)
class Corpus:
    columns: Mapping[str, str | int]
    root: Any
    transcripts: bool  # look for them in a folder
    options: table.TableOptions
    faults: Faults

    @property
    def _encoding(self) -> str:
        return self.options.get("encoding", "utf-8")

    def clips(self, roots: list[Path]) -> Iterator[Clip]:
        loose = [root for root in roots if root.is_file() and _is_audio(root.name)]
        yield from self._loose(list(found_in(loose)), beside=loose)
        for root in roots:
            if root.is_dir():
                yield from self._folder(root)
            elif root.name == "wav.scp":
                yield from kaldi_clips(root.parent, self.root, self._encoding, self.faults)
            elif not _is_audio(root.name):
                yield from manifest_clips(root, self.columns, self.root, self.options, self.faults)

    def _folder(self, folder: Path) -> Iterator[Clip]:
        found = list(found_in([folder]))
        names = {file.name.lower(): Path(file.path) for file in found}
        main = next((names[name] for name in ("wav.scp", *_MAIN_MANIFESTS) if name in names), None)
        if main is not None:
            clips = list(self.clips([main]))
            stems = {os.path.splitext(clip.path)[0] for clip in clips}
            unlisted = [file for file in found if _is_audio(file.name) and os.path.splitext(file.path)[0] not in stems]
            self.faults.left_out[f"audio files not in {main.name}"] += len(unlisted)
            yield from clips
            return
        if self.transcripts and (manifests := [file.name for file in found if self._is_manifest(file)]):
            raise ValueError(
                f"{folder} holds manifests: {listed(manifests, 5)}. Give the path of one, or pass text=False "
                "(--no-text) for the audio alone."
            )
        if not any(_is_audio(file.name) for file in found):
            raise ValueError(f"There are no audio files in {folder}")
        yield from self._loose(found)

    def _is_manifest(self, file: Found) -> bool:
        if files.suffix(file.name) in table.SUFFIXES:
            with suppress(ValueError):
                return {"audio", "text"} <= open_manifest(Path(file.path), {}, self.options)[1].keys()
        return file.name.endswith("wav.scp")

    def _loose(self, found: list[Found], beside: Any = ()) -> Iterator[Clip]:
        """Audio files, with LibriSpeech's transcripts, one transcript beside each, or none."""
        near = [str(path) for folder in {file.absolute().parent for file in beside} for path in folder.iterdir()]
        others = {path.lower(): path for path in near or [file.path for file in found] if self.transcripts}
        lists = [path for name, path in others.items() if name.endswith(".trans.txt") and f"{os.sep}._" not in name]
        lines = {id: line for path in lists for id, line in keyed_lines(path, self._encoding).items()}
        audio = [(file, os.path.splitext(file.path)[0]) for file in found if _is_audio(file.name)]
        texts = [
            next((others[name] for end in _BESIDE if (name := stem.lower() + end) in others), None) for _, stem in audio
        ]
        ids = [stem.rpartition(os.sep)[2] for _, stem in audio]
        distinct, transcribed = len(set(ids)) == len(ids), bool(lines) or any(texts)
        labelled = all(class_folder(file.name) for file, _ in audio)
        for (file, _), id, text in zip(audio, ids, texts):
            fields = {"id": id if distinct else file.name}
            if id in lines:
                fields |= {"text": lines[id][1]} | dict(zip(("speaker", "chapter"), id.split("-")[:-1]))
            elif text is not None:
                fields["text"] = " ".join(line for _, line in files.numbered_lines(text, self._encoding))
            elif transcribed:
                self.faults.add(
                    f"{file.path} has no transcript, and others do. For audio alone, pass text=False (--no-text)."
                )
                continue
            elif labelled:
                fields["label"] = class_folder(file.name) or ""
            yield Clip(file.path, fields, file.path)
        for id in sorted(lines.keys() - set(ids)) if not beside else ():
            self.faults.add(f"{lines[id][0]}: {brief(id)} has a transcript but no audio file.")


def _is_audio(name: str) -> bool:
    return files.suffix(name) in SUFFIXES + UNREADABLE
