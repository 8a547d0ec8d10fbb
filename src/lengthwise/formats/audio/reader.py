"""Read a speech corpus into samples or features."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, NamedTuple, Unpack

import numpy as np

from lengthwise.base.checks import brief, one_of, whole
from lengthwise.data import arrays
from lengthwise.data.dataset import Dataset, of_arrays
from lengthwise.data.rows import from_values
from lengthwise.formats import files
from lengthwise.formats.audio.clip import Clip, decode
from lengthwise.formats.audio.corpus import Corpus
from lengthwise.formats.faults import Faults, OnError
from lengthwise.formats.paths import Found, Pattern
from lengthwise.formats.runner import run
from lengthwise.formats.table.table import table_options
from lengthwise.formats.text.reader import TextOptions
from lengthwise.formats.tokenize import Tokenizer, token_options
from lengthwise.formats.vocabs import label_ids, labels_of
from lengthwise.signal.logmel import LogMel

_TASK_BYTES = 1 << 20  # of audio files
_TASK_CLIPS = 64


def read_audio(
    path: files.Paths,
    features: LogMel | None = None,
    sample_rate: int | None = None,
    vocab: Any = None,
    *,
    tokenizer: Any = "char",
    columns: Mapping[str, str | int] | None = None,
    root: str | PathLike[str] | None = None,
    pattern: str | None = None,
    text: bool | Callable[[dict[str, Any]], str] = True,
    label_vocab: Any = None,
    channel: int | None = None,
    dtype: Any = "float32",
    on_error: OnError = "raise",
    **options: Unpack[TextOptions],
) -> Dataset:
    """Read a manifest, a Kaldi directory, or a folder of audio into `audio`, `id`, and `text` or `label`.

    `columns` names a manifest's columns by role, as in {"audio": "wav", "text": 2}. `root` is where its files
    are. `pattern` takes fields from each path, as in "{label}_{speaker}_*". `text` may be a function from a
    clip's fields to its transcript, or False for none. Channels are averaged unless `channel` picks one.
    """
    if features is not None and not isinstance(features, LogMel):
        raise TypeError(f"features must be a LogMel, not {brief(features)}")
    if features is not None and sample_rate not in (None, features.sample_rate):
        raise ValueError(f"sample_rate={sample_rate} differs from that of the features, {features.sample_rate}.")
    one_of("dtype", np.dtype(dtype).name, ("float32", "float16"))
    settings: dict[str, Any] = dict(options)
    faults, roots = Faults(on_error, "clips"), files.given(path)
    corpus = Corpus(columns or {}, root, text is not False, bool(pattern), table_options(settings), faults)
    clips = list(_described(corpus.clips(roots), Pattern(pattern) if pattern else None, text, faults))
    if not clips:
        raise ValueError(f"{files.named(roots)} gives no rows. {''.join(faults.skipped[:1])}".strip())
    if vocab is not None and not any("text" in clip.fields for clip in clips):
        vocab, label_vocab = None, label_vocab or vocab
    fields = _field_columns(
        clips, Tokenizer.of(tokenizer, vocab, **token_options(settings)), labels_of(label_vocab, vocab)
    )
    channel = None if channel is None else whole("channel", channel, 0)
    rate = features.sample_rate if features else None if sample_rate is None else whole("sample_rate", sample_rate)
    read = _Decode(features, rate or _first_rate(clips), rate is not None, channel, np.dtype(dtype), on_error)
    tasks = list(_tasks(clips, fields, faults))

    def keys() -> list[str]:
        forms = [(c.data.type, c.vocab and c.vocab.to_json()) for c in fields.by_name.values()]
        job = _digest(read, forms)
        return [_digest(job, task.clips, task.stamps, task.fields.skipped) for task in tasks]

    return run(read, tasks, source=files.named(roots), keys=keys, **settings)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _described(clips: Iterator[Clip], pattern: Pattern | None, text: Any, faults: Faults) -> Iterator[Clip]:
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


def _field_columns(clips: list[Clip], tokenizer: Tokenizer, label_vocab: Any) -> Dataset:
    """All but the audio. The vocabularies are known before decoding starts, so no shard is written twice."""
    columns: dict[str, Any] = {}

    def where(row: int) -> str:
        return clips[row].where

    names = {name: None for clip in clips for name in clip.fields}
    for name in sorted(names, key=lambda name: (name != "text", name != "id", name)):
        values = [clip.fields.get(name) for clip in clips]
        if name == "text":
            for row in (row for row, value in enumerate(values) if not isinstance(value, str)):
                raise ValueError(f"{where(row)}: the transcript is {brief(values[row])}, where text was expected.")
            (ids,), vocab = tokenizer([arrays.strings(values)], where)  # type: ignore[arg-type]
            columns[name] = ids, vocab
        elif name == "label":
            labels, vocab = label_ids(values, label_vocab, where)
            columns[name] = arrays.from_numpy(labels), vocab
        elif all(isinstance(value, str) for value in values):
            columns[name] = arrays.strings(values)  # type: ignore[arg-type]
        else:
            try:
                columns[name] = from_values(values, name)
            except ValueError:  # of mixed types
                columns[name] = arrays.strings([json.dumps(value) for value in values])
    return of_arrays(columns)


def _first_rate(clips: list[Clip]) -> int:
    for clip in clips:
        with suppress(ValueError, OSError):
            return decode(clip._replace(start=0, end=0.01), None, None)[1]
    return 0  # every clip is bad, and the first task will say why


class _Task(NamedTuple):
    clips: list[Clip]
    stamps: list[Any]
    fields: Dataset


def _tasks(clips: list[Clip], fields: Dataset, faults: Faults) -> Iterator[_Task]:
    fields = Dataset(fields.by_name, faults.left_out, faults.skipped)
    start, size, stamps = 0, 0.0, []
    for stop, clip in enumerate(clips, 1):
        stamps.append(stamp := files.stamp(clip.path))
        size += (clip.end - clip.start) * 32000 if clip.end is not None else stamp[1] if stamp else 0
        if size >= _TASK_BYTES or len(stamps) == _TASK_CLIPS or stop == len(clips):
            yield _Task(clips[start:stop], stamps, fields.piece(start, stop))
            start, size, stamps = stop, 0, []


@dataclass(frozen=True)
class _Decode:
    features: LogMel | None
    rate: int
    resample: bool
    channel: int | None
    dtype: np.dtype
    on_error: OnError

    def __call__(self, task: _Task) -> Dataset:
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
        settings = {"sample_rate": self.rate} | ({"features": asdict(self.features)} if self.features else {})
        audio = arrays.sequences(values.astype(self.dtype, copy=False), arrays.starts_of(list(map(len, sounds))))
        fields = task.fields.select(kept) if faults.skipped else task.fields
        faults.left_out.update(fields.left_out)
        columns = {"audio": (audio, None, settings), **fields.by_name}
        return of_arrays(columns, faults.left_out, fields.skipped + faults.skipped)
