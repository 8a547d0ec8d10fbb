"""Decode what libsndfile cannot, such as m4a and webm, with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.base.aliases import Foreign
from lengthwise.base.checks import optional

FROM_START = np.iinfo(np.int64).min
# The format is never left to FFmpeg to find, since some of its formats are lists of other files or of URLs to open.
_MARKS = {b"ftyp": (4, "mov"), b"\x1a\x45\xdf\xa3": (0, "matroska"), b"\x30\x26\xb2\x75": (0, "asf")}
_MARKS |= {b"#!AMR": (0, "amr"), b"\xff\xf1": (0, "aac"), b"\xff\xf9": (0, "aac")}
_SETTLING_SECONDS = 1
_SHORTFALL_SECONDS = 0.2  # Containers round their duration, and count an encoder's delay in it.


def format_of(data: np.ndarray) -> str | None:
    head = bytes(data[:12])
    return next((name for mark, (at, name) in _MARKS.items() if head.startswith(mark, at)), None)


class Frames(NamedTuple):
    """The timestamp and the first sample of each frame. Timestamps alone are too coarse to find a sample by."""

    stamps: np.ndarray
    firsts: np.ndarray
    samples: int
    rate: int
    channels: int

    def before(self, sample: int) -> tuple[int, int]:
        """The timestamp from which to decode so that `sample` comes out right, and the samples to skip from there."""
        at = int(self.firsts.searchsorted(sample - _SETTLING_SECONDS * self.rate)) - 1
        return (int(self.stamps[at]), sample - int(self.firsts[at])) if at > 0 else (FROM_START, sample)


@contextmanager
def _opened(data: np.ndarray) -> Iterator[tuple[Foreign, Foreign]]:
    av = optional("av", "av")
    try:
        with av.open(pa.BufferReader(pa.py_buffer(data)), "r", format_of(data)) as container:
            if not container.streams.audio:
                raise ValueError("it holds no audio.")
            yield container, container.streams.audio[0]
    except (av.FFmpegError, OSError) as error:
        raise ValueError(f"it cannot be decoded ({error.strerror or error}).") from None


def frames_of(data: np.ndarray) -> Frames:
    stamps, firsts, count, forms = [], [], 0, set()
    with _opened(data) as (container, stream):
        for number, frame in enumerate(container.decode(stream)):
            if frame.pts is not None and not number % 8:
                stamps.append(frame.pts)
                firsts.append(count)
            count += frame.samples
            forms.add((frame.sample_rate, len(frame.layout.channels)))
        is_alone = len(container.streams) == 1 and format_of(data) in ("mov", "matroska")
        stated = (container.duration or 0) / 1e6 if is_alone else 0
    if len(forms) != 1:
        raise ValueError("its rate or its channels change on the way." if forms else "it holds no samples.")
    ((rate, channels),) = forms
    if count / rate < stated - _SHORTFALL_SECONDS:
        raise ValueError(f"it is cut short or damaged: it states {stated:g} s, and {count / rate:g} s can be decoded.")
    return Frames(np.array(stamps, np.int64), np.array(firsts, np.int64), count, rate, channels)


def decode(data: np.ndarray, stamp: int, skip: int, channel: int, out: np.ndarray) -> int:
    """Fill `out` with mono samples, and give their number. The channel -1 is the mean."""
    done = -skip
    with _opened(data) as (container, stream):
        as_floats = optional("av", "av").AudioResampler("fltp")
        if stamp != FROM_START:
            container.seek(stamp - int(0.5 / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if stamp != FROM_START and (frame.pts is None or frame.pts < stamp):
                continue
            for each in [frame] if frame.format.name == "fltp" else as_floats.resample(frame):
                if done + each.samples > 0:
                    values = each.to_ndarray()[:, max(-done, 0) : len(out) - done]
                    mono = values[max(channel, 0)] if channel >= 0 or len(values) == 1 else values.mean(axis=0)
                    out[max(done, 0) :][: len(mono)] = mono
                done += each.samples
            if done >= len(out):
                break
    return min(max(done, 0), len(out))
