"""A piece of a recording: how to find it in the recording's bytes, and how to decode it."""

import hashlib
import mmap
import os
from collections.abc import Sequence

import numpy as np

from lengthwise.base.checks import optional
from lengthwise.data.audio import ffmpeg, mp3, sndfile

SEEKING, MP3, MP3_WITHOUT_LENGTH, FFMPEG, OPUS = range(5)
PIECE = np.dtype(
    [
        ("length", np.int32),  # In samples, at the column's rate.
        ("frames", np.int32),  # The same at the recording's own rate.
        ("rate", np.int32),
        ("channel", np.int16),  # With -1, the mean of all.
        ("codec", np.int8),
        ("head", np.int32),  # The bytes before the first frame of an MP3.
        ("anchor", np.int64),  # Where decoding starts: a sample, a byte of an MP3, or a timestamp for FFmpeg.
        ("skip", np.int64),  # The samples from there to the piece.
        ("recording", np.int64),  # A mark of the recording's content, if it is shared or left in its file; else 0.
        ("offset", np.int64),  # Where it lies in that file, which may be an archive.
        ("size", np.int64),
    ]
)
_BIT_RATE_RANGE = 41  # From 8 to 320 kbit/s. Told a size so many times too large, libsndfile reads an MP3 to its end.
_OPUS_SETTLING = 1  # After a seek, its decoder needs so many seconds to give what it would have without one.
_READ_WHOLE = 4 << 20


def decoded(pieces: np.ndarray, recordings: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The samples of each piece at its own rate, as far as they can be decoded, and libsndfile's answers."""
    starts = np.append(0, np.cumsum(pieces["frames"], dtype=np.int64))
    out = np.empty(starts[-1], np.float32)
    codec, jobs = pieces["codec"], np.zeros(len(pieces), sndfile.JOB)
    files = list(recordings)
    for at in np.flatnonzero((codec == MP3) | (codec == MP3_WITHOUT_LENGTH)).tolist():
        files[at] = _mp3_file(recordings[at], pieces[at])
    jobs["address"] = [each.ctypes.data for each in files]
    jobs["size"] = list(map(len, files))
    jobs["stated_size"] = np.where(codec == MP3_WITHOUT_LENGTH, _BIT_RATE_RANGE, 1) * np.array(
        list(map(len, recordings)), np.int64
    )
    jobs["seek"] = np.where((codec == SEEKING) | (codec == OPUS), pieces["anchor"], 0)
    jobs["skip"], jobs["count"], jobs["channel"] = pieces["skip"].clip(0), pieces["frames"], pieces["channel"]
    jobs["out"] = out.ctypes.data + starts[:-1] * out.itemsize
    usual = jobs[codec != FFMPEG]
    if len(usual):
        sndfile.decode(usual)
        jobs[codec != FFMPEG] = usual
    for at in np.flatnonzero(codec == FFMPEG).tolist():
        anchor, skip, channel = (int(pieces[name][at]) for name in ("anchor", "skip", "channel"))
        jobs["decoded"][at] = ffmpeg.decode(recordings[at], anchor, skip, channel, out[starts[at] : starts[at + 1]])
    return [out[start : start + count] for start, count in zip(starts.tolist(), jobs["decoded"].tolist())], jobs


def move_start(piece: np.ndarray, samples: int, places: mp3.Frames | ffmpeg.Frames | None = None) -> None:
    """Make a piece begin so many samples later. The `places` of frames serve a piece at the start of its recording."""
    skip = int(piece["skip"]) + samples
    if places is not None:
        piece["anchor"], piece["skip"] = places.before(skip)
    elif piece["codec"] in (SEEKING, OPUS):
        piece["skip"] = min(skip, _OPUS_SETTLING * int(piece["rate"])) if piece["codec"] == OPUS else 0
        piece["anchor"] += skip - piece["skip"]
    else:
        piece["skip"] = skip


def _mp3_file(data: np.ndarray, piece: np.ndarray) -> np.ndarray:
    head, anchor = (min(max(int(piece[name]), 0), len(data)) for name in ("head", "anchor"))
    if anchor <= head:
        return data if piece["codec"] == MP3 else data[head:]
    return mp3.excerpt(data, head if piece["codec"] == MP3 else 0, anchor, int(piece["skip"]) + int(piece["frames"]))


def resampled(samples: np.ndarray, rate: float, new_rate: float, length: int) -> np.ndarray:
    """`length` is that of `resampled_length`, which soxr may miss by one."""
    if rate == new_rate:
        return samples
    samples = optional("soxr").resample(samples, rate, new_rate)
    return samples[:length] if len(samples) >= length else np.pad(samples, (0, length - len(samples)))


def resampled_length(length: np.ndarray | int, rate: np.ndarray | float, new_rate: float) -> np.ndarray:
    return np.floor(np.multiply(length, new_rate, dtype=np.float64) / rate + 0.5).astype(np.int64)


def bytes_in(path: str, offset: int = 0, size: int | None = None) -> np.ndarray:
    """Those of a file or of a part of it. Of a large one, only the pages that are used are read."""
    with open(path, "rb", buffering=0) as file:
        whole = os.fstat(file.fileno()).st_size
        size = max(whole - offset if size is None else min(size, whole - offset), 0)
        if size > _READ_WHOLE:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8, size, offset)
        file.seek(offset)
        return np.frombuffer(file.read(size), np.uint8)


def mark_of(data: np.ndarray, path: str) -> int:
    """A number, not 0, that changes with a recording. For a large one, its path and time stand in for most of it."""
    if len(data) <= _READ_WHOLE:
        digest = hashlib.sha256(data.data)
    else:
        digest = hashlib.sha256(ascii((path, len(data), os.stat(path).st_mtime_ns)).encode())
        for start in range(0, len(data), len(data) // 4):
            digest.update(data[start : start + 4096].data)
    return int.from_bytes(digest.digest()[:7]) + 1
