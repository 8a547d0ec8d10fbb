"""Read a speech corpus into samples or features."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Json, PathLike
from lengthwise.base.checks import brief, one_of, whole
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.dataset import Dataset
from lengthwise.data.field import Field
from lengthwise.data.notes import Notes
from lengthwise.data.python_values import from_values
from lengthwise.data.rows import Rows
from lengthwise.data.vocab import Vocab
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip, decode
from lengthwise.formats.audio.corpus import Corpus
from lengthwise.formats.audio.manifest import ManifestReader
from lengthwise.formats.audio.roles import ROLES
from lengthwise.formats.engines import Engine
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.paths import Found, Pattern
from lengthwise.formats.runner import Run, run
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.table import NameOrPosition
from lengthwise.formats.tokenize import GivenForm, GivenTokenizer, Tokenizer
from lengthwise.formats.vocabs import GivenLabels, GivenVocab, label_ids, labels_of
from lengthwise.signal.logmel import LogMel

Transcribe = Callable[[dict[str, Json]], str]
_TASK_BYTES = 1 << 20  # of audio files
_TASK_CLIPS = 64


def read_audio(
    path: files.Paths,
    features: LogMel | None = None,
    sample_rate: int | None = None,
    vocab: GivenVocab | None = None,
    *,
    tokenizer: GivenTokenizer = "char",
    columns: Mapping[str, NameOrPosition | None] | None = None,
    root: PathLike | None = None,
    pattern: str | None = None,
    text: bool | Transcribe = True,
    label_vocab: GivenLabels | None = None,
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
    """Read a manifest, a Kaldi directory, or a folder of audio into `audio`, `id`, and `text` or `label`.

    `columns` names a manifest's columns by role, as in {"audio": "wav", "text": 2}; with None, it has no such column.
    `root` is where its files are. `pattern` takes fields from each path, as in "{label}_{speaker}_*". `text` may be a
    function from a clip's fields to its transcript, or False for none. Channels are averaged unless `channel` or the
    manifest picks one; `first_channel` is the number from which a manifest counts them.
    """
    if features is not None and not isinstance(features, LogMel):
        raise TypeError(f"features must be a LogMel, not {brief(features)}")
    if features is not None and sample_rate not in (None, features.sample_rate):
        raise ValueError(f"sample_rate={sample_rate} differs from that of the features, {features.sample_rate}.")
    one_of("dtype", np.dtype(dtype).name, ("float32", "float16"))
    faults, roots = Faults(on_error, "clips"), files.given(path)
    table_options = TableOptions(encoding, delimiter, header, quoted)
    one_of("first_channel", first_channel, (0, 1, None))
    for role in columns or ():
        one_of("A key of `columns`", role, ROLES)
    manifests = ManifestReader(columns or {}, root, first_channel, text is True, table_options)
    corpus = Corpus(manifests, text is not False, bool(pattern), faults)
    clips = list(_described(corpus.clips(roots), Pattern(pattern) if pattern else None, text, faults))
    if not clips:
        raise ValueError(f"{files.named(roots)} gives no rows. {''.join(faults.skipped[:1])}".strip())
    if vocab is not None and not any("text" in clip.fields for clip in clips):
        vocab, label_vocab = None, label_vocab or vocab
    others = _other_columns(clips, Tokenizer.of(tokenizer, vocab, normalize, unknown), labels_of(label_vocab, vocab))
    channel = None if channel is None else whole("channel", channel, 0)
    rate = features.sample_rate if features else sample_rate
    rate = None if rate is None else whole("sample_rate", rate)
    read = _Decode(features, rate or _first_rate(clips), rate is not None, channel, np.dtype(dtype), on_error)
    tasks = list(_tasks(clips, Rows(others, faults)))

    def keys() -> list[str]:
        job = _digest(read, [(column.type, column.stated.to_json()) for column in others.values()])
        return [_digest(job, task.clips, task.stamps, task.others.notes.skipped) for task in tasks]

    return run(read, tasks, files.named(roots), Run(out, overwrite, shard_bytes, engine, workers, progress), keys)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _described(
    clips: Iterator[Clip], pattern: Pattern | None, text: bool | Transcribe, faults: Faults
) -> Iterator[Clip]:
    for clip in clips:
        try:
            clip.fields.update(pattern.fields(Found(clip.path, clip.path.replace("\\", "/"))) if pattern else {})
        except ValueError as error:
            faults.add(error)
            continue
        if callable(text):
            clip.fields["text"] = text(dict(clip.fields))
        elif not text:
            clip.fields.pop("text", None)
        yield clip


def _other_columns(clips: list[Clip], tokenizer: Tokenizer, label_vocab: Vocab | None) -> dict[str, ArrowColumn]:
    """All but the audio. The vocabularies are known before decoding starts, so no shard is written twice."""

    def where(row: int) -> str:
        return clips[row].where

    columns = {}
    names = {name: None for clip in clips for name in clip.fields}
    for name in sorted(names, key=lambda name: (name != "text", name != "id", name)):
        values: list[Json] = [clip.fields.get(name) for clip in clips]
        odd_row = next((row for row, value in enumerate(values) if not isinstance(value, str)), None)
        if name == "text":
            if odd_row is not None:
                raise ValueError(f"{where(odd_row)}: the transcript is {brief(values[odd_row])}, not text.")
            (columns[name],) = tokenizer([arrays.strings(values)], where)
        elif name == "label":
            labels, vocab = label_ids(values, label_vocab, where)
            columns[name] = ArrowColumn(arrays.from_numpy(labels), Field("class", vocab=vocab))
        elif odd_row is None:
            columns[name] = ArrowColumn(arrays.strings(values))
        else:
            try:
                columns[name] = ArrowColumn(from_values(values, name))
            except ValueError:  # The values are of mixed types.
                columns[name] = ArrowColumn(arrays.strings([json.dumps(value) for value in values]))
    return columns


def _first_rate(clips: list[Clip]) -> int:
    for clip in clips:
        with suppress(ValueError, OSError):
            return decode(clip._replace(start=0, end=0.01, channel=None), None, None)[1]
    return 0  # every clip is bad, and the first task will say why


class _Task(NamedTuple):
    clips: list[Clip]
    stamps: list[object]
    others: Rows


def _tasks(clips: list[Clip], others: Rows) -> Iterator[_Task]:
    start, size = 0, 0.0
    stamps: list[object] = []
    for stop, clip in enumerate(clips, 1):
        stamps.append(stamp := files.stamp(clip.path))
        if clip.end is not None:
            size += (clip.end - clip.start) * 32000
        elif stamp is not None:
            size += stamp[1]
        if size >= _TASK_BYTES or len(stamps) == _TASK_CLIPS or stop == len(clips):
            yield _Task(clips[start:stop], stamps, others.piece(start, stop))
            start, size, stamps = stop, 0, []


@dataclass(frozen=True)
class _Decode:
    features: LogMel | None
    rate: int
    resample: bool
    channel: int | None
    dtype: np.dtype
    on_error: OnError

    def __call__(self, task: _Task) -> Rows:
        faults, kept, sounds = Faults(self.on_error, "clips"), [], []
        for number, clip in enumerate(task.clips):
            try:
                sound, rate = decode(clip, self.channel, self.rate if self.resample else None)
                sound = self.features(sound) if self.features else sound
                if not len(sound):
                    raise ValueError(f"{clip.where}: it is too short to give one frame.")
            except (ValueError, OSError) as error:
                faults.add(error)
                continue
            if not self.resample and rate != self.rate:
                raise ValueError(
                    f"{clip.path} is at {rate} Hz, and the first file at {self.rate} Hz. Pass sample_rate "
                    "(--sample-rate) to bring all to one rate."
                )
            kept.append(number)
            sounds.append(sound)
        shape = (0, self.features.n_mels) if self.features else (0,)
        values = np.concatenate(sounds or [np.empty(shape)])
        if self.dtype == np.float16 and np.abs(values).max(initial=0) > 65504:
            raise ValueError(f"{task.clips[0].where} or a clip after it has values beyond float16. Use float32.")
        settings = {"features": asdict(self.features)} if self.features else {}
        audio = arrays.sequences(values.astype(self.dtype, copy=False), arrays.starts_of(list(map(len, sounds))))
        columns = {"audio": ArrowColumn(audio, Field("audio", rate=self.rate or None, settings=settings))}
        for name, column in task.others.by_name.items():
            data = column.take(np.array(kept, np.int64)) if faults.skipped else column.arrow()
            columns[name] = ArrowColumn(data, column.stated)
        return Rows(columns, Notes().update(task.others.notes, faults))
