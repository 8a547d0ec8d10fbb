"""Batches for the RNN-T loss, and a check for CTC."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from lengthwise.base.aliases import Batch
from lengthwise.base.cached import cached_property
from lengthwise.base.checks import whole
from lengthwise.base.jit import carray, kernel, pointer
from lengthwise.batch.gather import FillBatch, Gather
from lengthwise.batch.key import BatchShape, Key, column_key
from lengthwise.batch.layout import Layout, float_type, token_column
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items

_MOST_FRAMES_A_SECOND = 1000


@dataclass(frozen=True)
class Transducer(Layout):
    """What `torchaudio.functional.rnnt_loss` and `pack_padded_sequence` take, at exact widths.

    `audio`; `audio_lengths`, `targets` and `target_lengths` (int32); `predictor_inputs` (B, U + 1), blank
    first; and the lists `host_audio_lengths` and `host_predictor_lengths`. `max_lattice` caps B x T x (U + 1).
    An empty transcript is fine. Empty audio is an error.
    """

    audio: str = "audio"
    text: str = "text"
    blank: int = 0
    max_lattice: int | None = None
    _: KW_ONLY
    dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "blank", whole("blank", self.blank, 0))
        object.__setattr__(self, "dtype", float_type(self.dtype))

    def bind(self, dataset: Dataset) -> Gather:
        audio = column_key("audio", dataset.sequence(self.audio), float_type(self.dtype))
        text = token_column(dataset, self.text)
        self._check(audio.column, text)
        targets = Key("targets", text, pad=0, dtype=np.int32, lengths="target_lengths")
        predictor = Key("predictor_inputs", text, before=[self.blank], pad=0, dtype=np.int64)
        gather = _Lattices(dataset, [audio, targets, predictor], targets=targets, planned_by=[audio, predictor])
        gather.floats = float_type(self.dtype)
        gather.max_lattice = self.max_lattice
        return gather

    def _check(self, audio: Column, text: Column) -> None:
        if not audio.lengths.all():
            row = audio.lengths.argmin()
            raise ValueError(f"Row {row} has no audio, so nothing can be aligned to it. Leave it out with `select`.")
        field = text.field
        if field.targets:
            raise ValueError(f"{field.targets[0]!r} rules out some targets, and a transducer has to emit them all.")
        if field.vocab is not None and self.blank < min(field.vocab.first_id, 3):  # No text has our special ids.
            return
        if text.is_blank:  # Its ids are checked once they have been fetched.
            return
        for part, (addresses, lengths, _, _owner) in text.scan():
            found = _first_invalid(addresses, lengths, np.empty(0, text.dtype), self.blank)
            if found >= 0:
                raise ValueError(
                    f"Row {part.start + found}: its transcript holds the blank id {self.blank}, or an id that is not a "
                    "valid int32 class. Pass a `blank` that no token has, such as the size of the vocabulary."
                )


class _Lattices(Gather):
    longest_first = True  # As pack_padded_sequence takes them.
    takes_filler = False
    refuses = dict.fromkeys(("max_shapes", "pad_to_multiple"), "the RNN-T loss needs exact widths and no empty rows")

    @cached_property
    def items(self) -> Items:
        return replace(super().items, lattice=True, widest=None)

    def filler(self, shape: BatchShape) -> FillBatch:
        fill = super().filler(shape)
        return lambda items, packs: _with_host_lengths(fill(items, packs))


def _with_host_lengths(batch: Batch) -> Batch:
    batch["host_audio_lengths"] = batch["audio_lengths"].tolist()
    batch["host_predictor_lengths"] = (batch["target_lengths"] + 1).tolist()
    for name in ("audio_lengths", "target_lengths"):
        batch[name] = batch[name].astype(np.int32)
    return batch


@kernel
def _first_invalid(addresses: np.ndarray, lengths: np.ndarray, source: np.ndarray, blank: int) -> int:
    for row in range(len(lengths)):
        for token in carray(pointer(addresses[row]), lengths[row], source.dtype):
            if token == blank or not 0 <= token < 1 << 31:
                return row
    return -1


def fits_ctc(dataset: Dataset, audio: str = "audio", text: str = "text", *, subsampling: int = 1) -> np.ndarray:
    """A mask of the rows that CTC can align: a frame for each token, and one more between equal neighbours.

    The encoder is taken to give `frames // subsampling` frames, of each row as short as its effects can make it. Keep
    the good rows with `dataset.select(mask)`.
    """
    tokens = token_column(dataset, text)
    needed = tokens.lengths.astype(np.int64)
    for part, (addresses, lengths, _, _owner) in tokens.scan():
        _add_repeats(addresses, lengths, np.empty(0, tokens.dtype), needed[part])
    column = dataset.sequence(audio).drawn("shortest")
    if not column.shape and (column.field.rate or 0) > _MOST_FRAMES_A_SECOND * whole("subsampling", subsampling):
        raise ValueError(
            f"{audio!r} holds samples, and not frames. Compute features with `dataset.apply({audio!r}, LogMel())`, "
            "or give the samples of each of the model's frames as `subsampling`."
        )
    return column.lengths // whole("subsampling", subsampling) >= np.maximum(needed, 1)


@kernel
def _add_repeats(addresses: np.ndarray, lengths: np.ndarray, source: np.ndarray, needed: np.ndarray) -> None:
    for row in range(len(lengths)):
        tokens = carray(pointer(addresses[row]), lengths[row], source.dtype)
        for at in range(1, len(tokens)):
            needed[row] += tokens[at] == tokens[at - 1]
