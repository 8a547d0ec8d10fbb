"""Tell what kind of corpus each path is, and give its clips."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from lengthwise.base.aliases import Foreign
from lengthwise.formats import files
from lengthwise.formats.audio import embedded, tars
from lengthwise.formats.audio.clip import Clip, is_audio
from lengthwise.formats.audio.listed import Listed
from lengthwise.formats.audio.manifest import ManifestReader
from lengthwise.formats.faults import Faults


class Corpus:
    """Archives and tables are streamed, a chunk of clips at a time. All else is listed, as one chunk."""

    def __init__(
        self, source: files.Paths | Foreign, manifests: ManifestReader, transcripts: bool, has_pattern: bool
    ) -> None:
        self._manifests, self._transcripts, self._has_pattern = manifests, transcripts, has_pattern
        is_path = not any(hasattr(source, name) for name in ("column_names", "__arrow_c_stream__"))
        self.roots = files.given(source) if is_path else []
        self.name = files.named(self.roots) if is_path else "The table"
        self._listed: list[Path] = []
        self._streamed: list[Path | Foreign] = [] if is_path else [source]
        self._nemo: dict[Path, list[Path]] = {}  # The tars of each manifest.
        # Thousands of shards may share a folder, which is listed only once.
        cuts_in = cache(lambda folder: next(folder.glob("cuts.*.jsonl*"), None))
        for path in chain.from_iterable(map(_containers_at, self.roots)):
            if tars.is_tar(path) and transcripts and (cuts := cuts_in(path.parent)):
                raise ValueError(
                    f"{path} is a shard of Lhotse's Shar format, whose transcripts are in {cuts.name}. Export the cuts "
                    "with `save_audios`, or pass text=False (--no-text) for the audio alone."
                )
            if tars.is_tar(path) and (manifest := tars.nemo_manifest(path)):
                self._nemo.setdefault(manifest, []).append(path)
            else:
                (self._streamed if _is_container(path) else self._listed).append(path)

    @property
    def is_streamed(self) -> bool:
        return bool(self._streamed)

    def stamps(self) -> list[object] | None:
        """What tells that the input has changed, if it is all in archives."""
        if self._listed or not self.roots:
            return None
        return list(map(files.stamp, [*self._streamed, *self._nemo, *chain(*self._nemo.values())]))

    def stated(self) -> tuple[int | None, list[str] | None]:
        """The rate and the names of the classes, if a table states them."""
        for source in self._streamed:
            if not (isinstance(source, Path) and tars.is_tar(source)):
                with suppress(ValueError):  # Listing its clips says what is wrong with it.
                    return embedded.stated(source, self._manifests)
        return None, None

    def chunks(self, faults: Faults, with_audio: bool) -> Iterator[list[Clip]]:
        clips = list(Listed(self._manifests, self._transcripts, self._has_pattern, faults).clips(self._listed))
        for manifest, shards in self._nemo.items():
            clips += tars.nemo_clips(manifest, shards, self._manifests, faults)
        yield clips
        for source in self._streamed:
            if isinstance(source, Path) and tars.is_tar(source):
                yield from tars.web_dataset_chunks(source, self._manifests, faults, with_audio)
            else:
                yield from embedded.table_chunks(source, self._manifests, faults)


def _is_container(path: str | Path) -> bool:
    return tars.is_tar(path) or files.suffix(path) == ".parquet"


def _containers_at(root: Path) -> list[Path]:
    """The archives that a folder or NeMo's manifest stands for; or else the path itself."""
    folder = root.parent if root.name == tars.NEMO_MANIFEST else root
    if not folder.is_dir() or any(map(is_audio, os.listdir(folder))) or Listed.manifest_at(folder):
        return [root]
    found = files.walk(folder)
    containers = [] if any(map(is_audio, found)) else list(filter(_is_container, found))
    files.refuse_twins(containers)
    return list(map(Path, containers)) or [root]
