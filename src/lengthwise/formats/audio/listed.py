"""List the clips of a corpus whose audio lies in files of its own."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from lengthwise.base.checks import brief, listed
from lengthwise.formats import files, kinds
from lengthwise.formats.audio import lhotse, speechbrain
from lengthwise.formats.audio.clip import Clip, is_audio
from lengthwise.formats.audio.fairseq import fairseq_clips, is_fairseq
from lengthwise.formats.audio.kaldi import kaldi_clips, keyed_lines
from lengthwise.formats.audio.manifest import ManifestReader
from lengthwise.formats.audio.roles import audio_column, named_roles
from lengthwise.formats.faults import Faults
from lengthwise.formats.lines import numbered_lines
from lengthwise.formats.paths import Found, beside_classes, class_folders, found_in
from lengthwise.formats.table import table

_MAIN_MANIFESTS = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "validated.tsv")
_BESIDE = (".normalized.txt", ".txt", ".lab")
_SEGMENT_LISTS = (".stm", ".ctm", ".rttm")
_SAMPLE_SPAN = re.compile(r"^0 \d{4,} ")  # TIMIT puts it before each transcript


@dataclass(frozen=True)
class Listed:
    manifests: ManifestReader
    transcripts: bool  # Look for them in a folder.
    has_pattern: bool  # It may give the labels.
    faults: Faults

    def clips(self, roots: list[Path]) -> Iterator[Clip]:
        loose = []  # audio with no manifest, read together so that the folders can be its classes
        of_lhotse, encoding = self._of_lhotse(roots), self.manifests.options.encoding
        yield from map(self._with_roles, lhotse.clips_in(of_lhotse, self.manifests.root, encoding, self.faults))
        taken = {each for path in chain(*of_lhotse.values()) for each in (path, path.parent)}
        for root in (root for root in roots if root not in taken):
            manifest = self.manifest_at(root)
            if manifest is None:
                loose.append(root)
                continue
            clips = self._listed(manifest)
            if root.is_dir():
                stems = {os.path.splitext(path)[0] for path in files.walk(root.absolute()) if is_audio(path)}
                stems -= {os.path.splitext(clip.path)[0] for clip in clips}
                self.faults.left_out[f"audio files not in {manifest.name}"] += len(stems)
            yield from clips
        if loose:
            yield from map(self._with_roles, self._loose(loose))

    def _of_lhotse(self, roots: list[Path]) -> dict[str, list[Path]]:
        """Those of its manifests that are given, by kind, each with its other half if that lies beside it."""
        found: dict[str, list[Path]] = {"cuts": [], "recordings": [], "supervisions": []}
        for root in roots:
            paths = [root]
            if root.is_dir() and not self.manifest_at(root):
                paths = sorted(root.glob("*cuts.json*")) or sorted(root.glob("*recordings.json*"))
            # A folder with several may hold the splits of a corpus.
            if (
                len(paths) == 1
                and paths[0].is_file()
                and (kind := lhotse.kind_of(paths[0], self.manifests.options.encoding))
            ):
                found[kind].append(paths[0])
        for own, other in [("supervisions", "recordings"), ("recordings", "supervisions")][: 1 + self.transcripts]:
            found[other] = found[other] or list(filter(None, (lhotse.partner(path, own, other) for path in found[own])))
        return found

    def _listed(self, manifest: Path) -> list[Clip]:
        root, encoding = self.manifests.root, self.manifests.options.encoding
        if files.suffix(manifest) in _SEGMENT_LISTS:
            raise ValueError(kinds.foreign(manifest))
        if manifest.name == "wav.scp":
            return list(map(self._with_roles, kaldi_clips(manifest.parent, root, encoding, self.faults)))
        if is_fairseq(manifest, encoding):
            return list(map(self._with_roles, fairseq_clips(manifest, root, encoding)))
        if entries := speechbrain.entries_in(manifest, encoding):
            return speechbrain.speechbrain_clips(manifest, entries, self.manifests, self.faults)
        return self.manifests.clips(manifest, self.faults)

    def _with_roles(self, clip: Clip) -> Clip:
        """In a corpus that is no table, `columns` gives roles to the fields that its format has."""
        found = dict(clip.fields)
        for role, name in self.manifests.columns.items():
            if name is None:
                clip.fields.pop(role, None)
            elif name in found and role in ("text", "id", "speaker", "label"):
                clip.fields[role] = found[str(name)]
            else:
                raise ValueError(f"{clip.where}: {name!r} cannot be its {role}. Its fields are {listed(found)}.")
        return clip

    @staticmethod
    def manifest_at(path: Path) -> Path | None:
        if not path.is_dir():
            return None if is_audio(path.name) else path
        names = {name.lower(): name for name in os.listdir(path)}
        return next((path / names[name] for name in ("wav.scp", *_MAIN_MANIFESTS) if name in names), None)

    def _is_manifest(self, file: Found) -> bool:
        if files.suffix(file.name) in table.SUFFIXES:
            with suppress(ValueError):
                path, encoding = Path(file.path), self.manifests.options.encoding
                if lhotse.kind_of(path, encoding) or speechbrain.entries_in(path, encoding):
                    return True
                opened = self.manifests.open(Path(file.path))
                roles = named_roles(opened, {})
                lists_audio = "audio" in roles or any(audio_column(row) is not None for row in opened.dialect.sample)
                return lists_audio and ("text" in roles or not self.has_pattern)
        return file.name.endswith("wav.scp")

    def _loose(self, roots: list[Path]) -> Iterator[Clip]:
        """Audio files, with LibriSpeech's transcripts, one transcript beside each, or a class folder."""
        found = list(found_in(roots))
        audio = [file for file in found if is_audio(file.name)]
        if self.transcripts and (manifests := [file.name for file in found if self._is_manifest(file)]):
            raise ValueError(
                f"{files.named(roots)} holds manifests: {listed(manifests, 5)}. Give the path of one, or pass "
                "text=False (--no-text) for the audio alone."
            )
        if not audio:
            others = kinds.among([file.path for file in found])
            raise ValueError(f"There are no audio files in {files.named(roots)}. {others}".strip())
        for file in found if self.transcripts else ():
            if files.suffix(file.name) in _SEGMENT_LISTS:
                raise ValueError(f"{kinds.foreign(file.path)} For the audio alone, pass text=False (--no-text).")
        ids = [os.path.splitext(file.path)[0].rpartition(os.sep)[2] for file in audio]
        texts = self._texts(found, audio, ids) if self.transcripts else []
        needs_labels = self.transcripts and not any(texts) and not self.has_pattern
        labels = class_folders(audio, needs_labels, "text=False (--no-text)")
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
        lines = {id: line for path in lists for id, line in keyed_lines(path, self.manifests.options.encoding).items()}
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
                text = " ".join(line for _, line in numbered_lines(path, self.manifests.options.encoding))
                return {"text": _SAMPLE_SPAN.sub("", text)}
            return {}

        return list(map(fields, audio, ids))
