"""Find the frames of an MP3, so that a segment is decoded from just before its start."""

from typing import NamedTuple

import numpy as np

from lengthwise.base.jit import inline, kernel

_KILOBITS = np.array(
    [
        [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0],  # MPEG-1
        [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0],  # MPEG-2 and 2.5
    ]
)
_RATES = np.array([44100, 48000, 32000, 0])
_KEPT_FRAMES = 4  # The place of every fourth frame is kept.
_RESERVOIR_BYTES = 511  # A frame's data may begin so far back, in the frames before it.
_HEADER_BYTES = 38
_SETTLING_FRAMES = 3  # Neighbouring frames overlap.


class Frames(NamedTuple):
    places: np.ndarray
    samples_each: int
    total: int  # Of frames.
    states_length: bool  # If not, libsndfile guesses one from the first frame, and would stop there.

    def before(self, sample: int) -> tuple[int, int]:
        """The byte from which to decode so that `sample` comes out right, and the samples to skip from there."""
        at = min(max(sample // self.samples_each - _SETTLING_FRAMES, 0) // _KEPT_FRAMES, len(self.places) - 1)
        needed = _RESERVOIR_BYTES
        while at and needed > 0:
            needed -= self.places[at] - self.places[at - 1] - _KEPT_FRAMES * _HEADER_BYTES
            at -= 1
        return int(self.places[at]), sample - at * _KEPT_FRAMES * self.samples_each


def frames_of(data: np.ndarray) -> Frames | None:
    """None if it holds no frames of layer 3."""
    start = 0
    while bytes(data[start : start + 3]) == b"ID3" and start + 10 < len(data):
        start += 10 + sum(int(byte) << 7 * at for at, byte in enumerate(data[start + 6 : start + 10][::-1]))
    places = _frame_places(data, start, len(data), _KILOBITS, _RATES)
    if len(places) < 2:
        return None
    first = bytes(data[places[0] : places[0] + 48])
    states_length = b"Xing" in first or b"Info" in first
    places = places[1:] if states_length else places  # That frame holds no audio.
    return Frames(places[::_KEPT_FRAMES].copy(), 1152 if first[1] & 0x08 else 576, len(places), states_length)


def excerpt(data: np.ndarray, head: int, start: int, samples: int) -> np.ndarray:
    """A file of the first `head` bytes, and of enough frames from the byte `start` on to give so many samples.

    With the same head, a decoder drops the same delay as it does from the whole file.
    """
    most = samples // 576 + 2 * _SETTLING_FRAMES
    places = _frame_places(data, start, most, _KILOBITS, _RATES)
    joined = np.concatenate([data[:head], data[start : places[-1] if len(places) == most else len(data)]])
    _mute_first(joined, places + (head - start))
    return joined


@kernel
def _mute_first(data: np.ndarray, places: np.ndarray) -> None:
    """The first frames refer to data that is not there, which the decoder would complain of on the terminal.

    They become silent frames that only pass their bytes on to later ones.
    """
    passed_on = 0
    for frame in range(len(places) - 1):
        at = places[frame]
        is_mpeg_1, is_mono = data[at + 1] & 0x08 > 0, data[at + 3] >> 6 == 3
        side = at + (4 if data[at + 1] & 1 else 6)
        side_bytes = (17 if is_mono else 32) if is_mpeg_1 else (9 if is_mono else 17)
        if passed_on >= (_RESERVOIR_BYTES if is_mpeg_1 else _RESERVOIR_BYTES // 2) or side + side_bytes > len(data):
            break
        for byte in range(side, side + side_bytes):
            data[byte] = 0
        data[side] = passed_on >> 1 if is_mpeg_1 else passed_on
        data[side + 1] = (passed_on & 1) << 7 if is_mpeg_1 else 0
        passed_on += max(places[frame + 1] - side - side_bytes, 0)


@inline
def _frame_size(data: np.ndarray, at: int, kilobits: np.ndarray, rates: np.ndarray) -> int:
    """It is 0 where no frame begins."""
    if at + 4 > len(data) or data[at] != 0xFF or data[at + 1] & 0xE6 != 0xE2:
        return 0
    version = data[at + 1] >> 3 & 3
    rate = rates[data[at + 2] >> 2 & 3] >> (3 - version if version else 2)
    bits = kilobits[int(version != 3), data[at + 2] >> 4]
    if version == 1 or not rate or not bits:
        return 0
    return (144_000 if version == 3 else 72_000) * bits // rate + (data[at + 2] >> 1 & 1)


@kernel
def _frame_places(data: np.ndarray, at: int, most: int, kilobits: np.ndarray, rates: np.ndarray) -> np.ndarray:
    places = [0][:0]
    follows_frame = False
    while at < len(data) and len(places) < most:
        size = _frame_size(data, at, kilobits, rates)
        # Amid other bytes, a header counts only if another comes after its frame.
        follows_frame = size > 0 and (follows_frame or _frame_size(data, at + size, kilobits, rates) > 0)
        if follows_frame:
            places.append(at)
        at += size if follows_frame else 1
    return np.array(places)
