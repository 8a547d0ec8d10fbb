"""Read a speech corpus: its clips, their transcripts and their other fields."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Foreign, Json, PathLike
from lengthwise.base.checks import brief, listed, one_of, whole
from lengthwise.data.dataset import Dataset
from lengthwise.data.notes import Notes
from lengthwise.data.rows import Rows
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip
from lengthwise.formats.audio.corpus import Corpus
from lengthwise.formats.audio.fields import OtherColumns
from lengthwise.formats.audio.keeping import Keep, Store, Task, first_rate, with_shared_recordings
from lengthwise.formats.audio.manifest import ManifestReader
from lengthwise.formats.audio.roles import ROLES
from lengthwise.formats.engines import Engine
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.paths import Found, Pattern
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.table import NameOrPosition
from lengthwise.formats.tokenize import GivenForm, GivenTokenizer
from lengthwise.formats.vocabs import GivenLabels, GivenVocab
from lengthwise.signal.logmel import LogMel

Transcribe = Callable[[dict[str, Json]], str]
_TASK_BYTES = 1 << 20  # of audio files
_TASK_CLIPS = 64


def read_audio(
    path: files.Paths | Foreign,
    features: LogMel | None = None,
    sample_rate: int | None = None,
    vocab: GivenVocab | None = None,
    *,
    store: Store | None = None,
    tokenizer: GivenTokenizer = "char",
    columns: Mapping[str, NameOrPosition | None] | None = None,
    root: PathLike | None = None,
    pattern: str | None = None,
    text: bool | Transcribe = True,
    label_vocab: GivenLabels | None = None,
    min_seconds: float = 0,
    max_seconds: float | None = None,
    channel: int | None = None,
    first_channel: Literal[0, 1] | None = None,
    dtype: DTypeLike = "float32",
    on_error: OnError = "raise",
    normalize: GivenForm = "auto",
    unknown: bool = False,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    shard_bytes: int | None = None,
    engine: Engine = "threads",
    workers: int | None = None,
    progress: bool = False,
) -> Dataset:
    """Read a speech corpus into `audio`, `id`, and `text` or `label`. Rows and batches give mono samples.

    It takes a folder, a manifest, a Kaldi directory, tar or Parquet files, or a Hugging Face dataset. `store` is
    "encoded" (each file's own bytes), "paths" (the files stay where they are) or "samples". It is "encoded" unless
    there are `features` or a `dtype`. Clips outside `min_seconds` and `max_seconds` are left out, and counted.

    `columns` names a manifest's columns by role, as in {"audio": "wav", "text": 2}; with None, it has no such column.
    `root` is where its files are. `pattern` takes fields from each path, as in "{label}_{speaker}_*". `text` may be a
    function from a clip's fields to its transcript, or False for none. Channels are averaged unless `channel` or the
    manifest picks one; `first_channel` is the number from which a manifest counts them. `sample_rate` resamples all
    clips. `on_error="skip"` passes over and lists bad ones. See `read_text` and `read_with` for the other options.
    """
    store = _checked_store(store, features, sample_rate, np.dtype(dtype))
    if not 0 <= min_seconds <= (np.inf if max_seconds is None else max_seconds):
        raise ValueError(f"Need 0 <= min_seconds <= max_seconds, got {min_seconds!r} and {max_seconds!r}")
    one_of("first_channel", first_channel, (0, 1, None))
    for role in columns or ():
        one_of("A key of `columns`", role, ROLES)
    table_options = TableOptions(encoding, delimiter, header, quoted)
    manifests = ManifestReader(columns or {}, root, first_channel, text is True, table_options)
    corpus = Corpus(path, manifests, text is not False, bool(pattern))

    def chunks(faults: Faults, with_audio: bool) -> Iterator[list[Clip]]:
        found = (_described(clips, pattern, text, faults) for clips in corpus.chunks(faults, with_audio))
        return filter(None, found)

    # An archive is gone through twice, first for its columns and their vocabularies, so that it is never held whole.
    faults = Faults(on_error, "clips")
    held = None if corpus.is_streamed else list(chunks(faults, with_audio=True))
    stated_rate, class_names = corpus.stated()
    others = OtherColumns(tokenizer, vocab, normalize, unknown, label_vocab, class_names)
    count = sum(map(others.learn, chunks(faults, with_audio=False) if held is None else held))
    if not count:
        raise ValueError(f"{corpus.name} gives no rows. {''.join(faults.skipped[:1])}".strip())

    def again() -> Iterable[list[Clip]]:
        return chunks(Faults(on_error, "clips"), with_audio=True) if held is None else held

    rate = (
        features.sample_rate if features else stated_rate if sample_rate is None else whole("sample_rate", sample_rate)
    )
    channel = None if channel is None else whole("channel", channel, 0)
    seconds = min_seconds, np.inf if max_seconds is None else max_seconds
    own_rate = rate or next(filter(None, map(first_rate, again())), 0)
    keep = Keep(store, own_rate, rate is not None, features, channel, np.dtype(dtype), on_error, seconds)
    tasks: Iterable[Task] = _tasks(again(), others, faults)
    tasks = tasks if held is None else list(tasks)

    def keys() -> list[str]:
        job = _digest(keep, [(column.type, column.stated.to_json()) for column in others.models.values()])
        if held is not None:
            return [_digest(job, task.clips, task.stamps, task.others.notes.skipped) for task in tasks]
        stamps = None if callable(text) else corpus.stamps()
        return [_digest(job, manifests, pattern, text, stamps)] * count if stamps else []

    options = Run(out, overwrite, shard_bytes, engine, workers, progress)
    finish = partial(with_shared_recordings, set()) if store == "encoded" else None
    return run(keep, tasks, corpus.name, options, keys, finish=finish)


def _checked_store(store: Store | None, features: LogMel | None, sample_rate: int | None, dtype: np.dtype) -> Store:
    if features is not None and not isinstance(features, LogMel):
        raise TypeError(f"features must be a LogMel, not {brief(features)}")
    if features is not None and sample_rate not in (None, features.sample_rate):
        raise ValueError(f"sample_rate={sample_rate} differs from that of the features, {features.sample_rate}.")
    one_of("dtype", dtype.name, ("float32", "float16"))
    one_of("store", store, (*get_args(Store), None))
    is_decoded = features is not None or dtype != np.float32
    if is_decoded and store not in ("samples", None):
        raise ValueError(
            f"store={store!r} keeps the audio as it is. Leave out `features` and `dtype`, and compute features as rows "
            "are fetched, with `dataset.apply('audio', LogMel())`."
        )
    return store or ("samples" if is_decoded else "encoded")


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _described(clips: list[Clip], pattern: str | None, text: bool | Transcribe, faults: Faults) -> list[Clip]:
    named, kept = Pattern(pattern) if pattern else None, []
    uses = Counter((clip.path, clip.member) for clip in clips if clip.data is None)
    for clip in clips:
        name = (clip.where if clip.member else clip.path).replace("\\", "/")
        try:
            clip.fields.update(named.fields(Found(clip.path, name)) if named else {})
        except ValueError as error:
            faults.add(error)
            continue
        if callable(text):
            try:
                clip.fields["text"] = text(dict(clip.fields))
            except KeyError as error:
                error.add_note(f"{clip.where}: the fields that `text` gets are {listed(clip.fields)}.")
                raise
        elif not text:
            clip.fields.pop("text", None)
        kept.append(clip._replace(is_shared=True) if uses[clip.path, clip.member] > 1 else clip)
    return kept


def _tasks(chunks: Iterable[list[Clip]], others: OtherColumns, notes: Notes) -> Iterator[Task]:
    for clips in chunks:
        rows, notes = Rows(others.of(clips), notes), Notes()
        start, size = 0, 0.0
        stamps: list[object] = []
        for stop, clip in enumerate(clips, 1):
            stamps.append(stamp := files.stamp(clip.path) if clip.data is None else None)
            if clip.end is not None:
                size += (clip.end - clip.start) * (2 if clip.in_samples else 32000)
            else:
                size += clip.member[1] if clip.member else stamp[1] if stamp else len(clip.data or b"")
            if size >= _TASK_BYTES or len(stamps) == _TASK_CLIPS or stop == len(clips):
                yield Task(clips[start:stop], stamps, rows.piece(start, stop))
                start, size, stamps = stop, 0, []
