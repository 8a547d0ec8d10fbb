"""Batches for the RNN-T loss, and a check for CTC."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numba
import numpy as np

from lengthwise.base.checks import whole
from lengthwise.base.jit import kernel, pointer
from lengthwise.batch.base import Batch, Filler, Frame, Layout, float_type, token_column
from lengthwise.batch.gather import Gather
from lengthwise.data.dataset import Dataset
from lengthwise.plan.spec import Items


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
    dtype: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "blank", whole("blank", self.blank, 0))
        object.__setattr__(self, "dtype", float_type(self.dtype))

    def bind(self, dataset: Dataset) -> Filler:
        return _Pairs(self, dataset)


class _Pairs(Filler):
    longest_first = True  # as pack_padded_sequence takes them
    refuses = dict.fromkeys(("max_shapes", "pad_to_multiple"), "the RNN-T loss needs exact widths and no empty rows")
    keys = "audio", "audio_lengths", "targets", "target_lengths", "predictor_inputs"

    def __init__(self, layout: Transducer, dataset: Dataset) -> None:
        audio, text = dataset.sequence(layout.audio), token_column(dataset, layout.text)
        for row in np.flatnonzero(audio.lengths == 0)[:1]:
            raise ValueError(f"Row {row} has no audio, so nothing can be aligned to it. Leave it out with `select`.")
        ours = text.vocab is not None and layout.blank < min(text.vocab.first_id, 3)  # never in a transcript
        if not ours and (row := _first_with(text.addresses, text.lengths, np.empty(0, text.dtype), layout.blank)) >= 0:
            raise ValueError(
                f"Row {row}: its transcript holds the blank id {layout.blank}, or an id that is not a valid int32 "
                "class. Pass a `blank` that no token has, such as the size of the vocabulary."
            )
        self._audio, self._text = Gather(layout.audio, audio, layout.dtype), Gather(layout.text, text, ints=np.int32)
        self._blank, self.max_lattice = layout.blank, layout.max_lattice
        items = Items(len(dataset), audio.lengths, text.lengths + 1, lattice=True, step_bytes=audio.step_bytes)
        super().__init__(items, [audio, text], {layout.audio: audio.lengths, layout.text: text.lengths})

    def targets(self, items: np.ndarray) -> np.ndarray:
        return self._text.column.lengths[items]

    def fill(self, items: np.ndarray, frame: Frame, packs: Any) -> Batch:
        sounds, audio_lengths, frames = self._audio.pick(items, frame, np.int32)
        texts, target_lengths, tokens = self._text.pick(items, frame, np.int32)
        targets = self._text.copy(texts, target_lengths, frame.width(self._text.name, tokens), frame)
        predictor_inputs = frame.empty((len(targets), targets.shape[1] + 1), np.int64)
        predictor_inputs[:, 0], predictor_inputs[:, 1:] = self._blank, targets
        return {
            "audio": self._audio.copy(sounds, audio_lengths, frame.width(self._audio.name, frames), frame),
            "audio_lengths": audio_lengths,
            "targets": targets,
            "target_lengths": target_lengths,
            "predictor_inputs": predictor_inputs,
            "host_audio_lengths": audio_lengths.tolist(),
            "host_predictor_lengths": (target_lengths + 1).tolist(),
        }


@kernel
def _first_with(addresses: np.ndarray, lengths: np.ndarray, like: np.ndarray, blank: int) -> int:
    for row in range(len(lengths)):
        for token in numba.carray(pointer(addresses[row]), lengths[row], like.dtype):
            if token == blank or not 0 <= token < 1 << 31:
                return row
    return -1


def fits_ctc(dataset: Dataset, audio: str = "audio", text: str = "text", *, subsampling: int = 1) -> np.ndarray:
    """A mask of the rows that CTC can align: a frame for each token, and one more between equal neighbours.

    The encoder is taken to give `frames // subsampling` frames. Keep the good rows with `dataset.select(mask)`.
    """
    tokens = token_column(dataset, text)
    needed = _frames_needed(tokens.addresses, tokens.lengths, np.empty(0, tokens.dtype))
    return dataset.lengths(audio) // whole("subsampling", subsampling) >= np.maximum(needed, 1)


@kernel
def _frames_needed(addresses: np.ndarray, lengths: np.ndarray, like: np.ndarray) -> np.ndarray:
    needed = lengths.astype(np.int64)
    for row in range(len(lengths)):
        tokens = numba.carray(pointer(addresses[row]), lengths[row], like.dtype)
        for at in range(1, len(tokens)):
            needed[row] += tokens[at] == tokens[at - 1]
    return needed
