"""What the processor and the collator of a Whisper or wav2vec2 model give it."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lengthwise.base.aliases import Batch, Foreign, PathLike
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import brief, optional
from lengthwise.batch.gather import FillBatch, Gather
from lengthwise.batch.key import BatchShape, Constant, Key
from lengthwise.batch.layout import Layout, token_column
from lengthwise.data import arrays
from lengthwise.data.arrays import INT64
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import SAMPLES
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.effects import Applied, Draws, Effect
from lengthwise.data.field import Field
from lengthwise.data.subwords import check_mostly_known
from lengthwise.data.vocab import IGNORE
from lengthwise.plan.spec import Items
from lengthwise.signal.logmel import LogMel

_TEXTS_AT_ONCE = 4096
_WHISPER_SILENCE = -1.5  # What the least power comes to, unless the row's loudest frame sets a higher floor.


class AudioInputs(Layout):
    """The keys and values of a Whisper or wav2vec2 processor on each row, padded as their usual collators do.

    `processor` is one of transformers, a feature extractor, or a model's name. `labels` are the ids of the column
    `text`, if there is one; with None there are none. It may also name a column of classes. Whisper's lack their first
    token, which the model puts back, and a row over its 30 seconds is an error. Budgets count each as 30 seconds.
    """

    def __init__(self, processor: PathLike | Foreign, audio: str = "audio", text: str | None = "text") -> None:
        if isinstance(processor, str | os.PathLike):
            processor = optional("transformers", "transformers").AutoProcessor.from_pretrained(processor)
        self.audio, self.text = audio, text
        self.extractor = getattr(processor, "feature_extractor", processor)
        self.tokenizer = getattr(processor, "tokenizer", None)
        kinds = {each.__name__ for each in type(self.extractor).__mro__}
        self.is_whisper = "WhisperFeatureExtractor" in kinds
        if not self.is_whisper and "Wav2Vec2FeatureExtractor" not in kinds:
            raise ValueError(f"AudioInputs takes the processors of Whisper and wav2vec2, not {brief(type(processor))}.")
        if getattr(self.extractor, "dither", 0):
            raise ValueError("AudioInputs adds no dither. Set the extractor's to 0, and add `Noise` with `apply`.")
        self._tokenized: tuple[Column, Column] | None = None  # The texts that were last bound, and their ids.

    def __repr__(self) -> str:
        return f"AudioInputs({type(self.extractor).__name__}, audio={self.audio!r}, text={self.text!r})"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_tokenized": None}

    def bind(self, dataset: Dataset) -> Gather:
        samples, rate = dataset.sequence(self.audio), self.extractor.sampling_rate
        if samples.shape or samples.dtype.kind != "f" or samples.field.rate != rate:
            raise ValueError(
                f"This processor takes samples at {rate} Hz, and {self.audio!r} holds {samples.type} at the rate "
                f"{samples.field.rate}. Read it with sample_rate={rate}, and without features."
            )
        labels = self._labels(dataset)
        if self.is_whisper:
            return _WhisperInputs(dataset, samples, labels, self.extractor)
        values = Applied(samples, _Standardize()) if self.extractor.do_normalize else samples
        side = self.extractor.padding_side
        keys = [Key("input_values", values, pad=self.extractor.padding_value, dtype=np.float32, side=side)]
        if self.extractor.return_attention_mask:
            keys.append(Key("attention_mask", Constant(samples.lengths, 1), dtype=np.int32, side=side))
        planned = keys[:1] + [key for key in labels if key.is_padded]
        return Gather(dataset, keys + labels, targets=(labels or keys)[0], planned_by=planned)

    def _labels(self, dataset: Dataset) -> list[Key]:
        if self.text is None or (self.text == "text" and "text" not in dataset.columns):
            return []
        column = dataset.column(self.text)
        if column.is_numeric and not column.is_sequence:
            return [Key("labels", column, pad=IGNORE, dtype=INT64 if column.holds_ids else np.float32)]
        column = self._own_ids(token_column(dataset, self.text) if column.is_numeric else column)
        vocab = column.field.vocab
        before, after = vocab.ends if vocab is not None and column.field.bare else ([], [])
        if column.field.bare and self.tokenizer is not None:  # Its language and its task may have been set since.
            ends = self.tokenizer("")["input_ids"]
            before, after = (ends[:-1], ends[-1:]) if self.is_whisper else ([], [])
        shift = int(self.is_whisper and bool(before))
        return [Key("labels", column, before=before[shift:], after=after, pad=IGNORE, dtype=INT64)]

    def _own_ids(self, column: Column) -> Column:
        """Transcripts that were not read with this processor's tokenizer are put through it."""
        vocab = column.field.vocab
        if column.is_numeric and (vocab is None or self.tokenizer is None):
            return column
        if self.tokenizer is None:
            raise ValueError(
                f"{self.text!r} holds no ids, and a feature extractor has no tokenizer. Give the processor."
            )
        if vocab is not None and vocab.has_subwords:
            if list(vocab.tokens[:256]) != self.tokenizer.convert_ids_to_tokens(list(range(min(len(vocab), 256)))):
                raise ValueError(f"{self.text!r} was read with another tokenizer than this processor's.")
            return column
        if self._tokenized is None or self._tokenized[0] is not column:
            chunks = []
            for start in range(0, len(column), _TEXTS_AT_ONCE):
                rows = column.tolist(start, start + _TEXTS_AT_ONCE)
                texts = rows if vocab is None else list(map(vocab.decode, rows))
                ids = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
                flat = np.array([id for row in ids for id in row], np.int32)
                chunks.append(arrays.sequences(flat, arrays.starts_of(list(map(len, ids)))))
            tokenized = ArrowColumn(pa.chunked_array(chunks), Field("tokens", bare=True))
            check_mostly_known(tokenized.samples(), self.tokenizer.unk_token_id)
            self._tokenized = column, tokenized
        return self._tokenized[1]


class _Standardize(Effect):
    is_random = False

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        return SAMPLES, column.stated

    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        rows = [row.astype(np.float32, copy=False) for row in rows]
        return [(row - row.mean()) / np.sqrt(row.var() + np.float32(1e-7)) for row in rows]


@dataclass(frozen=True)
class _BeforeSilence(Effect):
    """Whisper's features of a row that zeros follow, as far as its frames hold any of it. The rest are all alike."""

    features: LogMel
    most: int  # Samples.
    is_random = False

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        return self.features.result(column)

    def _padded(self, lengths: np.ndarray) -> np.ndarray:
        return np.minimum(lengths + 2 * self.features.n_fft, self.most)

    def lengths(self, lengths: np.ndarray, choices: np.ndarray, field: Field) -> np.ndarray:
        return self.features.frames(self._padded(lengths))

    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        lengths = self._padded(np.array(list(map(len, rows)))).tolist()
        return [self.features(np.pad(row, (0, length - len(row)))) for row, length in zip(rows, lengths)]


class _WhisperInputs(Gather):
    def __init__(self, dataset: Dataset, samples: Column, labels: list[Key], extractor: Foreign) -> None:
        longest = samples.drawn("longest").lengths
        if (longest > extractor.n_samples).any():
            seconds = longest / extractor.sampling_rate
            effects = " at its slowest `Speed`" if samples.period > 1 else ""
            raise ValueError(
                f"Row {longest.argmax()} lasts up to {seconds.max():g} s{effects}, and Whisper takes "
                f"{extractor.chunk_length}; {(longest > extractor.n_samples).sum()} row(s) are too long. Leave them "
                "out with `select`, or with a lower `max_seconds` in `read_audio`."
            )
        sizes = {"n_fft": extractor.n_fft, "hop_length": extractor.hop_length, "f_max": 8000}
        features = LogMel("whisper", extractor.feature_size, extractor.sampling_rate, **sizes)
        self._frames, self._mels = extractor.nb_max_frames, extractor.feature_size
        self._column = Applied(samples, _BeforeSilence(features, extractor.n_samples))
        keys = [Key("input_features", self._column)]
        if extractor.return_attention_mask:
            frames = Constant(-(-samples.lengths // extractor.hop_length), 1)
            keys.append(Key("attention_mask", frames, dtype=np.int32, width=self._frames))
        super().__init__(dataset, keys + labels, targets=labels[0] if labels else None)
        self._others = Gather(dataset, keys[1:] + labels)
        self._labels = labels

    def keep(self, name: str) -> None:
        self._others.keep(name)

    @property
    def padded(self) -> list[Key]:
        return self._others.padded

    @cached_property
    def targets(self) -> np.ndarray | int:
        return super().targets if self._labels else 1

    @cached_property
    def items(self) -> Items:
        second = next((key.row_lengths for key in self._labels if key.is_padded), None)
        return replace(super().items, lengths=np.full(len(self.dataset), self._frames), second=second, widest=None)

    def filler(self, shape: BatchShape) -> FillBatch:
        self._others.row_numbers = self.row_numbers
        fill_others = self._others.filler(shape)

        def fill(items: np.ndarray, packs: np.ndarray | None) -> Batch:
            out = shape.empty((shape.rows or len(items), self._mels, self._frames), np.dtype(np.float32))
            for target, frames in zip(out, self._column.arrays(items)):
                target[:, : len(frames)] = frames.T
                target[:, len(frames) :] = max(frames.max() - 2, _WHISPER_SILENCE)
            out[len(items) :] = _WHISPER_SILENCE
            return {"input_features": out} | fill_others(items, packs)

        return fill
